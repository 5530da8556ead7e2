#include "sink/stream/json_split.h"

#include "base/records/json_paths.h"
#include "base/text.h"
#include "sink/route/cut.h"

enum { LONGEST_OPENING = 4096 };

static size_t skip(struct slice data, size_t at, const char *bytes)
{
    while (at < data.size && data.data[at] && strchr(bytes, data.data[at]))
        at++;
    return at;
}

/* A log line may start with a bracket too, and must keep it. */
enum json_find json_find_array(struct slice data, bool is_all, size_t *size)
{
    static const struct {
        const char *blanks, *next;
    } steps[] = {{" \t", "["}, {" \t\r\n", "{]"}, {" \t\r\n", "\"}"}, {" \t\r", "\n"}};
    const bool may_grow = !is_all && data.size < LONGEST_OPENING;
    data.size = MIN(data.size, (size_t)LONGEST_OPENING);
    if (may_grow && data.size < strlen(UTF8_BOM) && memcmp(data.data, UTF8_BOM, data.size) == 0)
        return JSON_NEEDS_MORE;
    size_t at = data.size - slice_skip_bom(data).size;
    for (size_t i = 0; i < 3; i++, at++) {
        size_t step = i == 2 && data.data[at - 1] == ']' ? 3 : i;
        at = skip(data, at, steps[step].blanks);
        if (at == data.size)
            return may_grow ? JSON_NEEDS_MORE : step == 3 ? JSON_FOUND : JSON_NOT_THERE;
        if (skip(data, at, steps[step].next) == at)
            return JSON_NOT_THERE;
        *size = i == 0 ? at + 1 : *size;
    }
    return JSON_FOUND;
}

bool json_line_runs_on(struct slice line)
{
    if (line.size < 2 || line.data[line.size - 2] == '}' || line.data[line.size - 1] != '\n')
        return false;
    line = slice_trim(slice_skip_bom(line));
    return line.size > 0 && line.data[0] == '{' && line.data[line.size - 1] != '}';
}

/* False if the value cannot go on so. An object at the start of a line, where none is due, is the
 * record after one that was cut short. */
static bool take_byte(struct json_scan *scan, struct slice data)
{
    char c = data.data[scan->at];
    if (scan->in_string) {
        scan->in_string = scan->escaped || c != '"';
        scan->escaped = !scan->escaped && c == '\\';
        return c != '\n';
    }
    if (c == '{' && scan->depth > 0 && data.data[scan->at - 1] == '\n' &&
        !strchr(":,[", scan->last))
        return false;
    scan->in_string = c == '"';
    scan->depth += c == '{' || c == '[';
    scan->depth -= scan->depth > 0 && (c == '}' || c == ']');
    if (c == '\n')
        scan->lines_end = scan->at + 1;
    else if (!is_space(c))
        scan->last = c;
    return scan->depth <= JSON_MAX_DEPTH;
}

static enum json_find find_at_end(bool is_all, bool is_closed)
{
    return !is_all ? JSON_NEEDS_MORE : is_closed ? JSON_FOUND : JSON_NOT_THERE;
}

enum json_find json_find_end(struct json_scan *scan, struct slice data, bool in_array, bool is_all)
{
    for (;; scan->at++) {
        bool is_outside = scan->depth == 0 && !scan->in_string;
        bool is_closed = is_outside && (scan->last == '}' || scan->last == ']');
        if (is_closed && (in_array || data.data[scan->at - 1] == '\n'))
            return JSON_FOUND;
        if (scan->at == data.size)
            return find_at_end(is_all, is_closed);
        char c = data.data[scan->at];
        if (is_closed && !is_space(c))
            return c == '{' ? JSON_FOUND : JSON_NOT_THERE;
        if (in_array && is_outside && (c == ',' || c == ']' || c == '\n'))
            return JSON_FOUND;
        if (scan->at >= RECORD_MAX_SIZE || !take_byte(scan, data))
            return JSON_NOT_THERE;
    }
}
