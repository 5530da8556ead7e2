#include "ship/retention_config.h"

#include "base/glob.h"
#include "base/text.h"
#include "config/templates.h"

static void load_target(struct retention_rule *rule, const struct settings *settings,
                        struct report *report)
{
    struct template_inputs inputs = {0};
    rule->move_to =
        settings_template(settings, KEY_MOVE_TO,
                          (struct template_setting){
                              .kind = TEMPLATE_DIRECTORY, .inputs = &inputs, .zone = ZONE_LOCAL},
                          report);
    if (template_needs(rule->move_to) & (NEEDS_FIELD | NEEDS_ATTRIBUTE | NEEDS_INSTANCE))
        settings_complain(settings, KEY_MOVE_TO, &report->errors,
                          "only time variables, file variables and the host name can be used here");
    template_inputs_free(&inputs);
}

static void add_rule(struct retention_config *retention, const struct settings *settings,
                     struct report *report)
{
    struct retention_rule rule = {
        .match = strings_copy(&settings->values[KEY_MATCH].list),
        .keep = settings_number(settings, KEY_KEEP),

    };
    if (settings_text(settings, KEY_MOVE_TO))
        load_target(&rule, settings, report);
    const char *keep = settings->values[KEY_KEEP].text;
    if (keep && rule.keep > 0 && !keep[strspn(keep, "0123456789")])
        settings_complain(settings, KEY_KEEP, &report->warnings,
                          "%s means seconds; for days, write %sd", keep, keep);
    ARRAY_PUSH(&retention->rules, rule);
}

struct retention_config *retention_config_new(const struct config *config, struct report *report)
{
    struct retention_config *retention = NEW(struct retention_config);
    retention->max_size = settings_number(config->top, KEY_RETAINED_SIZE);
    bool is_on = retention->max_size > 0;
    const struct settings *moving = NULL;
    for (size_t i = 0; i <= config->rules.count; i++) {
        const struct settings *settings =
            i < config->rules.count ? config->rules.items[i] : config->top;
        add_rule(retention, settings, report);
        is_on |= settings_number(settings, KEY_KEEP) > 0;
        moving = settings_text(settings, KEY_MOVE_TO) ? settings : moving;
    }
    if (is_on)
        return retention;
    if (moving)
        settings_complain(moving, KEY_MOVE_TO, &report->warnings,
                          "this has no effect without retention.keep or retention.max.size");
    retention_config_free(retention);
    return NULL;
}

void retention_config_free(struct retention_config *retention)
{
    if (!retention)
        return;
    for (size_t i = 0; i < retention->rules.count; i++) {
        strings_free(&retention->rules.items[i].match);
        template_free(retention->rules.items[i].move_to);
    }
    free(retention->rules.items);
    free(retention);
}

const struct retention_rule *retention_rule_of(const struct retention_config *retention,
                                               const char *path)
{
    const struct retention_rule *rule = retention->rules.items;
    while (!globs_match(&rule->match, path))
        rule++;
    return rule;
}

bool retention_target_is_reserved(const struct output_dirs *dirs, const struct layout_paths *paths,
                                  const char *directory)
{
    return output_dirs_is_reserved(dirs, directory) || path_below(paths->outbox_name, directory);
}

static void prepare_target(struct template *target, const struct output_dirs *dirs,
                           const struct layout_paths *paths, struct report *report)
{
    const char *key = key_table[KEY_MOVE_TO].name;
    bool is_absolute = template_start(target)[0] == '/';
    struct error error;
    if (!*template_start(target) || (is_absolute && paths->source < 0))
        return;
    bool lacks_slash = template_is_fixed(target) && !text_ends_with(template_start(target), "/");
    AUTO_FREE char *text = xasprintf("%s%s", template_start(target), lacks_slash ? "/" : "");
    if (is_absolute && output_dirs_resolve_start(dirs, &text, &error) < 0)
        report_add(&report->errors, "%s: %s", key, error.message);
    template_set_start(target, text);
    AUTO_FREE char *start = output_dirs_locate(dirs, text);
    if (strchr(start, '/') && retention_target_is_reserved(dirs, paths, start))
        report_add(&report->errors,
                   "%s: it leads into the mount's own %s, %s or %s; choose another directory", key,
                   paths->sink_name, paths->completed_name, paths->outbox_name);
}

void retention_config_prepare(struct retention_config *retention, const struct layout_paths *paths,
                              struct report *report)
{
    struct output_dirs *dirs = output_dirs_new(*paths);
    for (size_t i = 0; retention && i < retention->rules.count; i++)
        if (retention->rules.items[i].move_to)
            prepare_target(retention->rules.items[i].move_to, dirs, paths, report);
    output_dirs_free(dirs);
}
