#include "sink/stream/titles.h"

#include "base/text.h"
#include "sink/route/cut.h"
#include "sink/route/fields.h"

enum { MOST_LINES = 20, LONGEST_TITLE = 8192, MOST_CELLS = 4 };

static bool is_nearly_empty(const struct slice *lines, size_t count, struct layout layout)
{
    size_t most = MIN(MAX((layout.columns - 1) / 2, 1U), (size_t)MOST_CELLS);
    for (size_t i = 0; i < count; i++)
        if (delimited_count_filled(lines[i], layout.delimiter) > most)
            return false;
    return count > 0 && layout.columns > 1;
}

enum title_find title_find(const struct profile *profile, struct slice data, bool is_all,
                           size_t *size)
{
    struct slice lines[MOST_LINES];
    *size = 0;
    for (size_t count = 0; count < MOST_LINES && *size <= LONGEST_TITLE; count++) {
        const struct slice rest = slice_from(data, *size);
        const char *end = memchr(rest.data, '\n', rest.size);
        if (!end && !is_all)
            return rest.size < RECORD_MAX_SIZE ? TITLE_NEEDS_MORE : TITLE_NOT_THERE;
        struct layout layout;
        lines[count] = slice_chomp(slice_skip_bom(
            (struct slice){rest.data, end ? (size_t)(end - rest.data) + 1 : rest.size}));
        if (fields_is_header(profile, lines[count], &layout))
            return is_nearly_empty(lines, count, layout) ? TITLE_FOUND : TITLE_NOT_THERE;
        /* A blank line is dropped as it is, and counts for nothing. */
        if (!end || (count == 0 && slice_trim(lines[0]).size == 0) ||
            delimited_count_filled(lines[count], layout.delimiter) > MOST_CELLS)
            break;
        *size += (size_t)(end - rest.data) + 1;
    }
    return TITLE_NOT_THERE;
}
