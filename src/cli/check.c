#include <stdio.h>

#include "base/os/log.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/command.h"
#include "cli/table.h"
#include "daemon/idle_commands.h"
#include "daemon/metrics_file.h"
#include "ship/delivery/rclone.h"
#include "ship/retention_config.h"

static json_t *value_json(const struct value *value, enum key key)
{
    enum key_type type = key_table[key].type;
    if (type == TYPE_GLOBS && value->list.count == 1)
        return json_text(value->list.items[0]);
    if (type != TYPE_LIST && type != TYPE_COMMAND && type != TYPE_GLOBS)
        return json_text(value->text);
    return json_texts(&value->list);
}

/* Every key in force at the top level, and for a section those that it sets itself. */
static json_t *list_settings(const struct settings *settings, bool top, const char *place,
                             struct table *table)
{
    json_t *object = json_object();
    for (enum key key = 0; key < KEY_COUNT; key++) {
        const struct value *value = top ? settings_value(settings, key) : &settings->values[key];
        if (!value->text)
            continue;
        json_put(object, key_table[key].name, value_json(value, key));
        TABLE_ROW(table, value->origin ? place : "default", key_table[key].name, value->text);
    }
    return object;
}

static json_t *list_named(struct settings *const *sections, size_t count, const char *key,
                          struct table *table)
{
    json_t *object = json_object();
    for (size_t i = 0; i < count; i++) {
        AUTO_FREE char *place = xasprintf("%s.%s", key, sections[i]->name);
        json_put(object, sections[i]->name, list_settings(sections[i], false, place, table));
    }
    return object;
}

static char *describe_rule(const struct config *config, const struct settings *settings)
{
    AUTO_BUFFER struct buffer text = {0};
    const char *match = settings_text(settings, KEY_MATCH);
    const char *target = settings_text(settings, KEY_MOVE_TO);
    int64_t keep = settings_number(settings, KEY_KEEP);
    int64_t size = settings_number(settings, KEY_RETAINED_SIZE);
    if (match)
        buffer_printf(&text, "Files that match %s", match);
    else
        buffer_add_text(&text, config->rules.count > 0 ? "All other files" : "Files");
    const char *strategy = settings_text(settings, KEY_STRATEGY);
    if (keep == 0 && size == 0)
        return xasprintf("%s are kept.", buffer_text(&text));
    buffer_printf(&text, ", once completed by %s or by the sink, are %s%s", strategy,
                  target ? "moved to " : "deleted", target ? target : "");
    if (keep > 0)
        buffer_printf(&text, " %s after their last modification%s", readable_duration(keep).text,
                      size > 0 ? ", or sooner" : "");
    if (size > 0)
        buffer_printf(&text, ", oldest first, while completed files hold more than %s",
                      readable_size(size).text);
    return xasprintf("%s.", buffer_text(&text));
}

static struct strings describe_retention(const struct setup *setup)
{
    const struct config *config = setup->config;
    struct strings lines = {0};
    AUTO_STRINGS struct strings names = {0};
    if (!setup->consumer_config->retention)
        return lines;
    for (size_t i = 0; i < config->rules.count; i++)
        ARRAY_PUSH(&lines, describe_rule(config, config->rules.items[i]));
    ARRAY_PUSH(&lines, describe_rule(config, config->top));
    for (size_t i = 0; i < setup->consumer_config->consumers.count; i++)
        strings_add(&names, setup->consumer_config->consumers.items[i].name);
    AUTO_FREE char *consumers = strings_join(&names, " or ");
    ARRAY_PUSH(
        &lines,
        names.count > 0
            ? xasprintf("A file stays while it is open for writing or owed to %s.", consumers)
            : xstrdup("A file stays while it is open for writing. There are no consumers, "
                      "so it goes whether or not anyone has a copy."));
    if (rules_have_command(setup->rules))
        strings_add(&lines, "But where on.completed is set, it stays until that has succeeded.");
    return lines;
}

static bool check_targets(const struct setup *setup, const struct mount_options *options)
{
    struct report report = {0};
    const struct layout_paths paths = {.source = -1,
                                       .completed_name = options->completed_name,
                                       .sink_name = options->sink_name,
                                       .outbox_name = options->outbox_name};
    retention_config_prepare(setup->consumer_config->retention, &paths, &report);
    return report_finish(&report);
}

/* What a mount would refuse on this machine, and as this user. */
static void check_surroundings(const struct setup *setup, const char *source, struct report *report)
{
    AUTO_FREE char *real = source ? realpath(source, NULL) : NULL; /* the probe reports a failure */
    const struct layout_paths paths = {.source_path = real, .mountpoint = real};
    setup_check_programs(setup, report);
    metrics_file_check(setup->config, &paths, report);
    if (real)
        consumer_config_check_destinations(setup->consumer_config, &paths, report);
}

static void print_probes(const json_t *probes)
{
    struct table table = {.headings = {"TRIED", "RESULT"}};
    putchar('\n');
    for (size_t i = 0; i < json_array_size(probes); i++) {
        const json_t *probe = json_array_get(probes, i);
        TABLE_ROW(&table, json_get_text(probe, "place", NULL),
                  json_get_text(probe, "result", NULL));
    }
    table_finish(&table);
}

enum exit_status run_check(struct arguments *arguments)
{
    const char *source = arguments->operand_count > 1 ? arguments->operands[1] : NULL;
    if (arguments->operand_count > 0)
        replace_string(&arguments->options.config, arguments->operands[0]);
    if ((!arguments->options.config && arguments->options.overrides.count == 0) ||
        (source && !arguments->probe)) {
        log_error("usage: settlefs check FILE, or settlefs check --probe FILE [SOURCE]");
        return STATUS_USAGE;
    }
    AUTO_SETUP struct setup setup = {0};
    if (!arguments_load_setup(arguments, &setup, &(int64_t){0}) ||
        !check_targets(&setup, &arguments->options))
        return STATUS_USAGE;
    struct error error;
    struct report report = {0};
    AUTO_STRINGS struct strings destinations = setup_destinations(&setup);
    if (arguments->probe)
        check_surroundings(&setup, source, &report);
    else if (destinations.count > 0 && rclone_load_libraries(&error) < 0)
        report_add(&report.errors, "%s", error.message);
    warn_of_idle_commands(&setup, NULL, &report);
    if (!report_finish(&report))
        return STATUS_USAGE;
    json_auto_t *probes = arguments->probe ? json_array() : NULL;
    bool works = !probes || probe_places(&setup, source, probes);
    const struct config *config = setup.config;
    struct table table = {.headings = {"SET IN", "KEY", "VALUE"}};
    json_auto_t *all = list_settings(config->top, true, "top level", &table);
    json_put(all, "rules", json_array());
    for (size_t i = 0; i < config->rules.count; i++) {
        AUTO_FREE char *place = xasprintf("rules[%zu]", i);
        json_push(json_object_get(all, "rules"),
                  list_settings(config->rules.items[i], false, place, &table));
    }
    json_put(all, "sinks", list_named(config->sinks.items, config->sinks.count, "sinks", &table));
    json_put(all, "consumers",
             list_named(config->consumers.items, config->consumers.count, "consumers", &table));
    if (probes)
        json_put(all, "probes", json_incref(probes));
    if (arguments->json) {
        strings_free(&table.cells);
        print_json(json_incref(all));
    }
    table_finish(&table);
    AUTO_STRINGS struct strings lines = describe_retention(&setup);
    for (size_t i = 0; i < lines.count && !arguments->json; i++) {
        AUTO_FREE char *line = text_printable(lines.items[i]);
        printf("%s  %s\n", i == 0 ? "\nRetention:\n" : "", line);
    }
    if (probes && !arguments->json)
        print_probes(probes);
    return works ? STATUS_DONE : STATUS_FAILED;
}
