#include "cli/cat/merge.h"

#include "base/duration.h"
#include "base/os/log.h"

/* One log, and how far it has been read. */
struct strand {
    struct deadline turn;
    const struct log *log;
    struct reader_options options;
    struct reader **readers; /* for each file; NULL unless it is being read or may grow */
    size_t file;
    bool is_started; /* that file */
    int64_t time;    /* of the last record of the file before */
    bool has_content, goes_by_files;
    struct lines next;
    struct output_log shown;
};

struct merge {
    const struct reader_options *options;
    struct output *output;
    struct strand *strands;
    size_t count;
    bool is_whole;
};

static int64_t modified(const struct log_file *file)
{
    return file->status.stat.st_mtim.tv_sec * SECOND + file->status.stat.st_mtim.tv_nsec / 1000000;
}

/* It was begun when the one before it was last written, unless the two were open at once. */
bool file_overlaps_range(const struct log *log, size_t index, const struct reader_options *options)
{
    const struct log_file *file = &log->files.items[index];
    int64_t start = index > 0 ? MIN(modified(file - 1), modified(file)) : INT64_MIN;
    if (file->status.id.birth_ns > 0)
        start = MIN(start, file->status.id.birth_ns / 1000000);
    return modified(file) >= options->since && start < options->until;
}

static void strand_start(struct strand *strand, const struct log *log,
                         const struct reader_options *options)
{
    *strand = (struct strand){.log = log, .options = *options, .time = NEVER};
    strand->shown.name = log->name;
    strand->readers = (struct reader **)xcalloc(log->files.count + 1, sizeof(struct reader *));
    /* Now, so that they notice if they are truncated before their turn. */
    for (size_t i = 0; i < log->files.count; i++)
        if (log->files.items[i].may_grow)
            strand->readers[i] = reader_new(&log->files.items[i], options);
}

static void strand_free(struct strand *strand)
{
    for (size_t i = 0; i < strand->log->files.count; i++)
        reader_free(&strand->readers[i]);
    free((void *)strand->readers);
    output_log_free(&strand->shown);
}

/* Once all files are read. False unless that has shown a log with no times. */
static bool start_again_by_files(struct strand *strand)
{
    if ((strand->options.since == INT64_MIN && strand->options.until == NEVER) ||
        strand->time != NEVER || !strand->has_content)
        return false;
    log_warning("%s has no times that can be read, so the files that overlap the range are given "
                "whole; --time-format says how its times are written",
                strand->log->name);
    strand->options.since = INT64_MIN;
    strand->options.until = NEVER;
    strand->options.needs_times = false;
    strand->goes_by_files = true;
    strand->file = 0;
    return true;
}

/* False at the end of that file. */
static bool advance_in_file(struct merge *merge, struct strand *strand)
{
    struct log_file *file = &strand->log->files.items[strand->file];
    struct reader **reader = &strand->readers[strand->file];
    struct error error;
    if (!strand->is_started) {
        if (strand->goes_by_files &&
            !file_overlaps_range(strand->log, strand->file, merge->options))
            return false;
        if (!*reader)
            *reader = reader_new(file, &strand->options);
        reader_start_at(*reader, 0, strand->time);
        strand->is_started = true;
    }
    while (reader_next(*reader, &strand->next, &error) < 0) {
        output_flush(merge->output);
        log_error("%s", error.message);
        merge->is_whole = false;
    }
    if (strand->next.text.data)
        return true;
    strand->time = reader_time(*reader);
    strand->has_content |=
        reader_offset(*reader) > 0 || (file->has_times && file->status.stat.st_size > 0);
    strand->is_started = false;
    reader_free(reader);
    /* The next may take long, and have nothing to give. */
    output_flush(merge->output);
    return false;
}

static bool advance(struct merge *merge, struct strand *strand)
{
    do {
        for (; strand->file < strand->log->files.count; strand->file++) {
            if (merge->output->failure)
                return false;
            if (advance_in_file(merge, strand))
                return true;
        }
    } while (start_again_by_files(strand));
    return false;
}

/* By time, and then by the order of the logs, which also keeps the lines of a record together.
 * What has no time comes first. */
static int64_t turn_of(const struct merge *merge, const struct strand *strand)
{
    const int64_t count = (int64_t)merge->count;
    const int64_t furthest = INT64_MAX / count - 2;
    const int64_t time = strand->next.time == NEVER ? -furthest : strand->next.time;
    return MAX(-furthest, MIN(time, furthest)) * count + (strand - merge->strands);
}

bool merge_print(const struct logs *logs, const struct reader_options *options,
                 struct output *output)
{
    AUTO_FREE struct strand *strands = xcalloc(logs->count + 1, sizeof *strands);
    struct merge merge = {options, output, strands, logs->count, true};
    struct reader_options shared = *options;
    struct heap turns = {0};
    shared.needs_times |= logs->count > 1;
    shared.sharers = logs->count;
    for (size_t i = 0; i < merge.count; i++)
        strand_start(&strands[i], logs->items[i], &shared);
    for (size_t i = 0; i < merge.count; i++)
        if (advance(&merge, &strands[i]))
            heap_set(&turns, &strands[i].turn, turn_of(&merge, &strands[i]));
    while (turns.count > 0) {
        struct strand *strand = CONTAINER_OF(turns.items[0], struct strand, turn);
        if (output_add(output, &strand->shown, &strand->next) < 0)
            break;
        if (!advance(&merge, strand))
            heap_set(&turns, &strand->turn, NEVER);
        else if (turns.count > 1)
            heap_set(&turns, &strand->turn, turn_of(&merge, strand));
    }
    heap_free(&turns);
    for (size_t i = 0; i < merge.count; i++)
        strand_free(&strands[i]);
    return merge.is_whole;
}
