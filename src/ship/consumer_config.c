#include "ship/consumer_config.h"
#include "files/matching/naming.h"

#include "base/duration.h"
#include "base/glob.h"
#include "base/hash.h"
#include "base/heap.h"
#include "base/os/files.h"
#include "base/text.h"
#include "base/time/calendar.h"
#include "config/lookup.h"
#include "config/templates.h"
#include "ship/delivery/destination.h"
#include "ship/retention_config.h"

enum { LONGEST_SUFFIX = 32 };

/* It names a directory, and stands in lists with commas and in the labels of metrics. */
static bool is_consumer_name(const char *name)
{
    for (const char *c = name; *c; c++)
        if (!is_letter(*c) && !is_digit(*c) && *c != '_' && (c == name || !strchr(".-", *c)))
            return false;
    return *name && strlen(name) <= LONGEST_CONSUMER_NAME;
}

static void load_destination(struct consumer *consumer, const struct settings *settings,
                             struct report *report)
{
    const char *destination = settings->values[KEY_CONSUMER_DESTINATION].text;
    AUTO_REMOTE struct remote remote = {0};
    struct error error;
    consumer->kind = CONSUMER_DESTINATION;
    consumer->destination = xstrdup(destination);
    if (settings->values[KEY_CONSUMER_COMMAND].text)
        report_add(&report->errors,
                   "%sit has both consumer.command and consumer.destination; keep one, or make "
                   "two consumers",
                   settings->place);
    else if (strstr(destination, "${"))
        settings_complain(settings, KEY_CONSUMER_DESTINATION, &report->errors,
                          "it takes no template; put that part in consumer.directory.template");
    else if (destination[0] == '/' || text_equals_any_case(destination, "local"))
        settings_complain(settings, KEY_CONSUMER_DESTINATION, &report->errors,
                          "for a local directory, write rclone::local:/PATH");
    else if (destination_remote(destination, &remote, &error) < 0)
        settings_complain(settings, KEY_CONSUMER_DESTINATION, &report->errors, "%s", error.message);
}

static void load_sink(struct consumer *consumer, const struct config *config,
                      const struct settings *settings, struct report *report)
{
    const char *name = settings->values[KEY_CONSUMER_SINK].text;
    const struct settings *sink = NULL;
    for (size_t i = 0; i < config->sinks.count; i++)
        if (text_equals(config->sinks.items[i]->name, name))
            sink = config->sinks.items[i];
    if (consumer->kind != CONSUMER_OUTBOX)
        settings_complain(settings, KEY_CONSUMER_SINK, &report->errors,
                          "it does not go with consumer.command or consumer.destination; make two "
                          "consumers");
    else if (!sink)
        settings_complain(settings, KEY_CONSUMER_SINK, &report->errors,
                          "there is no sink of that name in \"sinks\"");
    else if (settings_number(sink, KEY_DATA_FORMAT) == FORMAT_WHOLE_FILE)
        settings_complain(settings, KEY_CONSUMER_SINK, &report->errors,
                          "that sink takes whole files, and no records; use consumer.destination");
    else if (consumer->match.count == 0)
        settings_complain(settings, KEY_CONSUMER_SINK, &report->errors,
                          "it needs a match that says which logs to follow");
    consumer->kind = CONSUMER_SINK;
    consumer->sink = xstrdup(name);
}

static void load_directory(struct consumer *consumer, const struct settings *settings,
                           struct report *report)
{
    struct template_inputs inputs = {0};
    consumer->directory =
        settings_template(settings, KEY_CONSUMER_DIRECTORY,
                          (struct template_setting){
                              .kind = TEMPLATE_DIRECTORY, .inputs = &inputs, .zone = ZONE_LOCAL},
                          report);
    template_inputs_free(&inputs);
    AUTO_FREE char *text = xasprintf("/%s/", settings_text(settings, KEY_CONSUMER_DIRECTORY));
    if (template_needs(consumer->directory) & (NEEDS_FIELD | NEEDS_ATTRIBUTE | NEEDS_INSTANCE))
        settings_complain(settings, KEY_CONSUMER_DIRECTORY, &report->errors,
                          "only time variables, file variables and the host name can be used here");
    else if (template_start(consumer->directory)[0] == '/' || strstr(text, "/../"))
        settings_complain(settings, KEY_CONSUMER_DIRECTORY, &report->errors,
                          "give a path below the destination, with no leading slash and no ..");
}

static void load_conversion(struct consumer *consumer, const struct config *config,
                            const struct settings *settings, struct report *report)
{
    static const enum packing packings[] = {[COMPRESSION_NONE] = PACKING_NONE,
                                            [COMPRESSION_GZIP] = PACKING_GZIP,
                                            [COMPRESSION_ZSTD] = PACKING_ZSTD};
    const struct value *convert = &settings->values[KEY_CONSUMER_CONVERT];
    const char *suffix = settings_text(settings, KEY_CONSUMER_SUFFIX);
    consumer->packing = packings[settings_number(settings, KEY_CONSUMER_COMPRESSION)];
    consumer->convert = config_command(config, settings, KEY_CONSUMER_CONVERT, report);
    if (convert->text && convert->list.count == 0)
        settings_complain(settings, KEY_CONSUMER_CONVERT, &report->errors,
                          "it is empty; write [\"program\", \"argument\"]");
    if (!suffix)
        return;
    consumer->suffix = xasprintf("%s%s", *suffix == '.' ? "" : ".", suffix);
    if (!convert->text)
        settings_complain(settings, KEY_CONSUMER_SUFFIX, &report->errors,
                          "it needs consumer.convert");
    else if (!is_plain_name(consumer->suffix) || strstr(suffix, "${") ||
             strlen(suffix) > LONGEST_SUFFIX)
        settings_complain(settings, KEY_CONSUMER_SUFFIX, &report->errors,
                          "give a plain extension of up to %d bytes, such as .parquet",
                          LONGEST_SUFFIX);
}

static void load_sending(struct consumer *consumer, const struct config *config,
                         const struct settings *settings, struct report *report)
{
    static const enum key for_destinations[] = {KEY_CONSUMER_DIRECTORY, KEY_CONSUMER_COMPRESSION,
                                                KEY_CONSUMER_CONVERT};
    static const enum key for_both[] = {KEY_CONSUMER_PARALLEL, KEY_CONSUMER_ATTEMPTS};
    for (size_t i = 0; i < COUNT_OF(for_destinations); i++)
        if (settings->values[for_destinations[i]].text && consumer->kind != CONSUMER_DESTINATION)
            settings_complain(settings, for_destinations[i], &report->errors,
                              "it needs consumer.destination");
    for (size_t i = 0; i < COUNT_OF(for_both); i++)
        if (settings->values[for_both[i]].text && consumer->kind == CONSUMER_OUTBOX &&
            !settings->values[KEY_CONSUMER_COMMAND].text)
            settings_complain(settings, for_both[i], &report->errors,
                              "it needs consumer.command or consumer.destination");
    consumer->parallel = settings_number(settings, KEY_CONSUMER_PARALLEL);
    consumer->attempts = settings_number(settings, KEY_CONSUMER_ATTEMPTS);
    if (settings_text(settings, KEY_CONSUMER_DIRECTORY))
        load_directory(consumer, settings, report);
    load_conversion(consumer, config, settings, report);
}

static struct consumer load_consumer(const struct config *config, const struct settings *settings,
                                     struct report *report)
{
    const char *user = settings->values[KEY_CONSUMER_USER].text;
    struct consumer consumer = {
        .name = xstrdup(settings->name),
        .match = strings_copy(&settings->values[KEY_MATCH].list),
        .command = config_command(config, settings, KEY_CONSUMER_COMMAND, report),
        .command_timeout = settings_number(settings, KEY_ON_COMPLETED_TIMEOUT),
        .has_user = user != NULL,
        .user = user ? config_user(config, settings, KEY_CONSUMER_USER, user, report) : (uid_t)-1,
    };
    consumer.kind = consumer.command.count > 0 ? CONSUMER_COMMAND : CONSUMER_OUTBOX;
    const struct value *command = &settings->values[KEY_CONSUMER_COMMAND];
    if (command->text && command->list.count == 0)
        settings_complain(settings, KEY_CONSUMER_COMMAND, &report->errors,
                          "it is empty; write [\"program\", \"argument\"]");
    if (settings->values[KEY_CONSUMER_DESTINATION].text)
        load_destination(&consumer, settings, report);
    if (settings->values[KEY_CONSUMER_SINK].text)
        load_sink(&consumer, config, settings, report);
    load_sending(&consumer, config, settings, report);
    if (settings_number(settings, KEY_CONSUMER_ARCHIVE) && !consumer.destination)
        settings_complain(settings, KEY_CONSUMER_ARCHIVE, &report->errors,
                          "it needs a consumer.destination");
    else if (settings_number(settings, KEY_CONSUMER_ARCHIVE))
        consumer.archive = hash_mix(hash_text(consumer.name), hash_text(consumer.destination)) | 1;
    if (!is_consumer_name(consumer.name))
        report_add(&report->errors,
                   "%sa consumer's name has up to %d letters, digits, dots, hyphens and "
                   "underscores, and does not start with a dot or a hyphen",
                   settings->place, LONGEST_CONSUMER_NAME);
    return consumer;
}

static void add_marker(struct consumer_config *consumer_config, const char *name)
{
    if (name)
        strings_intern(&consumer_config->markers, name);
}

static uint64_t stamp_text(uint64_t stamp, const char *text)
{
    return hash_mix(stamp, hash_text(text));
}

static uint64_t stamp_list(uint64_t stamp, const struct strings *list)
{
    for (size_t i = 0; i < list->count; i++)
        stamp = stamp_text(stamp, list->items[i]);
    return hash_mix(stamp, list->count);
}

static uint64_t stamp_of(const struct consumer_config *consumer_config)
{
    uint64_t stamp = stamp_list(consumer_config->consumers.count, &consumer_config->markers);
    for (size_t i = 0; i < consumer_config->consumers.count; i++) {
        const struct consumer *consumer = &consumer_config->consumers.items[i];
        stamp = stamp_list(stamp_text(stamp, consumer->name), &consumer->match);
    }
    stamp = hash_mix(stamp, consumer_config->retention && consumer_config->retention->max_size > 0);
    for (size_t i = 0; consumer_config->retention && i < consumer_config->retention->rules.count;
         i++) {
        const struct retention_rule *rule = &consumer_config->retention->rules.items[i];
        stamp = hash_mix(stamp_list(stamp, &rule->match), (uint64_t)rule->keep);
    }
    return stamp;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct consumer *)a)->name, ((const struct consumer *)b)->name);
}

struct consumer_config *consumer_config_new(const struct config *config, struct report *report)
{
    struct consumer_config *consumer_config = NEW(struct consumer_config);
    consumer_config->references = 1;
    for (size_t i = 0; i < config->consumers.count; i++)
        ARRAY_PUSH(&consumer_config->consumers,
                   load_consumer(config, config->consumers.items[i], report));
    if (consumer_config->consumers.count > 1)
        qsort(consumer_config->consumers.items, consumer_config->consumers.count,
              sizeof(struct consumer), by_name);
    add_marker(consumer_config, "_SUCCESS");
    add_marker(consumer_config, settings_text(config->top, KEY_SUCCESS_MARKER));
    for (size_t i = 0; i < config->sinks.count; i++)
        add_marker(consumer_config, settings_text(config->sinks.items[i], KEY_SUCCESS_MARKER));
    consumer_config->transfers = settings_number(config->top, KEY_TRANSFERS);
    consumer_config->stall_timeout = settings_number(config->top, KEY_STALL_TIMEOUT);
    consumer_config->allows_readable = settings_number(config->top, KEY_ALLOW_READABLE) != 0;
    consumer_config->retention = retention_config_new(config, report);
    consumer_config->stamp = stamp_of(consumer_config);
    return consumer_config;
}

struct consumer_config *consumer_config_hold(struct consumer_config *consumer_config)
{
    consumer_config->references++;
    return consumer_config;
}

void consumer_config_release(struct consumer_config *consumer_config)
{
    if (!consumer_config || --consumer_config->references > 0)
        return;
    for (size_t i = 0; i < consumer_config->consumers.count; i++) {
        struct consumer *consumer = &consumer_config->consumers.items[i];
        free(consumer->name);
        free(consumer->destination);
        free(consumer->sink);
        strings_free(&consumer->match);
        strings_free(&consumer->command);
        template_free(consumer->directory);
        strings_free(&consumer->convert);
        free(consumer->suffix);
    }
    free(consumer_config->consumers.items);
    strings_free(&consumer_config->markers);
    retention_config_free(consumer_config->retention);
    free(consumer_config);
}

void consumer_config_check_destinations(const struct consumer_config *consumer_config,
                                        const struct layout_paths *paths, struct report *report)
{
    static const char local[] = "rclone::local:";
    for (size_t i = 0; i < consumer_config->consumers.count; i++) {
        const struct consumer *consumer = &consumer_config->consumers.items[i];
        AUTO_FREE char *real = NULL;
        if (consumer->destination && text_starts_with(consumer->destination, local) &&
            path_resolve(consumer->destination + strlen(local), &real) == 0 &&
            (path_below(paths->source_path, real) || path_below(paths->mountpoint, real)))
            report_add(consumer->match.count > 0 ? &report->warnings : &report->errors,
                       "the destination of the consumer %s is in the source, so its copies are "
                       "delivered again unless its match leaves them out",
                       consumer->name);
    }
}

bool consumer_covers(const struct consumer *consumer, const char *path)
{
    AUTO_STRINGS struct strings aliases = {0};
    if (consumer->match.count > 0)
        earlier_paths(path, &aliases);
    return globs_match_or_alias(&consumer->match, path, &aliases);
}

bool consumer_covers_log(const struct consumer *consumer, const char *path, const char *log)
{
    AUTO_STRINGS struct strings aliases = {0};
    strings_add(&aliases, log);
    return consumer_covers(consumer, path) ||
           globs_match_or_alias(&consumer->match, path, &aliases);
}

uint64_t consumer_scope(const struct consumer *consumer)
{
    return stamp_list(0, &consumer->match);
}

int64_t consumer_config_expiry(const struct consumer_config *consumer_config, const char *path,
                               int64_t modified)
{
    int64_t keep =
        consumer_config->retention ? retention_rule_of(consumer_config->retention, path)->keep : 0;
    return keep == 0 || modified > NEVER - keep ? NEVER : modified + keep;
}

uint64_t consumer_config_covering(const struct consumer_config *consumer_config, const char *path)
{
    uint64_t covering = 0;
    for (size_t i = 0; i < consumer_config->consumers.count; i++)
        covering = covering << 1 | consumer_covers(&consumer_config->consumers.items[i], path);
    return covering;
}

bool consumer_config_concern(const struct consumer_config *consumer_config, const char *path)
{
    if (consumer_config_covering(consumer_config, path))
        return true;
    return consumer_config->retention &&
           (consumer_config->retention->max_size > 0 ||
            retention_rule_of(consumer_config->retention, path)->keep > 0);
}

uint64_t consumer_config_stamp(const struct consumer_config *consumer_config, const char *path)
{
    const uint64_t covering = consumer_config_covering(consumer_config, path);
    return hash_mix(hash_mix(consumer_config->stamp, covering),
                    (uint64_t)consumer_config_expiry(consumer_config, path, 0)) |
           1;
}

int64_t consumer_config_shown_expiry(const struct consumer_config *consumer_config,
                                     const char *path, int64_t modified)
{
    return round_up_to_second(consumer_config_expiry(consumer_config, path, modified));
}
