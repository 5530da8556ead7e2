#include "base/text.h"

#include <stdio.h>
#include <strings.h>

#include "base/magic.h"

bool text_equals(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

bool text_equals_any_case(const char *a, const char *b)
{
    return strcasecmp(a, b) == 0;
}

bool text_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool text_ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text);
    return length >= strlen(suffix) && text_equals(text + length - strlen(suffix), suffix);
}

void text_format(char *out, size_t size, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (vsnprintf(out, size, format, arguments) < 0)
        out[0] = '\0';
    va_end(arguments);
}

size_t text_distance(const char *a, const char *b)
{
    size_t rows = strlen(a) + 1;
    size_t columns = strlen(b) + 1;
    AUTO_FREE size_t *costs = xcalloc(rows * columns, sizeof *costs);
    for (size_t i = 0; i < rows; i++) {
        for (size_t j = 0; j < columns; j++) {
            size_t *cost = &costs[i * columns + j];
            *cost = i + j;
            if (i == 0 || j == 0)
                continue;
            *cost = MIN(*(cost - 1), *(cost - columns)) + 1;
            *cost = MIN(*cost, *(cost - columns - 1) + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                *cost = MIN(*cost, *(cost - 2 * columns - 2) + 1);
        }
    }
    return costs[rows * columns - 1];
}

struct slice slice_trim(struct slice text)
{
    while (text.size > 0 && is_space(text.data[0]))
        text = slice_from(text, 1);
    while (text.size > 0 && is_space(text.data[text.size - 1]))
        text.size--;
    return text;
}

bool lines_end_in_cr(struct slice text)
{
    text = slice_chomp(text);
    return !memchr(text.data, '\n', text.size) && memchr(text.data, '\r', text.size);
}

bool starts_as_utf16(struct slice text)
{
    return text.size >= 2 && (memcmp(text.data, UTF16_LITTLE_BOM, 2) == 0 ||
                              memcmp(text.data, UTF16_BIG_BOM, 2) == 0);
}

struct slice slice_skip_bom(struct slice text)
{
    return text.size >= 3 && memcmp(text.data, UTF8_BOM, 3) == 0 ? slice_from(text, 3) : text;
}

struct slice slice_chomp(struct slice line)
{
    if (line.size > 0 && line.data[line.size - 1] == '\n')
        line.size--;
    if (line.size > 0 && line.data[line.size - 1] == '\r')
        line.size--;
    return line;
}

static bool is_continuation(char byte)
{
    return (byte & 0xc0) == 0x80;
}

static bool is_surrogate(uint32_t code_point)
{
    return code_point >= 0xd800 && code_point <= 0xdfff;
}

size_t utf8_length(struct slice text)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    unsigned char lead = (unsigned char)text.data[0];
    if (lead < 0x80)
        return 1;
    size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
    if (lead < 0xc0 || lead > 0xf4 || length > text.size)
        return 0;
    uint32_t code_point = lead & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if (!is_continuation(text.data[i]))
            return 0;
        code_point = code_point << 6 | ((unsigned char)text.data[i] & 0x3fU);
    }
    return code_point < smallest[length] || code_point > 0x10ffff || is_surrogate(code_point)
               ? 0
               : length;
}

size_t utf8_fit(struct slice text, size_t limit)
{
    if (text.size <= limit)
        return text.size;
    for (int back = 0; back < 3 && limit > 0 && is_continuation(text.data[limit]); back++)
        limit--;
    return limit;
}

size_t utf8_count(struct slice text)
{
    size_t count = 0;
    for (size_t i = 0; i < text.size; i++)
        count += (text.data[i] & 0xc0) != 0x80;
    return count;
}

void utf8_add(struct buffer *out, uint32_t code_point)
{
    static const unsigned char leads[] = {0, 0xc0, 0xe0, 0xf0};
    int more = (code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000);
    buffer_add_byte(out, (char)(leads[more] | code_point >> (6 * more)));
    while (more-- > 0)
        buffer_add_byte(out, (char)(0x80 | (code_point >> (6 * more) & 0x3f)));
}

static bool parse_hex4(struct slice digits, uint32_t *value)
{
    *value = 0;
    if (digits.size < 4)
        return false;
    for (size_t i = 0; i < 4; i++) {
        char c = digits.data[i];
        if (!is_digit(c) && !(is_letter(c) && (c | 0x20) <= 'f'))
            return false;
        *value = *value * 16 + (uint32_t)(is_digit(c) ? c - '0' : (c | 0x20) - 'a' + 10);
    }
    return true;
}

size_t unicode_escape_parse(struct slice digits, uint32_t *code_point)
{
    uint32_t low = 0;
    if (!parse_hex4(digits, code_point))
        return 0;
    if (!is_surrogate(*code_point))
        return 4;
    if (*code_point >= 0xdc00 || digits.size < 10 || memcmp(digits.data + 4, "\\u", 2) != 0 ||
        !parse_hex4(slice_from(digits, 6), &low) || low < 0xdc00 || low > 0xdfff)
        return 0;
    *code_point = 0x10000 + ((*code_point - 0xd800) << 10) + (low - 0xdc00);
    return 10;
}

uint32_t utf8_control(struct slice text)
{
    const size_t length = utf8_length(text);
    if (length == 0)
        return 0;
    uint32_t c = (unsigned char)text.data[0] & (length == 1 ? 0x7fU : 0x7fU >> length);
    for (size_t i = 1; i < length; i++)
        c = c << 6 | ((unsigned char)text.data[i] & 0x3fU);
    const bool sets_direction = c == 0x61c || c == 0x200e || c == 0x200f ||
                                (c >= 0x202a && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069);
    const bool breaks_line = c == 0x2028 || c == 0x2029;
    return c < 0x20 || (c >= 0x7f && c < 0xa0) || sets_direction || breaks_line ? c : 0;
}

static char *escape_bytes(const char *text, enum byte_escape escape, bool controls_too)
{
    struct buffer out = {0};
    for (struct slice rest = slice_of(text); rest.size > 0;) {
        size_t length = utf8_length(rest);
        if (length == 0 || (controls_too && utf8_control(rest))) {
            buffer_printf(&out, escape == ESCAPE_PERCENT ? "%%%02X" : "\\x%02x",
                          (unsigned char)rest.data[0]);
            length = 1;
        } else {
            buffer_add(&out, rest.data, length);
        }
        rest = slice_from(rest, length);
    }
    return buffer_take(&out);
}

char *text_valid_utf8(const char *text, enum byte_escape escape)
{
    return escape_bytes(text, escape, false);
}

char *text_printable(const char *text)
{
    return escape_bytes(text, ESCAPE_BACKSLASH, true);
}
