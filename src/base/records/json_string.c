#include "base/records/json_string.h"

#include "base/text.h"

static size_t read_escape(struct slice text, uint32_t *code_point)
{
    static const char written[] = "\"\\/bfnrt";
    static const char meant[] = "\"\\/\b\f\n\r\t";
    if (text.size == 0)
        return 0;
    if (text.data[0] == 'u') {
        size_t digits = unicode_escape_parse(slice_from(text, 1), code_point);
        return digits ? digits + 1 : 0;
    }
    const char *found = memchr(written, text.data[0], sizeof written - 1);
    if (found)
        *code_point = (unsigned char)meant[found - written];
    return found != NULL;
}

struct slice json_unescape(struct slice raw, struct buffer *out)
{
    size_t start = out->size;
    for (size_t i = 0; i < raw.size; i++) {
        uint32_t code_point = 0;
        if (raw.data[i] == '\\') {
            i += read_escape(slice_from(raw, i + 1), &code_point);
            utf8_add(out, code_point);
        } else {
            buffer_add_byte(out, raw.data[i]);
        }
    }
    return (struct slice){out->data + start, out->size - start};
}

size_t json_character_length(struct slice text)
{
    uint32_t code_point = 0;
    if (text.data[0] != '\\')
        return (unsigned char)text.data[0] < ' ' ? 0 : utf8_length(text);
    size_t used = read_escape(slice_from(text, 1), &code_point);
    return used ? used + 1 : 0;
}
