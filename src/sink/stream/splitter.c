#include "sink/stream/splitter.h"

#include "base/text.h"
#include "sink/stream/titles.h"

static bool cut_off(struct splitter *splitter, struct slice data, size_t size, enum cut_kind kind,
                    struct cut *cut)
{
    cut->kind = splitter->oversized ? CUT_LAST_FRAGMENT : kind;
    cut->bytes = (struct slice){data.data, size};
    cut->one_line = kind == CUT_VALUE ||
                    (size > 0 && size == splitter->first_line && data.data[size - 1] == '\n');
    *splitter = (struct splitter){.in_array = splitter->in_array};
    return true;
}

/* copytruncate leaves them where a writer does not append. Plain text keeps every byte. */
static bool starts_with_hole(const struct profile *profile, struct slice data)
{
    return data.size > 0 && !data.data[0] &&
           (profile->format != FORMAT_TEXT || profile_needs_fields(profile));
}

static bool is_skipped(const struct profile *profile, struct slice line)
{
    return profile->skip_pattern &&
           regex_match(profile->skip_pattern, slice_chomp(slice_skip_bom(line)), NULL) ==
               REGEX_MATCH;
}

static bool starts_record(const struct splitter *splitter, const struct profile *profile,
                          struct slice line)
{
    bool after_another = (splitter->scanned > 0 || splitter->oversized) && !splitter->mid_line;
    return profile->start_pattern && after_another &&
           (starts_with_hole(profile, line) || is_skipped(profile, line) ||
            regex_match(profile->start_pattern, slice_chomp(line), NULL) == REGEX_MATCH);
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

/* For the steps below, each of which may leave the work to the next. */
enum step { STEP_CUTS, STEP_WAITS, STEP_PASSES };

static enum step cut_as(struct splitter *splitter, struct slice data, size_t size,
                        enum cut_kind kind, struct cut *cut)
{
    (void)cut_off(splitter, data, size, kind, cut);
    return STEP_CUTS;
}

static size_t span(struct slice data, const char *bytes, size_t count)
{
    size_t size = 0;
    while (size < data.size && memchr(bytes, data.data[size], count))
        size++;
    return size;
}

static enum step start_in_array(struct splitter *splitter, struct slice data, struct cut *cut)
{
    size_t size = span(data, ", \t\r\n", 5);
    splitter->in_array = size > 0 || data.data[0] != ']';
    if (size > 0 || !splitter->in_array)
        return cut_as(splitter, data, MAX(size, 1U), CUT_FILLER, cut);
    splitter->mode = IN_VALUE;
    return STEP_PASSES;
}

/* Takes off what comes before a record, and decides how that is to be cut. */
static enum step start(struct splitter *splitter, const struct profile *profile,
                       const struct layout *layout, struct slice data, enum stream_end end,
                       struct cut *cut)
{
    size_t size = 0;
    if (data.size == 0)
        return STEP_WAITS;
    if (starts_with_hole(profile, data))
        return cut_as(splitter, data, span(data, "", 1), CUT_FILLER, cut);
    if (profile->format == FORMAT_JSON && splitter->in_array)
        return start_in_array(splitter, data, cut);
    splitter->in_array = false;
    if (profile->format == FORMAT_JSON && data.data[0] != '{') {
        enum json_find found = json_find_array(data, end != STREAM_OPEN, &size);
        splitter->in_array = found == JSON_FOUND;
        if (found == JSON_FOUND)
            return cut_as(splitter, data, size, CUT_FILLER, cut);
        const char *line_end =
            found == JSON_NEEDS_MORE ? memrchr(data.data, '\n', data.size) : NULL;
        splitter->scanned = line_end ? (size_t)(line_end - data.data) + 1 : 0;
        if (found == JSON_NEEDS_MORE)
            return STEP_WAITS;
    }
    if (profile->format == FORMAT_DELIMITED && !layout->columns && profile->has_header &&
        profile_needs_fields(profile)) {
        enum title_find found = title_find(profile, data, end != STREAM_OPEN, &size);
        splitter->scanned = found == TITLE_NEEDS_MORE ? size : 0;
        if (found != TITLE_NOT_THERE)
            return found == TITLE_FOUND ? cut_as(splitter, data, size, CUT_SKIPPED, cut)
                                        : STEP_WAITS;
    }
    splitter->scanned = 0;
    splitter->mode = IN_LINES;
    return STEP_PASSES;
}

/* What turns out to be no value is a line like any other, and the lines behind it get another look.
 */
static enum step cut_value(struct splitter *splitter, struct slice data, enum stream_end end,
                           struct cut *cut)
{
    bool is_all = end == STREAM_CLOSED || (end == STREAM_QUIET && !splitter->in_array);
    enum json_find found = json_find_end(&splitter->value, data, splitter->in_array, is_all);
    splitter->scanned = splitter->value.lines_end;
    if (found != JSON_NOT_THERE)
        return found == JSON_FOUND ? cut_as(splitter, data, splitter->value.at, CUT_VALUE, cut)
                                   : STEP_WAITS;
    *splitter = (struct splitter){.mode = IN_PLAIN_LINE};
    return STEP_PASSES;
}

static bool cut_lines(struct splitter *splitter, const struct profile *profile,
                      const struct layout *layout, struct slice data, enum stream_end end,
                      struct cut *cut)
{
    for (struct slice line; next_line(splitter, data, end, &line);) {
        if (starts_record(splitter, profile, line))
            return cut_off(splitter, data, splitter->scanned, CUT_RECORD, cut);
        bool is_first = splitter->scanned == 0 && !splitter->oversized;
        if (splitter->scanned == 0)
            splitter->first_line = line.size;
        if (is_first && is_skipped(profile, line))
            return cut_off(splitter, data, line.size, CUT_SKIPPED, cut);
        if (is_first && profile->format == FORMAT_JSON && splitter->mode == IN_LINES &&
            json_line_runs_on(line)) {
            splitter->mode = IN_VALUE;
            return false;
        }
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

bool splitter_next(struct splitter *splitter, const struct profile *profile,
                   const struct layout *layout, struct slice data, enum stream_end end,
                   struct cut *cut)
{
    enum step step = splitter->mode == AT_START && !splitter->oversized
                         ? start(splitter, profile, layout, data, end, cut)
                         : STEP_PASSES;
    while (step == STEP_PASSES) {
        if (splitter->mode == IN_VALUE)
            step = cut_value(splitter, data, end, cut);
        else if (cut_lines(splitter, profile, layout, data, end, cut))
            return true;
        else if (splitter->mode != IN_VALUE)
            return false;
    }
    return step == STEP_CUTS;
}
