#include "ship/delivery/rclone_names.h"

#include "base/text.h"

#define QUOTE "\u201b"
#define WIDE_SLASH "\uff0f"
#define WIDE_DOT "\uff0e"

enum { CONTROL_PICTURES = 0x2400, PICTURE_OF_DELETE = 0x21, DELETE = 0x7f, STAND_IN_SIZE = 3 };

/* The control character whose picture `text` starts with; or -1. */
static int pictured(const char *text)
{
    if (!text_starts_with(text, "\xe2\x90"))
        return -1;
    const int number = (unsigned char)text[2] - 0x80;
    return number == PICTURE_OF_DELETE ? DELETE : number < ' ' ? number : -1;
}

static bool needs_quote(const char *text)
{
    return pictured(text) >= 0 || text_starts_with(text, QUOTE) ||
           text_starts_with(text, WIDE_SLASH);
}

static bool is_name(const char *text, const char *name)
{
    return text_starts_with(text, name) && strcspn(text, "/") == strlen(name);
}

char *rclone_encode_path(const char *path)
{
    AUTO_BUFFER struct buffer out = {0};
    bool is_dots = false;
    for (const char *c = path; *c; c++) {
        if (c == path || c[-1] == '/')
            is_dots = is_name(c, WIDE_DOT) || is_name(c, WIDE_DOT WIDE_DOT);
        if (needs_quote(c) || (is_dots && text_starts_with(c, WIDE_DOT)))
            buffer_add_text(&out, QUOTE);
        if (is_control(*c))
            utf8_add(&out, (uint32_t)(CONTROL_PICTURES + (*c == DELETE ? PICTURE_OF_DELETE : *c)));
        else
            buffer_add_byte(&out, *c);
    }
    return xstrdup(buffer_text(&out));
}

char *rclone_decode_path(const char *path)
{
    AUTO_BUFFER struct buffer out = {0};
    for (const char *c = path; *c;) {
        if (text_starts_with(c, QUOTE) &&
            (needs_quote(c + STAND_IN_SIZE) || text_starts_with(c + STAND_IN_SIZE, WIDE_DOT))) {
            c += STAND_IN_SIZE;
            buffer_add_byte(&out, *c++);
        } else if (pictured(c) > 0) {
            buffer_add_byte(&out, (char)pictured(c));
            c += STAND_IN_SIZE;
        } else {
            buffer_add_byte(&out, *c++);
        }
    }
    return xstrdup(buffer_text(&out));
}
