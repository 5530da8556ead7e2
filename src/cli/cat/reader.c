#include "cli/cat/reader.h"

#include "base/duration.h"
#include "base/records/delimited.h"
#include "base/text.h"
#include "cli/cat/scan.h"

enum { PIECE = 256 << 10, MANY_FILES = 8, LONGEST_LINE = 17 << 20 };

enum stage { STAGE_NEW, STAGE_FIRST_ROW, STAGE_LINES, STAGE_ENDED };

struct reader {
    struct reader_options options;
    char *path;
    struct record_rules rules;
    struct strings texts; /* what `rules` borrows from */
    struct scan *scan;
    enum stage stage;
    bool has_range;
    struct time_span outside; /* the file's times, if they are known to miss the range */
    bool is_outside;

    struct record_times *times;     /* NULL if they are not read */
    const struct pack_table *table; /* if parts can be passed over by it */
    size_t next_part;
    struct buffer first_row; /* of a table */
    bool owes_header;

    struct buffer text;
    size_t used, searched; /* of `text`: given out, and known to have no line end after that */
    int64_t offset, time, first_time;
    size_t last_size; /* of the lines that were given last */
    bool is_in_line, has_text, gives_nothing;

    /* It falls behind `offset` for good once bytes are passed over unread. */
    struct position position;
    struct position_windows windows;
    bool knows_bytes;
};

static const char *keep_text(struct reader *reader, const char *text)
{
    if (!text)
        return NULL;
    strings_add(&reader->texts, text);
    return reader->texts.items[reader->texts.count - 1];
}

static bool is_in_range(const struct reader *reader, int64_t time)
{
    return !reader->has_range || (time >= reader->options.since && time < reader->options.until);
}

static bool may_hold(const struct reader *reader, const struct pack_part *part)
{
    return pack_part_may_hold(part, &reader->rules, reader->options.since, reader->options.until);
}

struct reader *reader_new(struct log_file *file, const struct reader_options *options)
{
    struct reader *reader = NEW(struct reader);
    struct record_rules *rules = &reader->rules;
    reader->options = *options;
    reader->path = xstrdup(file->path);
    *rules = file->rules;
    rules->time_format =
        keep_text(reader, options->time_format ? options->time_format : rules->time_format);
    rules->field = keep_text(reader, rules->field);
    rules->record_pattern = keep_text(reader, rules->record_pattern);
    rules->start_pattern = keep_text(reader, rules->start_pattern);
    reader->scan = scan_new(file, options->sharers);
    reader->time = reader->first_time = NEVER;
    reader->has_range = options->since != INT64_MIN || options->until != NEVER;
    reader->outside = file->times;
    reader->is_outside = reader->has_range && file->has_times && !file->may_grow &&
                         record_rules_equal(rules, &file->rules) &&
                         !may_hold(reader, &(struct pack_part){.times = file->times});
    return reader;
}

void reader_free(struct reader **slot)
{
    struct reader *reader = *slot;
    if (!reader)
        return;
    record_times_free(&reader->times);
    scan_free(reader->scan);
    strings_free(&reader->texts);
    buffer_free(&reader->first_row);
    buffer_free(&reader->text);
    free(reader->path);
    free(reader);
    *slot = NULL;
}

void reader_start_at(struct reader *reader, const struct read_point *start,
                     const struct position_windows *windows)
{
    reader->position = start->position;
    reader->offset = start->position.offset;
    reader->time = reader->first_time = start->time;
    reader->knows_bytes = reader->offset == 0 || (start->knows_bytes && windows);
    if (windows)
        reader->windows = *windows;
}

void reader_pass_over(struct reader *reader)
{
    reader->gives_nothing = true;
}

/* Takes the position up to `offset`, which is in `text`. */
static void track(struct reader *reader, int64_t offset)
{
    const int64_t start = reader->position.offset - (reader->offset - (int64_t)reader->used);
    reader->knows_bytes &= start >= 0;
    if (reader->knows_bytes && offset > reader->position.offset)
        position_advance(
            &reader->position, &reader->windows,
            (struct slice){reader->text.data + start, (size_t)(offset - reader->position.offset)});
}

struct read_point reader_point(struct reader *reader, bool before_last,
                               struct position_windows *windows)
{
    const int64_t offset = reader->offset - (before_last ? (int64_t)reader->last_size : 0);
    track(reader, offset);
    struct read_point point = {reader->position, reader->knows_bytes, false, reader->time};
    point.position.offset = offset;
    if (windows && reader->knows_bytes)
        *windows = reader->windows;
    return point;
}

bool reader_holds_back(const struct reader *reader)
{
    return reader->options.waits && reader->used < reader->text.size;
}

int64_t reader_time(const struct reader *reader)
{
    return reader->time;
}

/* They learn a table's delimiter and columns from its first row. */
static int make_times(struct reader *reader, struct error *error)
{
    struct error cause;
    record_times_free(&reader->times);
    if (record_times_new(&reader->rules, &reader->times, &cause) < 0) {
        reader->stage = STAGE_ENDED;
        return FAIL(error, -EINVAL, "cannot read the times of %s: %s", reader->path, cause.message);
    }
    for (struct slice rest = buffer_slice(&reader->first_row); rest.size > 0;) {
        const char *end = memchr(rest.data, '\n', rest.size);
        const size_t size = end ? (size_t)(end - rest.data) + 1 : rest.size;
        record_times_read(reader->times, (struct slice){rest.data, size}, &(int64_t){0});
        rest = slice_from(rest, size);
    }
    return 0;
}

static void drop_text(struct reader *reader)
{
    track(reader, reader->offset);
    reader->text.size = reader->used = reader->searched = 0;
}

static ssize_t read_more(struct reader *reader, struct error *error)
{
    track(reader, reader->offset);
    buffer_drop_front(&reader->text, reader->used);
    reader->searched -= reader->used;
    reader->used = 0;
    const size_t piece = reader->options.sharers > MANY_FILES ? PIECE / 4 : PIECE;
    const ssize_t size =
        scan_read(reader->scan, buffer_reserve(&reader->text, piece), piece, error);
    reader->text.size += (size_t)MAX(size, 0);
    return size;
}

/* Lines before the file's first time belong to the record before the file. */
static bool is_wanted(const struct reader *reader, const struct pack_part *part)
{
    return part->offset + part->size > reader->offset &&
           (may_hold(reader, part) ||
            (part->first_time == NEVER && is_in_range(reader, reader->first_time)));
}

/* Passes over parts, up to one that is wanted. False if there is none. */
static bool pass_over_parts(struct reader *reader)
{
    for (; reader->next_part < reader->table->parts.count; reader->next_part++) {
        const struct pack_part *part = &reader->table->parts.items[reader->next_part];
        if (is_wanted(reader, part))
            return true;
        if (part->offset + part->size <= reader->offset)
            continue;
        reader->offset = part->offset + part->size;
        if (part->times.latest != NEVER)
            reader->time = part->times.latest;
    }
    return false;
}

/* For a line that is not reached by way of the one before it. */
static void take_time_of_part(struct reader *reader, const struct pack_part *part)
{
    if (part->offset == reader->offset && part->first_time != NEVER)
        reader->time = part->first_time;
}

/* As many in a row as are wanted, so that an archive gives them in few requests. */
static bool select_parts(struct reader *reader)
{
    if (!pass_over_parts(reader))
        return false;
    const struct pack_part *parts = reader->table->parts.items;
    take_time_of_part(reader, &parts[reader->next_part]);
    while (reader->next_part < reader->table->parts.count &&
           is_wanted(reader, &parts[reader->next_part]))
        reader->next_part++;
    const struct pack_part *last = &parts[reader->next_part - 1];
    scan_select(reader->scan, reader->offset, last->offset + last->size);
    return true;
}

static int start_lines(struct reader *reader, struct error *error)
{
    reader->stage = STAGE_LINES;
    if (!reader->table)
        scan_select(reader->scan, reader->offset, NEVER);
    else if (!select_parts(reader))
        reader->stage = STAGE_ENDED;
    return reader->has_range || reader->options.needs_times ? make_times(reader, error) : 0;
}

static void pass_over_rest(struct reader *reader)
{
    if (reader->outside.latest != NEVER)
        reader->time = reader->outside.latest;
    reader->stage = STAGE_ENDED;
}

static int open_file(struct reader *reader, struct error *error)
{
    reader->stage = STAGE_ENDED;
    if (reader->is_outside && !is_in_range(reader, reader->time)) {
        pass_over_rest(reader);
        return 0;
    }
    int result = scan_open(reader->scan, reader->has_range || reader->offset > 0, error);
    const size_t window = (size_t)MIN(reader->offset, (int64_t)POSITION_WINDOW);
    if (result == 0 && reader->knows_bytes)
        result = scan_expect(reader->scan, reader->offset,
                             (struct slice){reader->windows.tail, window}, error);
    if (result < 0)
        return result;
    const struct pack_table *table = scan_table(reader->scan);
    if (table && reader->has_range && reader->offset <= table->size &&
        pack_table_fits(table, &reader->rules))
        reader->table = table;
    if (reader->table && !pass_over_parts(reader))
        return 0;
    if (reader->rules.layout == LAYOUT_LINES)
        return start_lines(reader, error);
    scan_select(reader->scan, 0, table ? table->parts.items[0].size : NEVER);
    reader->stage = STAGE_FIRST_ROW;
    return 0;
}

/* 0 if it has no end yet. A quoted cell may have line ends. */
static size_t size_of_row(struct slice text)
{
    struct row_scan scan = {0};
    char delimiter = 0;
    for (struct slice rest = slice_skip_bom(text);;) {
        const char *end = memchr(rest.data, '\n', rest.size);
        if (!end)
            return 0;
        const struct slice line = {rest.data, (size_t)(end - rest.data) + 1};
        if (!delimiter)
            delimiter = delimited_guess_delimiter(line);
        rest = slice_from(rest, line.size);
        if (!delimited_scan_line(&scan, line, delimiter) || !scan.quoted)
            return text.size - rest.size;
    }
}

/* Leaves the stage as it is if the row has yet to be written. */
static int read_first_row(struct reader *reader, struct error *error)
{
    size_t size = 0;
    ssize_t got = 1;
    while (got > 0 && (size = size_of_row(buffer_slice(&reader->text))) == 0 &&
           reader->text.size < LONGEST_LINE)
        got = read_more(reader, error);
    if (got == 0 && (reader->options.waits || reader->text.size == 0))
        return 0;
    if (got == 0 && !memchr(reader->text.data, '\n', reader->text.size))
        size = reader->text.size;
    const struct slice row = slice_skip_bom((struct slice){buffer_slice(&reader->text).data, size});
    buffer_add(&reader->first_row, row.data, row.size);
    drop_text(reader);
    if (reader->rules.layout == LAYOUT_TABLE && reader->offset < (int64_t)size) {
        reader->offset = (int64_t)size;
        reader->owes_header = !reader->has_range;
    }
    if (got >= 0)
        return start_lines(reader, error);
    reader->stage = STAGE_ENDED;
    return (int)got;
}

static void give(struct reader *reader, struct slice text, struct lines *lines)
{
    reader->owes_header = false;
    reader->last_size = text.size > 0 ? reader->last_size : 0;
    *lines = (struct lines){
        .text = text, .time = reader->times ? reader->time : NEVER, .is_cut = reader->is_in_line};
    if (reader->rules.layout == LAYOUT_TABLE)
        lines->header = buffer_slice(&reader->first_row);
}

/* False if they are not to be given. */
static bool take(struct reader *reader, size_t size, bool is_cut, struct lines *lines)
{
    struct slice text = {buffer_slice(&reader->text).data + reader->used, size};
    if (reader->offset == 0)
        text = slice_skip_bom(text);
    /* copytruncate leaves them before the first line, and a mapped file has them after its last. */
    if (!reader->is_in_line &&
        (!reader->has_text || text.size == 0 || text.data[text.size - 1] == '\0'))
        while (text.size > 0 && text.data[0] == '\0')
            text = slice_from(text, 1);
    reader->has_text |= text.size > 0;
    if (reader->times && !reader->is_in_line &&
        record_times_read(reader->times, text, &reader->time) == LINE_TIMED && reader->is_outside) {
        pass_over_rest(reader);
        return false;
    }
    reader->searched = reader->used += size;
    reader->offset += (int64_t)size;
    reader->last_size = size;
    reader->is_in_line = is_cut && text.size > 0;
    if (text.size == 0 || reader->gives_nothing || !is_in_range(reader, reader->time))
        return false;
    give(reader, text, lines);
    return true;
}

/* Of what can be taken up to a line end; 0 if there is none. */
static size_t size_of_lines(struct reader *reader)
{
    const struct slice text = buffer_slice(&reader->text);
    for (;;) {
        const struct slice rest = slice_from(text, reader->searched);
        const char *end = reader->times ? memchr(rest.data, '\n', rest.size)
                                        : memrchr(rest.data, '\n', rest.size);
        reader->searched = end ? (size_t)(end - text.data) + 1 : text.size;
        const struct slice lines = {text.data + reader->used, reader->searched - reader->used};
        if (!end || !reader->times || !record_times_row_goes_on(reader->times, lines))
            return end ? lines.size : 0;
    }
}

/* The line that a failure has torn is left out. */
static void skip_damage(struct reader *reader)
{
    drop_text(reader);
    reader->is_in_line = false;
    const struct pack_table *table = scan_table(reader->scan);
    if (table)
        reader->offset = scan_offset(reader->scan);
    for (size_t i = 0; reader->table && i < reader->table->parts.count; i++)
        take_time_of_part(reader, &reader->table->parts.items[i]);
}

/* A file whose lines end in CR is one line, and a range would take all of it or none. That shows
 * once its first line `is_whole`. */
static bool is_refused(struct reader *reader, bool is_whole, struct error *error)
{
    const struct slice text = buffer_slice(&reader->text);
    if (reader->offset > 0 || text.size == 0)
        return false;
    const bool is_utf16 = starts_as_utf16(text);
    if (!is_utf16 && !(is_whole && reader->has_range && lines_end_in_cr(text)))
        return false;
    reader->stage = STAGE_ENDED;
    drop_text(reader);
    return FAIL(error, true, "%s %s, so its records are left out; read it with %s", reader->path,
                is_utf16 ? "is in UTF-16" : "has lines that end in CR alone",
                is_utf16 ? "iconv" : "tr");
}

/* With no `size`, a line that is too long is cut. */
static bool take_lines(struct reader *reader, size_t size, struct lines *lines)
{
    return take(reader, size > 0 ? size : LONGEST_LINE, size == 0, lines);
}

static int next_lines(struct reader *reader, struct lines *lines, struct error *error)
{
    while (reader->stage == STAGE_LINES) {
        const size_t size = size_of_lines(reader);
        const size_t left = reader->text.size - reader->used;
        if (is_refused(reader, left > LONGEST_LINE, error))
            return -ENOTSUP;
        if (size > 0 || left > LONGEST_LINE) {
            if (take_lines(reader, size, lines))
                return 0;
            continue;
        }
        const ssize_t got = read_more(reader, error);
        if (got < 0) {
            skip_damage(reader);
            return (int)got;
        }
        if (got > 0)
            continue;
        if (is_refused(reader, !reader->options.waits, error))
            return -ENOTSUP;
        if (left > 0 && (reader->options.waits || take(reader, left, false, lines)))
            return 0;
        if (left == 0 && !(reader->table && select_parts(reader)))
            break;
    }
    if (reader->owes_header)
        give(reader, slice_of(""), lines);
    return 0;
}

int reader_next(struct reader *reader, struct lines *lines, struct error *error)
{
    lines->text = (struct slice){0};
    int result = reader->stage == STAGE_NEW ? open_file(reader, error) : 0;
    if (result == 0 && reader->stage == STAGE_FIRST_ROW)
        result = read_first_row(reader, error);
    return result < 0 ? result : next_lines(reader, lines, error);
}
