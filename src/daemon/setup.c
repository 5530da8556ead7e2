#include "daemon/setup.h"

#include "base/os/lease.h"
#include "base/text.h"
#include "ship/delivery/probe.h"
#include "sink/journal/underneath_file.h"

struct setup setup_of(struct config *config, struct report *report)
{
    struct setup setup = {.config = config};
    setup.rules = rules_new(setup.config, report);
    setup.profiles = profiles_new(setup.config, report);
    setup.consumer_config = consumer_config_new(setup.config, report);
    return setup;
}

struct setup setup_load(const char *path, const struct strings *overrides, struct report *report)
{
    return setup_of(config_load(path, overrides, report), report);
}

void setup_hide_own_names(const struct setup *setup, const struct layout_paths *paths)
{
    rules_hide(setup->rules, paths->completed_name);
    rules_hide(setup->rules, paths->sink_name);
    AUTO_FREE char *dynamic = path_join(DYNAMIC_USERS_NAME, paths->sink_name);
    rules_hide(setup->rules, dynamic);
    if (setup->consumer_config->consumers.count > 0)
        rules_hide(setup->rules, paths->outbox_name);
}

struct strings setup_destinations(const struct setup *setup)
{
    struct strings destinations = {0};
    for (size_t i = 0; i < setup->profiles->list.count; i++)
        if (setup->profiles->list.items[i]->output.destination)
            strings_intern(&destinations, setup->profiles->list.items[i]->output.destination);
    for (size_t i = 0; i < setup->consumer_config->consumers.count; i++)
        if (setup->consumer_config->consumers.items[i].destination)
            strings_intern(&destinations, setup->consumer_config->consumers.items[i].destination);
    return destinations;
}

void setup_check_programs(const struct setup *setup, struct report *report)
{
    struct error error;
    AUTO_STRINGS struct strings destinations = setup_destinations(setup);
    if (probe_programs(&destinations, &error) < 0)
        report_add(&report->errors, "%s", error.message);
}

void setup_check_source(const struct setup *setup, int source, struct report *report)
{
    const struct config *config = setup->config;
    const struct value *strategy = settings_value(config->top, KEY_STRATEGY);
    bool takes_over = config->mountpoint != NULL; /* it has warned before, and must not wait */
    if (!takes_over && !strategy->origin && text_equals(strategy->text, "rotated") &&
        has_unseen_writers(source))
        settings_complain(config->top, KEY_STRATEGY, &report->warnings,
                          "the default, rotated, completes no file on a network or FUSE file "
                          "system, where writers cannot be known; set it to scheduled or idle");
}

const char *setup_zone(const struct setup *setup)
{
    const char *zone = settings_text(setup->config->top, KEY_TIMEZONE);
    return zone ? zone : "";
}

void setup_apply_zone(const struct setup *setup, struct report *report)
{
    const char *zone = settings_text(setup->config->top, KEY_TIMEZONE);
    int result = zone ? zone_set_local(zone) : 0;
    if (result < 0)
        settings_complain(setup->config->top, KEY_TIMEZONE, &report->errors, "%s",
                          error_text(result));
}

void setup_free(struct setup *setup)
{
    consumer_config_release(setup->consumer_config);
    profiles_release(setup->profiles);
    rules_release(setup->rules);
    config_free(setup->config);
    *setup = (struct setup){0};
}
