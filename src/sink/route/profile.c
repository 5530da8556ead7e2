#include "sink/route/profile.h"

#include <limits.h>
#include <unistd.h>

#include "delivery/destination.h"
#include "os/files.h"
#include "util/text.h"

struct builder {
    struct profile *profile;
    const struct settings *settings;
    struct report *report;
    bool is_alone;                   /* no named sink inherits from it */
    enum key field_keys[MAX_FIELDS]; /* where each field is first used */
};

#define COMPLAIN(builder, key, ...)                                                                \
    settings_complain((builder)->settings, key, &(builder)->report->errors, __VA_ARGS__)

static void load_template(struct builder *builder, struct template *template, enum key key,
                          enum template_kind kind)
{
    struct template_inputs *inputs = &builder->profile->inputs;
    struct error error;
    size_t known = inputs->fields.count;
    if (template_parse(template, settings_text(builder->settings, key), kind, inputs, &error) < 0)
        COMPLAIN(builder, key, "%s", error.message);
    if (inputs->fields.count > MAX_FIELDS || inputs->attributes.count > MAX_FIELDS)
        COMPLAIN(builder, key,
                 "a sink's templates may use %d fields and as many attributes at most", MAX_FIELDS);
    for (; known < MIN(inputs->fields.count, MAX_FIELDS); known++)
        builder->field_keys[known] = key;
}

static uint32_t fields_used(const struct template *template)
{
    uint32_t fields = 0;
    for (size_t i = 0; i < template->parts.count; i++)
        if (template->parts.items[i].kind == PART_FIELD &&
            template->parts.items[i].index < MAX_FIELDS)
            fields |= 1U << template->parts.items[i].index;
    return fields;
}

static void load_templates(struct builder *builder)
{
    struct profile *profile = builder->profile;
    load_template(builder, &profile->time_basis, KEY_TIME_BASIS, TEMPLATE_TIME_BASIS);
    load_template(builder, &profile->directory, KEY_DIRECTORY_TEMPLATE, TEMPLATE_DIRECTORY);
    load_template(builder, &profile->prefix, KEY_PREFIX, TEMPLATE_NAME);
    load_template(builder, &profile->suffix, KEY_SUFFIX, TEMPLATE_NAME);
    load_template(builder, &profile->late_directory, KEY_LATE_TEMPLATE, TEMPLATE_DIRECTORY);
    load_template(builder, &profile->error_directory, KEY_ERROR_TEMPLATE, TEMPLATE_DIRECTORY);
    if (template_uses(&profile->error_directory, PART_FIELD) ||
        template_uses(&profile->error_directory, PART_ATTRIBUTE))
        COMPLAIN(
            builder, KEY_ERROR_TEMPLATE,
            "a broken record may have no fields or attributes; use time and file variables only");
    profile->place_fields = fields_used(&profile->directory) |
                            fields_used(&profile->late_directory) | fields_used(&profile->prefix) |
                            fields_used(&profile->suffix);
    profile->names_use_time =
        template_uses(&profile->prefix, PART_TIME) || template_uses(&profile->suffix, PART_TIME);
    const char *start = template_start(&profile->directory);
    profile->output.may_name_file =
        template_is_fixed(&profile->directory) && *start && !text_ends_with(start, "/");
    if (profile->output.may_name_file && text_starts_with(path_name(start), TEMPORARY_PREFIX))
        COMPLAIN(builder, KEY_DIRECTORY_TEMPLATE,
                 "a final name cannot start with " TEMPORARY_PREFIX
                 "; end it with / to mean a directory");
}

static struct regex *load_pattern(struct builder *builder, enum key key)
{
    const char *text = settings_text(builder->settings, key);
    struct regex *regex = NULL;
    struct error error;
    if (text && regex_new(text, REGEX_SEARCH, &regex, &error) < 0)
        COMPLAIN(builder, key, "%s", error.message);
    if (text && builder->profile->format != FORMAT_TEXT && builder->settings->values[key].text)
        COMPLAIN(builder, key,
                 "this is for text records; remove it, or set sink.data.format to text");
    if (builder->profile->format == FORMAT_TEXT)
        return regex;
    regex_free(regex);
    return NULL;
}

static void load_field(struct builder *builder, size_t field)
{
    struct profile *profile = builder->profile;
    const char *path = profile->inputs.fields.items[field];
    enum key key = builder->field_keys[field];
    struct error error;
    if (profile->format == FORMAT_WHOLE_FILE)
        COMPLAIN(
            builder, key,
            "a whole file has no field %s; use record:attribute(), or another sink.data.format",
            path);
    if (profile->format == FORMAT_JSON && json_paths_add(&profile->paths, path, &error) < 0)
        COMPLAIN(builder, key, "%s", error.message);
    if (profile->format != FORMAT_TEXT)
        return;
    profile->groups[field] =
        profile->record_pattern ? regex_group_number(profile->record_pattern, path + 1) : -1;
    if (profile->groups[field] < 0)
        COMPLAIN(builder, key,
                 "a text record has no field %s; give sink.record.pattern a group (?<%s>...)", path,
                 path + 1);
}

static void load_format(struct builder *builder)
{
    struct profile *profile = builder->profile;
    const struct settings *settings = builder->settings;
    bool patterned =
        settings_text(settings, KEY_RECORD_PATTERN) || settings_text(settings, KEY_START_PATTERN);
    profile->format = settings_text(settings, KEY_DATA_FORMAT)
                          ? (enum data_format)settings_number(settings, KEY_DATA_FORMAT)
                      : profile->inputs.fields.count > 0 && !patterned ? FORMAT_JSON
                                                                       : FORMAT_TEXT;
    profile->record_pattern = load_pattern(builder, KEY_RECORD_PATTERN);
    profile->start_pattern = load_pattern(builder, KEY_START_PATTERN);
    if (profile->start_pattern)
        profile->output.start_pattern = xstrdup(settings_text(settings, KEY_START_PATTERN));
    for (size_t field = 0; field < MIN(profile->inputs.fields.count, MAX_FIELDS); field++)
        load_field(builder, field);
}

static void load_delivery(struct builder *builder)
{
    struct profile *profile = builder->profile;
    const char *destination = settings_text(builder->settings, KEY_DESTINATION);
    struct error error;
    replace_string(&profile->output.marker, settings_text(builder->settings, KEY_SUCCESS_MARKER));
    if (profile->output.marker &&
        (!is_plain_name(profile->output.marker) || strstr(profile->output.marker, "${") ||
         text_starts_with(profile->output.marker, TEMPORARY_PREFIX)))
        COMPLAIN(builder, KEY_SUCCESS_MARKER, "give a plain file name, such as _SUCCESS");
    if (text_equals_any_case(destination, "local"))
        return;
    AUTO_REMOTE struct remote remote = {0};
    if (destination_remote(destination, &remote, &error) < 0)
        COMPLAIN(builder, KEY_DESTINATION, "%s", error.message);
    profile->output.destination = xstrdup(destination);
}

static void load_hosts(struct builder *builder)
{
    struct profile *profile = builder->profile;
    const struct settings *settings = builder->settings;
    const struct strings *hosts = &settings_value(settings, KEY_MARKER_HOSTS)->list;
    char machine[HOST_NAME_MAX + 1] = "";
    bool can_wait = profile->output.marker && profile->output.destination;
    if (!can_wait && settings->values[KEY_MARKER_HOSTS].list.count > 0 && builder->is_alone)
        COMPLAIN(builder, KEY_MARKER_HOSTS,
                 "this needs sink.success.marker and a sink.destination; "
                 "for a directory that the hosts share, write rclone::local:/PATH");
    if (!can_wait || hosts->count == 0)
        return;
    (void)gethostname(machine, sizeof machine - 1); /* then it is none of the hosts */
    const char *host = settings_text(settings, KEY_MARKER_HOST);
    profile->host = xstrdup(host ? host : machine);
    profile->hosts = strings_copy(hosts);
    for (size_t i = 0; i < hosts->count; i++)
        if (!regex_matches_once("\\w[\\w.-]{0,199}", slice_of(hosts->items[i]), NULL))
            COMPLAIN(builder, KEY_MARKER_HOSTS, "\"%s\" is no host's name", hosts->items[i]);
    if (!strings_contain(hosts, profile->host))
        COMPLAIN(builder, KEY_MARKER_HOSTS,
                 "this host, %s, is not among them; add it, or set sink.success.marker.host",
                 profile->host);
    if (profile->directory.finest == UNIT_NONE)
        COMPLAIN(builder, KEY_MARKER_HOSTS,
                 "hosts can agree only on a directory whose template has a time");
}

static struct profile *profile_new(const struct settings *settings, bool is_alone,
                                   struct report *report)
{
    struct profile *profile = NEW(struct profile);
    struct builder builder = {
        .profile = profile, .settings = settings, .report = report, .is_alone = is_alone};
    replace_string(&profile->name, settings->name);
    replace_string(&profile->time_format, settings_text(settings, KEY_TIME_FORMAT));
    profile->zone = settings_number(settings, KEY_TIME_ZONE);
    profile->late_limit = settings_number(settings, KEY_LATE_LIMIT);
    profile->late_action = (enum late_action)settings_number(settings, KEY_LATE_ACTION);
    profile->output.max_records = settings_number(settings, KEY_MAX_RECORDS);
    profile->output.max_size = settings_number(settings, KEY_MAX_FILE_SIZE);
    profile->output.idle_timeout = settings_number(settings, KEY_SINK_IDLE_TIMEOUT);
    profile->publish_on_close =
        (enum publish_on_close)settings_number(settings, KEY_PUBLISH_ON_CLOSE);
    profile->journal = (enum journal_use)settings_number(settings, KEY_JOURNAL);
    profile->output.compression = (enum compression)settings_number(settings, KEY_COMPRESSION);
    load_templates(&builder);
    load_format(&builder);
    load_delivery(&builder);
    load_hosts(&builder);
    return profile;
}

static void profile_free(struct profile *profile)
{
    struct template *templates[] = {&profile->directory,       &profile->late_directory,
                                    &profile->error_directory, &profile->prefix,
                                    &profile->suffix,          &profile->time_basis};
    for (size_t i = 0; i < COUNT_OF(templates); i++)
        template_free(templates[i]);
    template_inputs_free(&profile->inputs);
    regex_free(profile->record_pattern);
    regex_free(profile->start_pattern);
    json_paths_free(&profile->paths);
    free(profile->name);
    free(profile->host);
    strings_free(&profile->hosts);
    free(profile->time_format);
    free(profile->output.start_pattern);
    free(profile->output.marker);
    free(profile->output.destination);
    free(profile);
}

struct profiles *profiles_new(const struct config *config, struct report *report)
{
    struct profiles *profiles = NEW(struct profiles);
    profiles->references = 1;
    profiles->spool_limit = settings_number(config->top, KEY_SPOOL_MAX_SIZE);
    profiles->transfers = settings_number(config->top, KEY_TRANSFERS);
    profiles->stall_timeout = settings_number(config->top, KEY_STALL_TIMEOUT);
    profiles->max_open_files = settings_number(config->top, KEY_MAX_OPEN_FILES);
    ARRAY_PUSH(&profiles->list, profile_new(config->top, config->sinks.count == 0, report));
    for (size_t i = 0; i < config->sinks.count; i++)
        ARRAY_PUSH(&profiles->list, profile_new(config->sinks.items[i], true, report));
    return profiles;
}

struct profiles *profiles_hold(struct profiles *profiles)
{
    profiles->references++;
    return profiles;
}

void profiles_release(struct profiles *profiles)
{
    if (!profiles || --profiles->references > 0)
        return;
    for (size_t i = 0; i < profiles->list.count; i++)
        profile_free(profiles->list.items[i]);
    free(profiles->list.items);
    free(profiles);
}

const struct profile *profiles_find(const struct profiles *profiles, const char *path,
                                    const char **below)
{
    for (size_t i = 1; i < profiles->list.count; i++) {
        *below = path_below(profiles->list.items[i]->name, path);
        if (*below && **below)
            return profiles->list.items[i];
    }
    *below = path;
    return profiles->list.items[0];
}
