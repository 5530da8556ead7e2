#include "base/json.h"

#include "base/fatal.h"
#include "base/text.h"

json_t *json_text(const char *text)
{
    if (!text)
        return json_null();
    AUTO_FREE char *valid = text_valid_utf8(text, ESCAPE_BACKSLASH);
    return json_string(valid);
}

json_t *json_texts(const struct strings *strings)
{
    json_t *array = json_array();
    for (size_t i = 0; i < strings->count; i++)
        json_push(array, json_text(strings->items[i]));
    return array;
}

void json_put(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new_nocheck(object, key, value) < 0)
        log_fatal("out of memory");
}

void json_push(json_t *array, json_t *value)
{
    if (json_array_append_new(array, value) < 0)
        log_fatal("out of memory");
}

const char *json_get_text(const json_t *object, const char *key, const char *fallback)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : fallback;
}

int64_t json_get_integer(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

char *json_line(const json_t *value)
{
    AUTO_FREE char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
    if (!text)
        log_fatal("out of memory");
    /* jansson escapes only what JSON demands. These can be nowhere but in a string. */
    struct buffer line = {0};
    for (struct slice rest = slice_of(text); rest.size > 0;) {
        const size_t length = MAX(utf8_length(rest), (size_t)1);
        const uint32_t control = utf8_control(rest);
        if (control)
            buffer_printf(&line, "\\u%04X", control);
        else
            buffer_add(&line, rest.data, length);
        rest = slice_from(rest, length);
    }
    buffer_add_byte(&line, '\n');
    return buffer_take(&line);
}
