#include "sink/output/torn.h"

#include "base/regex.h"
#include "base/text.h"

size_t first_hole(struct slice content)
{
    for (size_t end = 0; end < content.size;) {
        const char *nul = memchr(content.data + end, '\0', content.size - end);
        if (!nul)
            break;
        size_t start = (size_t)(nul - content.data);
        for (end = start; end < content.size && content.data[end] == '\0';)
            end++;
        if (end == content.size || end % SECTOR_SIZE == 0)
            return start;
    }
    return content.size;
}

static size_t line_start(struct slice content, size_t floor, size_t at)
{
    const char *line_end = memrchr(content.data + floor, '\n', at - floor);
    return line_end ? (size_t)(line_end - content.data) + 1 : floor;
}

/* The start of the multi-line record that may go on at `at`. */
static size_t record_start(const char *pattern, struct slice content, size_t floor, size_t at)
{
    struct regex *start = NULL;
    struct error error;
    if (regex_new(pattern, REGEX_SEARCH, &start, &error) < 0)
        return line_start(content, floor, at);
    size_t line = line_start(content, floor, at);
    while (line > floor &&
           regex_match(start, slice_chomp((struct slice){content.data + line, at - line}), NULL) !=
               REGEX_MATCH) {
        at = line;
        line = line_start(content, floor, at - 1);
    }
    regex_free(start);
    return line;
}

struct tear tear_find(const struct output_row *row, struct slice content, bool power_was_cut)
{
    size_t kept = (size_t)row->kept;
    if (!row->framed)
        return (struct tear){content.size, content.size};
    /* After a power cut, an ordinary mark may be older than many acknowledged writes. */
    if (row->tail == TAIL_REPEATED || (row->tail == TAIL_UNCONFIRMED && !power_was_cut))
        content.size = MIN(content.size, kept);
    size_t sound = power_was_cut ? first_hole(content) : content.size;
    size_t floor = kept <= sound ? kept : 0;
    size_t whole = line_start(content, floor, sound);
    if (!power_was_cut)
        return (struct tear){whole, whole};
    /* Inside a sector, what is sound ends where a write did, and a write holds whole records. */
    bool between_writes = whole == sound && (sound % SECTOR_SIZE != 0 || sound == kept);
    if (whole < content.size && !between_writes && row->start_pattern)
        whole = record_start(row->start_pattern, content, floor, sound);
    return (struct tear){whole, content.size};
}
