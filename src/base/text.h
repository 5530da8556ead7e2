/* Small string helpers. Letter case means ASCII. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"

#define UTF8_BOM "\xef\xbb\xbf"

static inline bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static inline bool is_letter(char c)
{
    return (c | 0x20) >= 'a' && (c | 0x20) <= 'z';
}

static inline bool is_in_word(char c)
{
    return is_digit(c) || is_letter(c);
}

static inline bool is_space(char c)
{
    return c == ' ' || c == '\t' || c == '\r' || c == '\n';
}

static inline bool is_control(char c)
{
    return (unsigned char)c < 0x20 || c == 0x7f;
}

bool text_equals(const char *a, const char *b);
bool text_equals_any_case(const char *a, const char *b);
bool text_starts_with(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);
/* snprintf where cutting the text short is acceptable. */
void text_format(char *out, size_t size, const char *format, ...) PRINTF_LIKE(3, 4);
/* The number of insertions, deletions, replacements and swaps between two texts. */
size_t text_distance(const char *a, const char *b);

struct slice slice_trim(struct slice text);
struct slice slice_skip_bom(struct slice text);
/* As on old Macs: it has a CR within it, and no LF. */
bool lines_end_in_cr(struct slice text);
/* By its BOM. */
bool starts_as_utf16(struct slice text);
/* Without a final LF or CRLF. */
struct slice slice_chomp(struct slice line);

/* The length of the UTF-8 character that `text` starts with; 0 if it is invalid. */
size_t utf8_length(struct slice text);
/* The code point that `text` starts with, if it is a control character, breaks a line or sets the
 * direction of writing; else 0. */
uint32_t utf8_control(struct slice text);
/* The longest start of `text` that fits `limit` bytes and splits no character. */
size_t utf8_fit(struct slice text, size_t limit);
/* Its characters. */
size_t utf8_count(struct slice text);
void utf8_add(struct buffer *out, uint32_t code_point);
/* Reads the digits of a \u escape, and the second half of a surrogate pair. Returns the bytes
 * used; 0 if they are not valid. */
size_t unicode_escape_parse(struct slice digits, uint32_t *code_point);

/* A copy in which each byte of invalid UTF-8 becomes \xNN or %NN. */
enum byte_escape { ESCAPE_BACKSLASH, ESCAPE_PERCENT };
NEVER_NULL char *text_valid_utf8(const char *text, enum byte_escape escape);
/* A copy that is safe on a terminal: control characters and invalid UTF-8 become \xNN. */
NEVER_NULL char *text_printable(const char *text);
