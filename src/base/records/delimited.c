#include "base/records/delimited.h"

#include "base/text.h"

static const char delimiters[] = ",;\t";

static bool is_delimiter(char c, char delimiter)
{
    return delimiter ? c == delimiter : c == ',' || c == ';' || c == '\t';
}

/* The position of the quote that closes a cell, looking from `at`; or the end. */
static size_t closing_quote(struct slice text, size_t at)
{
    for (; at < text.size; at++) {
        if (text.data[at] != '"')
            continue;
        if (at + 1 == text.size || text.data[at + 1] != '"')
            break;
        at++;
    }
    return at;
}

static size_t skip_blanks(struct slice text, size_t at)
{
    while (at < text.size && text.data[at] == ' ')
        at++;
    return at;
}

bool delimited_scan_line(struct row_scan *scan, struct slice line, char delimiter)
{
    line = slice_chomp(line);
    for (size_t at = 0;; at++, scan->delimiters++) {
        if (!scan->quoted) {
            at = skip_blanks(line, at);
            scan->quoted = at < line.size && line.data[at] == '"';
            at += scan->quoted;
        }
        if (scan->quoted) {
            at = closing_quote(line, at);
            if (at == line.size)
                return true;
            scan->quoted = false;
            at = skip_blanks(line, at + 1);
            if (at < line.size && !is_delimiter(line.data[at], delimiter))
                return false;
        }
        while (at < line.size && !is_delimiter(line.data[at], delimiter))
            at++;
        if (at == line.size)
            return true;
    }
}

char delimited_guess_delimiter(struct slice header)
{
    char best = delimiters[0];
    size_t most = 0;
    for (const char *candidate = delimiters; *candidate; candidate++) {
        struct row_scan scan = {0};
        if (delimited_scan_line(&scan, header, *candidate) && scan.delimiters > 0 &&
            scan.delimiters >= most) {
            best = *candidate;
            most = scan.delimiters;
        }
    }
    if (most == 0 && memchr(header.data, '|', header.size))
        best = '|';
    return best;
}

bool delimited_is_empty(struct slice row)
{
    for (size_t i = 0; i < row.size; i++)
        if (!is_space(row.data[i]) && !is_delimiter(row.data[i], 0))
            return false;
    return true;
}

static struct slice unquote(struct slice quoted, struct buffer *scratch)
{
    if (!memchr(quoted.data, '"', quoted.size))
        return quoted;
    size_t start = scratch->size;
    for (size_t i = 0; i < quoted.size; i += quoted.data[i] == '"' ? 2 : 1)
        buffer_add_byte(scratch, quoted.data[i]);
    return (struct slice){scratch->data + start, scratch->size - start};
}

struct slice delimited_next_cell(struct slice *row, char delimiter, struct buffer *scratch)
{
    size_t start = skip_blanks(*row, 0);
    bool quoted = start < row->size && row->data[start] == '"';
    size_t closing = quoted ? closing_quote(*row, start + 1) : start;
    const char *end = memchr(row->data + closing, delimiter, row->size - closing);
    size_t size = end ? (size_t)(end - row->data) : row->size;
    struct slice cell =
        quoted ? unquote((struct slice){row->data + start + 1, closing - start - 1}, scratch)
               : slice_trim((struct slice){row->data, size});
    *row = end ? slice_from(*row, size + 1) : (struct slice){0};
    return cell;
}

size_t delimited_count_filled(struct slice row, char delimiter)
{
    AUTO_BUFFER struct buffer scratch = {0};
    size_t count = 0;
    buffer_reserve(&scratch, row.size);
    while (row.data)
        count += slice_trim(delimited_next_cell(&row, delimiter, &scratch)).size > 0;
    return count;
}

size_t delimited_column_of(const struct strings *names, const char *name)
{
    size_t found = NO_COLUMN;
    for (size_t column = names->count; column-- > 0;)
        if (text_equals(names->items[column], name) ||
            (text_equals_any_case(names->items[column], name) &&
             (found == NO_COLUMN || !text_equals(names->items[found], name))))
            found = column;
    bool is_number = *name && strlen(name) < 7 && !name[strspn(name, "0123456789")];
    return names->count == 0 && is_number ? strtoul(name, NULL, 10) : found;
}
