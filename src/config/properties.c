#include "config/properties.h"

#include "base/regex.h"
#include "base/text.h"

struct reader {
    struct slice rest;
    int line;
};

static struct slice next_line(struct reader *reader)
{
    struct slice rest = reader->rest;
    size_t length = 0;
    while (length < rest.size && rest.data[length] != '\n' && rest.data[length] != '\r')
        length++;
    bool crlf = length + 1 < rest.size && memcmp(rest.data + length, "\r\n", 2) == 0;
    reader->rest = slice_from(rest, MIN(rest.size, length + 1 + crlf));
    reader->line++;
    struct slice line = {rest.data, length};
    while (line.size > 0 && is_space(line.data[0]))
        line = slice_from(line, 1);
    return line;
}

static bool is_continued(struct slice line)
{
    size_t backslashes = 0;
    while (backslashes < line.size && line.data[line.size - 1 - backslashes] == '\\')
        backslashes++;
    return backslashes % 2 == 1;
}

/* `text` starts behind the backslash. Returns the bytes used. */
static size_t add_escape(struct buffer *out, struct slice text)
{
    uint32_t code_point = 0;
    char c = text.data[0];
    size_t digits = c == 'u' ? unicode_escape_parse(slice_from(text, 1), &code_point) : 0;
    if (digits > 0 && code_point != 0) {
        utf8_add(out, code_point);
        return 1 + digits;
    }
    if (!strchr("tnrf\\:= #!", c))
        buffer_add_byte(out, '\\');
    buffer_add_byte(out, (char)(c == 't'   ? '\t'
                                : c == 'n' ? '\n'
                                : c == 'r' ? '\r'
                                : c == 'f' ? '\f'
                                           : c));
    return 1;
}

static char *unescape_until(struct slice *text, const char *stops)
{
    struct buffer out = {0};
    while (text->size > 0 && !strchr(stops, text->data[0])) {
        size_t used = 1;
        if (text->data[0] == '\\' && text->size > 1)
            used += add_escape(&out, slice_from(*text, 1));
        else
            buffer_add_byte(&out, text->data[0]);
        *text = slice_from(*text, used);
    }
    return buffer_take(&out);
}

static void add_property(json_t *object, struct slice line, const char *place,
                         struct report *report)
{
    AUTO_FREE char *key = unescape_until(&line, "=: \t");
    line = slice_trim(line);
    if (line.size > 0 && (line.data[0] == '=' || line.data[0] == ':'))
        line = slice_trim(slice_from(line, 1));
    else if (line.size == 0 && !regex_matches_once("[\\w.-]+", slice_of(key), NULL))
        report_add(&report->errors, "%s: expected key=value, or a JSON object", place);
    AUTO_FREE char *value = unescape_until(&line, "");
    json_t *string = json_string(value);
    if (json_object_get(object, key))
        report_add(&report->errors, "%s: %s: duplicate key; keep one of the two", place, key);
    if (string)
        json_put(object, key, string);
    else
        report_add(&report->errors, "%s: %s: the value is not UTF-8; save the file as UTF-8", place,
                   key);
}

json_t *properties_parse(const char *name, struct slice text, struct report *report)
{
    json_t *object = json_object();
    for (struct reader reader = {.rest = text}; reader.rest.size > 0;) {
        struct slice line = next_line(&reader);
        if (line.size == 0 || line.data[0] == '#' || line.data[0] == '!')
            continue;
        AUTO_FREE char *place = xasprintf("%s:%d", name, reader.line);
        AUTO_BUFFER struct buffer joined = {0};
        for (; is_continued(line); line = next_line(&reader))
            buffer_add(&joined, line.data, line.size - 1);
        buffer_add(&joined, line.data, line.size);
        add_property(object, buffer_slice(&joined), place, report);
    }
    return object;
}
