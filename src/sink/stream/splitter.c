#include "sink/stream/splitter.h"

#include "util/text.h"

static bool cut_off(struct splitter *splitter, struct slice data, size_t size, enum cut_kind kind,
                    struct cut *cut)
{
    cut->kind = splitter->oversized ? CUT_LAST_FRAGMENT : kind;
    cut->bytes = (struct slice){data.data, size};
    cut->one_line = size > 0 && size == splitter->first_line && data.data[size - 1] == '\n';
    *splitter = (struct splitter){0};
    return true;
}

static bool starts_record(const struct splitter *splitter, const struct profile *profile,
                          struct slice line)
{
    bool after_another = (splitter->scanned > 0 || splitter->oversized) && !splitter->mid_line;
    return profile->start_pattern && after_another &&
           regex_match(profile->start_pattern, slice_chomp(line), NULL) == REGEX_MATCH;
}

/* When a quote runs over a line end and the result is no proper row, the quote was the mistake:
 * only its own line is broken, and the lines behind it get another look. */
static bool cut_row(struct splitter *splitter, const struct layout *layout, struct slice data,
                    struct slice line, struct cut *cut)
{
    bool first = splitter->scanned == line.size;
    if (first && !memchr(line.data, '"', line.size))
        return cut_off(splitter, data, line.size, CUT_RECORD, cut);
    bool valid =
        delimited_scan_line(&splitter->row, first ? slice_skip_bom(line) : line, layout->delimiter);
    if (valid && splitter->row.quoted && splitter->scanned <= RECORD_MAX_SIZE)
        return false;
    if (valid && !splitter->row.quoted &&
        (first || !layout->columns || splitter->row.delimiters + 1 == layout->columns))
        return cut_off(splitter, data, splitter->scanned, CUT_RECORD, cut);
    return cut_off(splitter, data, splitter->first_line, CUT_BROKEN, cut);
}

static bool cut_fragment(struct splitter *splitter, const struct profile *profile,
                         struct slice data, struct cut *cut)
{
    struct slice unfinished = slice_from(data, splitter->scanned);
    bool long_line = splitter->mid_line || unfinished.size > RECORD_MAX_SIZE;
    if (!long_line && !splitter->oversized && splitter->scanned <= RECORD_MAX_SIZE)
        return false;
    if (splitter->row.quoted)
        return cut_off(splitter, data, splitter->first_line, CUT_BROKEN, cut);
    if (long_line && starts_record(splitter, profile, unfinished))
        return cut_off(splitter, data, splitter->scanned, CUT_RECORD, cut);
    /* A short unfinished line may yet turn out to start the next record. */
    size_t size = long_line ? data.size : splitter->scanned;
    if (size == 0)
        return false;
    *cut = (struct cut){.kind = CUT_FRAGMENT, .bytes = {data.data, size}};
    *splitter = (struct splitter){.oversized = true, .mid_line = long_line};
    return true;
}

static bool next_line(struct splitter *splitter, struct slice data, enum stream_end end,
                      struct slice *line)
{
    const char *line_end =
        memchr(data.data + splitter->searched, '\n', data.size - splitter->searched);
    splitter->searched = line_end ? (size_t)(line_end - data.data) + 1 : data.size;
    *line = (struct slice){data.data + splitter->scanned, splitter->searched - splitter->scanned};
    return line_end || (end == STREAM_CLOSED && line->size > 0);
}

bool splitter_next(struct splitter *splitter, const struct profile *profile,
                   const struct layout *layout, struct slice data, enum stream_end end,
                   struct cut *cut)
{
    for (struct slice line; next_line(splitter, data, end, &line);) {
        if (starts_record(splitter, profile, line))
            return cut_off(splitter, data, splitter->scanned, CUT_RECORD, cut);
        if (splitter->scanned == 0)
            splitter->first_line = line.size;
        splitter->scanned += line.size;
        splitter->mid_line = false;
        if (profile->format == FORMAT_DELIMITED && !splitter->oversized) {
            if (cut_row(splitter, layout, data, line, cut))
                return true;
        } else if (!profile->start_pattern) {
            return cut_off(splitter, data, splitter->scanned, CUT_RECORD, cut);
        }
    }
    bool ends_oversized = splitter->oversized && (end == STREAM_CLOSED || !splitter->mid_line);
    if (end == STREAM_OPEN || (splitter->scanned == 0 && !ends_oversized))
        return cut_fragment(splitter, profile, data, cut);
    return splitter->row.quoted ? cut_off(splitter, data, splitter->first_line, CUT_BROKEN, cut)
                                : cut_off(splitter, data, splitter->scanned, CUT_RECORD, cut);
}
