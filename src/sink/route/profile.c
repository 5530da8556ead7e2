#include "sink/route/profile.h"

#include "base/os/files.h"
#include "base/os/host.h"
#include "base/records/delimited.h"
#include "base/records/record_times.h"
#include "base/text.h"
#include "base/unpack.h"
#include "config/templates.h"
#include "files/completion/rotation.h"
#include "ship/delivery/destination.h"

struct builder {
    struct profile *profile;
    const struct settings *settings;
    struct report *report;
    bool is_for_tables;
    bool is_alone;                   /* no named sink inherits from it */
    enum key field_keys[MAX_FIELDS]; /* where each field is first used */
};

#define COMPLAIN(builder, key, ...)                                                                \
    settings_complain((builder)->settings, key, &(builder)->report->errors, __VA_ARGS__)

static struct template *load_template(struct builder *builder, enum key key,
                                      enum template_kind kind, const struct template *basis)
{
    struct profile *profile = builder->profile;
    struct template_inputs *inputs = &profile->inputs;
    size_t known = inputs->fields.count;
    struct template *template =
        settings_template(builder->settings, key,
                          (struct template_setting){.kind = kind,
                                                    .inputs = inputs,
                                                    .zone = profile->zone,
                                                    .time_format = profile->time_format,
                                                    .basis = basis},
                          builder->report);
    for (; known < inputs->fields.count; known++)
        builder->field_keys[known] = key;
    return template;
}

static void load_link(struct builder *builder)
{
    struct profile *profile = builder->profile;
    const char *text = settings_text(builder->settings, KEY_CURRENT_LINK);
    if (!text || !*text)
        return;
    if (!text_equals_any_case(settings_text(builder->settings, KEY_DESTINATION), "local")) {
        if (builder->is_alone && builder->settings->values[KEY_CURRENT_LINK].text)
            COMPLAIN(builder, KEY_CURRENT_LINK,
                     "a sink with a sink.destination has no open file to link to");
        return;
    }
    if (text_ends_with(text, "/"))
        COMPLAIN(builder, KEY_CURRENT_LINK, "give the link a name, such as ${file:stem()}.current");
    profile->link =
        load_template(builder, KEY_CURRENT_LINK, TEMPLATE_DIRECTORY, profile->time_basis);
    profile->output.has_link = true;
}

/* Two sinks that say nothing of where their records go must not meet there. */
static void give_own_directory(struct builder *builder)
{
    const struct settings *settings = builder->settings;
    struct template *directory = builder->profile->directory;
    const char *destination = settings->values[KEY_DESTINATION].text;
    if (!settings->name || settings_value(settings, KEY_DIRECTORY_TEMPLATE)->origin ||
        (destination && !text_equals_any_case(destination, "local")))
        return;
    AUTO_FREE char *start = xasprintf("%s%s/", template_start(directory), settings->name);
    template_set_start(directory, start);
}

static void find_repeated_directories(struct builder *builder)
{
    static const enum key keys[AREA_COUNT] = {KEY_DIRECTORY_TEMPLATE, KEY_LATE_TEMPLATE,
                                              KEY_ERROR_TEMPLATE, KEY_CURRENT_LINK};
    for (size_t kind = 0; kind < AREA_COUNT; kind++) {
        const char *text = settings_text(builder->settings, keys[kind]);
        builder->profile->output.areas[kind].repeats_directories =
            text &&
            regex_matches_once("(?:[^(]*/)?\\$\\{file:dir\\(\\)\\}(?:/.*)?", slice_of(text), NULL);
    }
}

static void load_templates(struct builder *builder)
{
    struct profile *profile = builder->profile;
    profile->time_basis = load_template(builder, KEY_TIME_BASIS, TEMPLATE_TIME_BASIS, NULL);
    profile->by_arrival = template_is_arrival(profile->time_basis);
    profile->time_field = template_sole_field(profile->time_basis);
    profile->directory =
        load_template(builder, KEY_DIRECTORY_TEMPLATE, TEMPLATE_DIRECTORY, profile->time_basis);
    give_own_directory(builder);
    find_repeated_directories(builder);
    profile->prefix = load_template(builder, KEY_PREFIX, TEMPLATE_NAME, profile->time_basis);
    profile->suffix = load_template(builder, KEY_SUFFIX, TEMPLATE_NAME, profile->time_basis);
    profile->late_directory = load_template(builder, KEY_LATE_TEMPLATE, TEMPLATE_DIRECTORY, NULL);
    profile->error_directory = load_template(builder, KEY_ERROR_TEMPLATE, TEMPLATE_DIRECTORY, NULL);
    if (template_needs(profile->error_directory) & (NEEDS_FIELD | NEEDS_ATTRIBUTE))
        COMPLAIN(
            builder, KEY_ERROR_TEMPLATE,
            "a broken record may have no fields or attributes; use time and file variables only");
    if (template_shows_other_time(profile->directory))
        settings_complain(
            builder->settings, KEY_DIRECTORY_TEMPLATE, &builder->report->warnings,
            "it shows another time than sink.time.basis, which alone decides when files close and "
            "markers appear; give that key the same expression");
    profile->place_fields = template_fields(profile->directory) |
                            template_fields(profile->late_directory) |
                            template_fields(profile->prefix) | template_fields(profile->suffix);
    unsigned names_need = template_needs(profile->prefix) | template_needs(profile->suffix);
    load_link(builder);
    if (profile->link) {
        profile->place_fields |= template_fields(profile->link);
        names_need |= template_needs(profile->link);
    }
    profile->names_use_time = (names_need & NEEDS_TIME) != 0;
    profile->places_use_arrival =
        ((names_need | template_needs(profile->directory) |
          template_needs(profile->late_directory) | template_needs(profile->error_directory)) &
         NEEDS_ARRIVAL) != 0;
    const char *start = template_start(profile->directory);
    profile->output.may_name_file =
        template_is_fixed(profile->directory) && *start && !text_ends_with(start, "/");
    if (profile->output.may_name_file && is_temporary(start))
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

/* A column or a group has one name, which may hold slashes without quotes. */
static char *flat_name(const char *path)
{
    const char *rest = path;
    AUTO_FREE char *name = field_path_take_name(&rest);
    return xstrdup(name && !*rest ? name : path + 1);
}

static void check_column(struct builder *builder, size_t field)
{
    const struct profile *profile = builder->profile;
    if (!profile->has_header && (profile->inputs.required >> field & 1) &&
        delimited_column_of(&profile->column_names, profile->field_names.items[field]) == NO_COLUMN)
        COMPLAIN(builder, builder->field_keys[field],
                 "by sink.delimited.header there is no column %s; %s",
                 profile->inputs.fields.items[field],
                 profile->column_names.count > 0 ? "add it there" : "use its number, from /0");
}

static void load_field(struct builder *builder, size_t field)
{
    struct profile *profile = builder->profile;
    const char *path = profile->inputs.fields.items[field];
    enum key key = builder->field_keys[field];
    struct error error;
    ARRAY_PUSH(&profile->field_names, flat_name(path));
    if (profile->format == FORMAT_DELIMITED)
        check_column(builder, field);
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
        profile->record_pattern
            ? regex_group_number(profile->record_pattern, profile->field_names.items[field])
            : -1;
    if (profile->groups[field] < 0)
        COMPLAIN(builder, key,
                 "a text record has no field %s; give sink.record.pattern a group (?<%s>...)", path,
                 path + 1);
}

static void load_header(struct builder *builder)
{
    struct profile *profile = builder->profile;
    const struct strings *words = &settings_value(builder->settings, KEY_HEADER)->list;
    const char *word = words->count == 1 ? words->items[0] : "";
    profile->has_header = words->count == 0 || text_equals_any_case(word, "first");
    if (!profile->has_header && !text_equals_any_case(word, "none"))
        profile->column_names = strings_copy(words);
}

static enum data_format choose_format(const struct builder *builder)
{
    const struct settings *settings = builder->settings;
    if (settings_text(settings, KEY_DATA_FORMAT))
        return (enum data_format)settings_number(settings, KEY_DATA_FORMAT);
    if (settings_text(settings, KEY_RECORD_PATTERN) || settings_text(settings, KEY_START_PATTERN))
        return FORMAT_TEXT;
    if (builder->is_for_tables || !builder->profile->has_header)
        return FORMAT_DELIMITED;
    return profile_needs_fields(builder->profile) ? FORMAT_JSON : FORMAT_TEXT;
}

static void load_format(struct builder *builder)
{
    struct profile *profile = builder->profile;
    const struct settings *settings = builder->settings;
    load_header(builder);
    profile->format = choose_format(builder);
    if (settings_text(settings, KEY_SKIP_PATTERN)) /* it was checked when it was read */
        (void)regex_new(settings_text(settings, KEY_SKIP_PATTERN), REGEX_SEARCH,
                        &profile->skip_pattern, &(struct error){0});
    profile->record_pattern = load_pattern(builder, KEY_RECORD_PATTERN);
    profile->start_pattern = load_pattern(builder, KEY_START_PATTERN);
    if (profile->start_pattern)
        profile->output.start_pattern = xstrdup(settings_text(settings, KEY_START_PATTERN));
    for (size_t field = 0; field < profile->inputs.fields.count; field++)
        load_field(builder, field);
}

static void save_record_rules(const struct builder *builder)
{
    struct profile *profile = builder->profile;
    struct record_rules rules = {.zone = profile->zone,
                                 .start_pattern = profile->output.start_pattern};
    if (profile->format == FORMAT_DELIMITED)
        rules.layout = profile->has_header ? LAYOUT_TABLE : LAYOUT_TABLE_WITHOUT_HEADER;
    char column[32];
    if (profile->time_field >= 0) {
        rules.time_format = profile->time_format;
        rules.field = profile->format == FORMAT_JSON
                          ? profile->inputs.fields.items[profile->time_field]
                          : profile->field_names.items[profile->time_field];
        if (profile->format == FORMAT_TEXT)
            rules.record_pattern = settings_text(builder->settings, KEY_RECORD_PATTERN);
    }
    if (rules.field && rules.layout == LAYOUT_TABLE_WITHOUT_HEADER) {
        text_format(column, sizeof column, "%zu",
                    delimited_column_of(&profile->column_names, rules.field));
        rules.field = column;
    }
    record_rules_save(&rules, &profile->output.record_rules);
}

static void load_delivery(struct builder *builder)
{
    struct profile *profile = builder->profile;
    const char *destination = settings_text(builder->settings, KEY_DESTINATION);
    struct error error;
    replace_string(&profile->output.marker, settings_text(builder->settings, KEY_SUCCESS_MARKER));
    if (profile->output.marker &&
        (!is_plain_name(profile->output.marker) || strstr(profile->output.marker, "${") ||
         is_temporary(profile->output.marker)))
        COMPLAIN(builder, KEY_SUCCESS_MARKER, "give a plain file name, such as _SUCCESS");
    if (text_equals_any_case(destination, "local"))
        return;
    AUTO_REMOTE struct remote remote = {0};
    if (strstr(destination, "${"))
        COMPLAIN(builder, KEY_DESTINATION,
                 "it takes no template; put that part in sink.directory.template");
    else if (destination_remote(destination, &remote, &error) < 0)
        COMPLAIN(builder, KEY_DESTINATION, "%s", error.message);
    profile->output.destination = xstrdup(destination);
}

static void load_hosts(struct builder *builder)
{
    struct profile *profile = builder->profile;
    const struct settings *settings = builder->settings;
    const struct strings *hosts = &settings_value(settings, KEY_MARKER_HOSTS)->list;
    bool can_wait = profile->output.marker && profile->output.destination;
    if (!can_wait && settings->values[KEY_MARKER_HOSTS].list.count > 0 && builder->is_alone)
        COMPLAIN(builder, KEY_MARKER_HOSTS,
                 "this needs sink.success.marker and a sink.destination; "
                 "for a directory that the hosts share, write rclone::local:/PATH");
    if (!can_wait || hosts->count == 0)
        return;
    const struct host_name machine = host_name();
    const char *host = settings_text(settings, KEY_MARKER_HOST);
    profile->host = xstrdup(host ? host : machine.text);
    profile->hosts = strings_copy(hosts);
    for (size_t i = 0; i < hosts->count; i++)
        if (!regex_matches_once("\\w[\\w.-]{0,199}", slice_of(hosts->items[i]), NULL))
            COMPLAIN(builder, KEY_MARKER_HOSTS, "\"%s\" is no host's name", hosts->items[i]);
    if (!strings_contain(hosts, profile->host))
        COMPLAIN(builder, KEY_MARKER_HOSTS,
                 "this host, %s, is not among them; add it, or set sink.success.marker.host",
                 profile->host);
    if (!(template_needs(profile->directory) & NEEDS_TIME))
        COMPLAIN(builder, KEY_MARKER_HOSTS,
                 "hosts can agree only on a directory whose template has a time");
}

static struct profile *build(struct builder builder)
{
    struct profile *profile = builder.profile = NEW(struct profile);
    const struct settings *settings = builder.settings;
    replace_string(&profile->name, settings->name);
    replace_string(&profile->time_format, settings_text(settings, KEY_TIME_FORMAT));
    profile->zone = settings_number(settings, KEY_TIME_ZONE);
    profile->output.late_limit = settings_number(settings, KEY_LATE_LIMIT);
    profile->late_action = (enum late_action)settings_number(settings, KEY_LATE_ACTION);
    profile->output.max_records = settings_number(settings, KEY_MAX_RECORDS);
    profile->output.max_size = settings_number(settings, KEY_MAX_FILE_SIZE);
    profile->output.max_age = settings_number(settings, KEY_MAX_FILE_AGE);
    profile->output.idle_timeout = settings_number(settings, KEY_SINK_IDLE_TIMEOUT);
    profile->output.sync_interval = settings_number(settings, KEY_SYNC_INTERVAL);
    profile->publish_on_close =
        (enum publish_on_close)settings_number(settings, KEY_PUBLISH_ON_CLOSE);
    profile->journal = (enum journal_use)settings_number(settings, KEY_JOURNAL);
    profile->output.compression = (enum compression)settings_number(settings, KEY_COMPRESSION);
    load_templates(&builder);
    load_format(&builder);
    save_record_rules(&builder);
    load_delivery(&builder);
    load_hosts(&builder);
    return profile;
}

static struct profile *profile_new(const struct settings *settings, bool is_alone,
                                   struct report *report)
{
    struct builder builder = {.settings = settings, .report = report, .is_alone = is_alone};
    struct profile *profile = build(builder);
    builder.is_for_tables = true;
    if (profile->format == FORMAT_JSON && !settings_text(settings, KEY_DATA_FORMAT))
        profile->for_tables = build(builder);
    return profile;
}

static void profile_free(struct profile *profile)
{
    if (!profile)
        return;
    struct template *templates[] = {profile->directory,       profile->late_directory,
                                    profile->error_directory, profile->prefix,
                                    profile->suffix,          profile->time_basis};
    for (size_t i = 0; i < COUNT_OF(templates); i++)
        template_free(templates[i]);
    template_free(profile->link);
    for (size_t kind = 0; kind < AREA_COUNT; kind++) {
        free(profile->output.areas[kind].start);
        strings_free(&profile->output.areas[kind].neighbours);
    }
    template_inputs_free(&profile->inputs);
    regex_free(profile->record_pattern);
    regex_free(profile->start_pattern);
    regex_free(profile->skip_pattern);
    strings_free(&profile->field_names);
    strings_free(&profile->column_names);
    json_paths_free(&profile->paths);
    free(profile->name);
    free(profile->host);
    strings_free(&profile->hosts);
    free(profile->time_format);
    free(profile->output.start_pattern);
    buffer_free(&profile->output.record_rules);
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
    profiles->allows_readable = settings_number(config->top, KEY_ALLOW_READABLE) != 0;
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
    for (size_t i = 0; i < profiles->list.count; i++) {
        profile_free(profiles->list.items[i]->for_tables);
        profile_free(profiles->list.items[i]);
    }
    free(profiles->list.items);
    free(profiles);
}

size_t unpacked_length(const char *name)
{
    return strlen(name) - strlen(packing_extension(packing_of_name(name)));
}

char *records_name(const char *path)
{
    char *plain = xmemdup(path, unpacked_length(path));
    const char *name = path_name(plain);
    const struct rotation rotation = rotation_of(name);
    AUTO_FREE char *live = xmemdup(name, rotation.start);
    const char *extension = path_extension(live);
    /* With no extension before it, a number may well tell writers apart, as in log.192.0.2.7. */
    if (rotation.kind != ROTATION_NONE && !name[rotation.end] && *extension &&
        is_letter(extension[1]))
        plain[(size_t)(name - plain) + unpacked_length(live)] = '\0';
    return plain;
}

static const struct profile *by_name(const struct profile *profile, const char *path)
{
    if (!profile->for_tables)
        return profile;
    AUTO_FREE char *name = records_name(path);
    const char *extension = path_extension(path_name(name));
    bool is_table =
        text_equals_any_case(extension, ".csv") || text_equals_any_case(extension, ".tsv");
    return is_table ? profile->for_tables : profile;
}

const struct profile *profiles_find(const struct profiles *profiles, const char *path,
                                    const char **below)
{
    for (size_t i = 1; i < profiles->list.count; i++) {
        *below = path_below(profiles->list.items[i]->name, path);
        if (*below && **below)
            return by_name(profiles->list.items[i], path);
    }
    *below = path;
    return by_name(profiles->list.items[0], path);
}
