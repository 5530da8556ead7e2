#include "daemon/idle_commands.h"

#include "base/os/files.h"
#include "base/text.h"

/* The directories that a glob or a template starts with, before anything that can vary. */
static char *fixed_directory(const char *text, size_t fixed)
{
    AUTO_FREE char *start = xmemdup(text, fixed);
    return path_directory(start + (*start == '/'));
}

static bool aims_at(const struct settings *rule, const char *area)
{
    const struct strings *globs = &rule->values[KEY_MATCH].list;
    for (size_t i = 0; i < globs->count && *area; i++) {
        AUTO_FREE char *start = fixed_directory(globs->items[i], strcspn(globs->items[i], "*?[{!"));
        if (*start && (path_below(start, area) || path_below(area, start)))
            return true;
    }
    return false;
}

static bool has_strategy(const struct settings *rule, const char *name)
{
    return text_equals(settings_text(rule, KEY_STRATEGY), name);
}

static bool awaits_output(const struct settings *rule, const struct profile *profile)
{
    const char *start = template_start(profile->directory);
    AUTO_FREE char *directory = fixed_directory(start, strlen(start));
    return rule->values[KEY_MATCH].list.count == 0 || has_strategy(rule, "published") ||
           aims_at(rule, directory);
}

/* Why its files are not the source's; NULL if they are. */
static const char *way_out(const struct profile *profile, const struct layout_paths *paths)
{
    const char *start = template_start(profile->directory);
    if (profile->output.destination)
        return "they go to a remote store";
    if (*start != '/')
        return NULL;
    if (!paths)
        return "they go to an absolute path, unless that is inside the source";
    return path_below(paths->source_path, start) || path_below(paths->mountpoint, start)
               ? NULL
               : "they go outside the source";
}

static void check_rule(const struct setup *setup, const struct settings *rule,
                       const struct layout_paths *paths, struct report *report)
{
    const char *sink_name = paths ? paths->sink_name : "sink";
    if (rule->values[KEY_ON_COMPLETED].list.count == 0)
        return;
    if (rule != setup->config->top && has_strategy(rule, "never"))
        settings_complain(rule, KEY_ON_COMPLETED, &report->warnings,
                          "it will never run, since the strategy `never` completes no file");
    if (aims_at(rule, sink_name))
        settings_complain(rule, KEY_ON_COMPLETED, &report->warnings,
                          "it will never run for a name in %s/; match the sink's output instead",
                          sink_name);
    for (size_t i = 0; i < setup->profiles->list.count; i++) {
        const struct profile *profile = setup->profiles->list.items[i];
        const char *reason = way_out(profile, paths);
        if (reason && awaits_output(rule, profile))
            settings_complain(rule, KEY_ON_COMPLETED, &report->warnings,
                              "it will never run for the files of %s%s: %s. `settlefs events` "
                              "tells of them",
                              profile->name ? "sinks." : "the sink",
                              profile->name ? profile->name : "", reason);
    }
}

void warn_of_idle_commands(const struct setup *setup, const struct layout_paths *paths,
                           struct report *report)
{
    const struct config *config = setup->config;
    check_rule(setup, config->top, paths, report);
    for (size_t i = 0; i < config->rules.count; i++)
        check_rule(setup, config->rules.items[i], paths, report);
}
