#include "cli/cat/merge.h"

#include "base/os/log.h"
#include "base/os/now.h"
#include "base/time/timespec.h"

enum { BYTES_BETWEEN_MARKS = 60 << 10, PACKING_PATIENCE_MS = 10000 };

/* One log, and how far it has been read. */
struct turn {
    struct deadline order;
    const struct log *log;
    struct reader_options options;
    struct reader **readers;       /* for each file; NULL unless it is being read or may grow */
    struct read_point *reached;    /* for each file before `file` */
    size_t file, marked;           /* the files before `marked` have theirs in their marks */
    bool is_started, is_cut_short; /* that file */
    int64_t time;                  /* of the last record before it */
    bool has_content, goes_by_files, knows_header;
    struct buffer header;
    struct lines next;
};

struct merge {
    const struct merge_options *options;
    struct output *output;
    struct turn *turns;
    size_t count, unmarked_bytes;
    bool is_stopped;
    struct merge_outcome outcome;
};

static bool has_range(const struct reader_options *options)
{
    return options->since != INT64_MIN || options->until != NEVER;
}

static int64_t modified(const struct log_file *file)
{
    return timespec_ms(file->status.stat.st_mtim);
}

/* It was begun when the one before it was last written, unless the two were open at once. */
static bool overlaps_range(const struct log *log, size_t index,
                           const struct reader_options *options)
{
    const struct log_file *file = &log->files.items[index];
    int64_t start = index > 0 ? MIN(modified(file - 1), modified(file)) : INT64_MIN;
    if (file->status.id.birth_ns > 0)
        start = MIN(start, file->status.id.birth_ns / NS_PER_MS);
    return modified(file) >= options->since && start < options->until;
}

static bool is_to_read(const struct log_file *file)
{
    return file->mark && !file->mark->read.is_at_end;
}

static struct reader *new_reader(const struct turn *turn, struct log_file *file)
{
    struct reader_options options = turn->options;
    options.waits = file->mark->waits;
    return reader_new(file, &options);
}

static void turn_start(struct turn *turn, const struct log *log,
                       const struct reader_options *options)
{
    *turn = (struct turn){.log = log, .options = *options, .time = log->marks->time};
    turn->readers = (struct reader **)xcalloc(log->files.count + 1, sizeof(struct reader *));
    turn->reached = xcalloc(log->files.count + 1, sizeof *turn->reached);
    /* Now, so that they notice if they are truncated before their turn. */
    for (size_t i = 0; i < log->files.count; i++)
        if (log->files.items[i].may_grow && is_to_read(&log->files.items[i]))
            turn->readers[i] = new_reader(turn, &log->files.items[i]);
}

static void turn_free(struct turn *turn)
{
    for (size_t i = 0; i < turn->log->files.count; i++)
        reader_free(&turn->readers[i]);
    free((void *)turn->readers);
    free(turn->reached);
    buffer_free(&turn->header);
}

/* Until a time is found, the log may turn out to have none, and be read again. */
static bool is_undecided(const struct turn *turn)
{
    return has_range(&turn->options) && turn->time == NEVER &&
           (!turn->is_started || reader_time(turn->readers[turn->file]) == NEVER);
}

static void mark_turn(struct turn *turn)
{
    if (is_undecided(turn) && turn->has_content)
        return;
    for (; turn->marked < turn->file; turn->marked++)
        if (is_to_read(&turn->log->files.items[turn->marked]))
            turn->log->files.items[turn->marked].mark->read = turn->reached[turn->marked];
    turn->log->marks->time = turn->time;
    if (turn->is_started && !is_undecided(turn)) {
        struct mark *mark = turn->log->files.items[turn->file].mark;
        mark->read = reader_point(turn->readers[turn->file], turn->next.text.data, mark->windows);
    }
}

static void mark_all(struct merge *merge)
{
    merge->unmarked_bytes = 0;
    merge->is_stopped |= output_flush(merge->output) < 0;
    for (size_t i = 0; !merge->is_stopped && i < merge->count; i++)
        mark_turn(&merge->turns[i]);
    merge->is_stopped = merge->is_stopped || !merge->options->may_go_on(merge->options->context);
}

/* Once all files are read. False unless that has shown a log with no times. */
static bool start_again_by_files(struct turn *turn)
{
    if (!is_undecided(turn) || !turn->has_content)
        return false;
    if (!turn->log->marks->is_told_timeless)
        log_warning("%s has no times that can be read, so the files that overlap the range are "
                    "given whole; --time-format says how its times are written",
                    turn->log->name);
    turn->log->marks->is_told_timeless = true;
    turn->options.since = INT64_MIN;
    turn->options.until = NEVER;
    turn->options.needs_times = false;
    turn->goes_by_files = true;
    turn->file = turn->marked;
    return true;
}

static void note_failure(struct merge *merge, struct turn *turn, int failure,
                         const struct error *error)
{
    const struct log_file *file = &turn->log->files.items[turn->file];
    const bool is_truncated = failure == -ESTALE && file->fd >= 0 && !file->place.output;
    const bool is_being_packed =
        failure == -EILSEQ && merge->options->follows &&
        real_ms() - timespec_ms(file->status.stat.st_ctim) < PACKING_PATIENCE_MS;
    const bool lasts = failure == -EILSEQ || failure == -ENOTSUP || failure == -EBADMSG ||
                       (failure == -ESTALE && !file->may_grow);
    merge->outcome.is_stale |= is_truncated;
    turn->is_cut_short |= is_truncated || is_being_packed || !lasts;
    merge->outcome.needs_retry |= turn->is_cut_short && !is_truncated;
    /* A search says so if the mount stays dead. */
    const bool is_unmounted = merge->options->follows && file->fd >= 0 &&
                              (failure == -ENOTCONN || failure == -ECONNABORTED);
    if (is_truncated || is_being_packed || is_unmounted || (failure == -ESTALE && file->may_grow))
        return;
    output_complain(merge->output, error->message);
    merge->outcome.has_failed = true;
}

static void start_file(const struct merge *merge, struct turn *turn)
{
    struct log_file *file = &turn->log->files.items[turn->file];
    struct reader **reader = &turn->readers[turn->file];
    struct read_point start = file->mark->read;
    if (!*reader)
        *reader = new_reader(turn, file);
    if (start.position.offset == 0)
        start.time = turn->time;
    reader_start_at(*reader, &start, file->mark->is_checked ? file->mark->windows : NULL);
    if (turn->goes_by_files && !overlaps_range(turn->log, turn->file, &merge->options->reading))
        reader_pass_over(*reader);
    turn->is_started = true;
    turn->is_cut_short = false;
}

/* Rows that were set aside have none, and must not pass for one. Empty unless it is a table. */
static struct slice header_of_log(struct turn *turn)
{
    for (size_t i = 0; !turn->knows_header && i < turn->log->files.count; i++) {
        struct log_file *file = &turn->log->files.items[i];
        if (file->rules.layout != LAYOUT_TABLE)
            continue;
        AUTO_READER struct reader *reader =
            reader_new(file, &(struct reader_options){.since = INT64_MIN, .until = NEVER});
        struct lines lines = {0};
        if (reader_next(reader, &lines, &(struct error){0}) == 0 && lines.header.size > 0)
            buffer_add(&turn->header, lines.header.data, lines.header.size);
        break;
    }
    turn->knows_header = true;
    return turn->log->marks->shown.header.size > 0 ? slice_of("") : buffer_slice(&turn->header);
}

/* False at the end of that file. */
static bool advance_in_file(struct merge *merge, struct turn *turn)
{
    const struct log_file *file = &turn->log->files.items[turn->file];
    struct reader **reader = &turn->readers[turn->file];
    struct error error;
    if (!turn->is_started && !is_to_read(file))
        return false;
    if (!turn->is_started)
        start_file(merge, turn);
    for (int result; !turn->is_cut_short && (result = reader_next(*reader, &turn->next, &error));)
        note_failure(merge, turn, result, &error);
    if (turn->next.text.data && turn->next.header.size == 0 && file->place.output)
        turn->next.header = header_of_log(turn);
    if (turn->next.text.data)
        return true;
    struct read_point *reached = &turn->reached[turn->file];
    *reached = reader_point(*reader, false, is_undecided(turn) ? NULL : file->mark->windows);
    reached->is_at_end = !turn->is_cut_short && !reader_holds_back(*reader);
    turn->time = reached->time;
    turn->has_content |= reached->position.offset > file->mark->read.position.offset ||
                         (file->has_times && file->status.stat.st_size > 0);
    turn->is_started = false;
    reader_free(reader);
    return false;
}

static bool advance(struct merge *merge, struct turn *turn)
{
    do {
        while (turn->file < turn->log->files.count && !merge->is_stopped) {
            if (advance_in_file(merge, turn))
                return true;
            /* The next may take long, and have nothing to give. */
            if (++turn->file < turn->log->files.count &&
                is_to_read(&turn->log->files.items[turn->file]))
                mark_all(merge);
        }
    } while (!merge->is_stopped && start_again_by_files(turn));
    return false;
}

/* By time, and then by the order of the logs, which also keeps the lines of a record together.
 * What has no time comes first. */
static int64_t order_of(const struct merge *merge, const struct turn *turn)
{
    const int64_t count = (int64_t)merge->count;
    const int64_t furthest = INT64_MAX / count - 2;
    const int64_t time = turn->next.time == NEVER ? -furthest : turn->next.time;
    return MAX(-furthest, MIN(time, furthest)) * count + (turn - merge->turns);
}

struct merge_outcome merge_print(const struct logs *logs, const struct merge_options *options,
                                 struct output *output)
{
    AUTO_FREE struct turn *turns = xcalloc(logs->count + 1, sizeof *turns);
    struct merge merge = {
        .options = options, .output = output, .turns = turns, .count = logs->count};
    struct reader_options shared = options->reading;
    struct heap order = {0};
    shared.needs_times |= logs->count > 1;
    shared.sharers = logs->count;
    for (size_t i = 0; i < merge.count; i++)
        turn_start(&turns[i], logs->items[i], &shared);
    for (size_t i = 0; i < merge.count; i++)
        if (advance(&merge, &turns[i]))
            heap_set(&order, &turns[i].order, order_of(&merge, &turns[i]));
    while (order.count > 0 && !merge.is_stopped) {
        struct turn *turn = CONTAINER_OF(order.items[0], struct turn, order);
        output_add(output, &turn->log->marks->shown, &turn->next);
        merge.unmarked_bytes += turn->next.text.size;
        turn->next.text.data = NULL;
        if (merge.unmarked_bytes >= BYTES_BETWEEN_MARKS)
            mark_all(&merge);
        if (!advance(&merge, turn))
            heap_set(&order, &turn->order, NEVER);
        else if (order.count > 1)
            heap_set(&order, &turn->order, order_of(&merge, turn));
    }
    mark_all(&merge);
    heap_free(&order);
    for (size_t i = 0; i < merge.count; i++)
        turn_free(&turns[i]);
    return merge.outcome;
}
