#include "config/templates.h"

#include "base/text.h"

static const char *find_parameter(const void *context, const char *name)
{
    const struct settings *settings = context;
    AUTO_FREE char *key = xasprintf(PARAMETER_KEY_PREFIX "%s", name);
    const char *value = settings_lookup(settings, key);
    return !value && text_starts_with(name, "pipeline:") ? settings->name : value;
}

struct template *settings_template(const struct settings *settings, enum key key,
                                   struct template_setting setting, struct report *report)
{
    const char *text = settings_text(settings, key);
    struct template *template = NULL;
    struct error error;
    setting.parameter = find_parameter;
    setting.context = settings;
    if (template_parse(text, &setting, &template, &error) < 0)
        settings_complain(settings, key, &report->errors, "%s", error.message);
    AUTO_FREE char *ours = setting.kind == TEMPLATE_TIME_BASIS ? NULL : template_translate(text);
    if (ours)
        settings_complain(
            settings, key, &report->warnings,
            "this looks like another tool's notation, and is taken as plain text; in ours it is %s",
            ours);
    return template;
}
