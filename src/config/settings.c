#include "config/settings.h"

#include "base/os/log.h"

struct settings *settings_new(const struct settings *parent, const char *place)
{
    struct settings *settings = NEW(struct settings);
    settings->parent = parent;
    settings->place = xstrdup(place);
    settings->extras = json_object();
    return settings;
}

struct settings *settings_new_defaults(void)
{
    struct settings *settings = settings_new(NULL, "");
    for (enum key key = 0; key < KEY_COUNT; key++) {
        struct error error;
        json_auto_t *text = json_text(key_table[key].fallback);
        if (key_table[key].fallback && value_parse(&settings->values[key], key, text, &error) < 0)
            log_fatal(error.message);
    }
    return settings;
}

void settings_free(struct settings *settings)
{
    for (enum key key = 0; key < KEY_COUNT; key++)
        value_free(&settings->values[key]);
    json_decref(settings->extras);
    free(settings->name);
    free(settings->place);
    free(settings);
}

const struct value *settings_value(const struct settings *settings, enum key key)
{
    enum key old_name = key == KEY_SCHEDULE_TIME  ? KEY_DAILY_TIME
                        : key == KEY_DATE_PATTERN ? KEY_DAILY_PATTERN
                        : key == KEY_DATE_FORMAT  ? KEY_DAILY_FORMAT
                                                  : key;
    for (; settings->parent && !settings->values[key].text; settings = settings->parent)
        if (settings->values[old_name].text)
            return &settings->values[old_name];
    return &settings->values[key];
}

const char *settings_text(const struct settings *settings, enum key key)
{
    const char *text = settings_value(settings, key)->text;
    return text && !*text && !key_table[key].fallback ? NULL : text;
}

int64_t settings_number(const struct settings *settings, enum key key)
{
    return settings_value(settings, key)->number;
}

const char *settings_lookup(const struct settings *settings, const char *name)
{
    enum key key = key_find(name);
    if (key != KEY_COUNT)
        return settings_text(settings, key);
    const char *text = NULL;
    for (; settings && !text; settings = settings->parent)
        text = json_get_text(settings->extras, name, NULL);
    return text;
}

void settings_complain(const struct settings *settings, enum key key, struct strings *lines,
                       const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    AUTO_FREE char *message = xvasprintf(format, arguments);
    va_end(arguments);
    const char *origin = settings_value(settings, key)->origin;
    if (origin)
        report_add(lines, "%s: %s", origin, message);
    else
        report_add(lines, "%s%s: %s", settings->place, key_table[key].name, message);
}
