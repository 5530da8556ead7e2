#include "files/matching/content.h"

#include "base/hash.h"
#include "base/heap.h"
#include "base/os/files.h"
#include "base/records/record_times.h"

enum {
    PIECE = 128 * 1024, /* stays in the processor's cache from one use to the next */
    OLD_HASH_BYTES = 64 * 1024,
    TIME_BYTES = 4096, /* at either end, in which a time is sought */
    UNPACKING_COST = 8,
};

/* Of the unpacked bytes. */
struct summary {
    struct sha256 *sum; /* NULL for a plain file, which has just the other */
    struct buffer head, tail;
    int64_t size, line_ends;
};

struct content_reader {
    int fd;
    int64_t size, modified, position;
    bool unpacks;
    enum packing packing;
    struct unpack *unpack;
    struct sha256 *stored_sum;
    struct summary plain, unpacked;
    struct slice unused; /* of `piece` */
    char *piece, *out;
};

struct content_reader *content_reader_new(int fd, int64_t size, int64_t modified, bool unpacks)
{
    struct content_reader *reader = NEW(struct content_reader);
    *reader = (struct content_reader){
        .fd = fd,
        .size = size,
        .modified = modified,
        .unpacks = unpacks,
        .stored_sum = sha256_new(),
        .piece = xreallocarray(NULL, 1, (size_t)MIN(size + 1, (int64_t)PIECE))};
    return reader;
}

static void free_summary(struct summary *summary)
{
    sha256_free(&summary->sum);
    buffer_free(&summary->head);
    buffer_free(&summary->tail);
}

void content_reader_free(struct content_reader **slot)
{
    struct content_reader *reader = *slot;
    if (!reader)
        return;
    unpack_free(&reader->unpack);
    sha256_free(&reader->stored_sum);
    free_summary(&reader->plain);
    free_summary(&reader->unpacked);
    free(reader->piece);
    free(reader->out);
    free(reader);
    *slot = NULL;
}

/* A call of memchr for each line would cost a sixth as much as the digest. */
static int64_t count_line_ends(struct slice bytes)
{
    typedef signed char lanes __attribute__((vector_size(16)));
    int64_t count = 0;
    size_t at = 0;
    while (at + sizeof(lanes) <= bytes.size) {
        lanes found = {0};
        for (int round = 0; round < INT8_MAX && at + sizeof(lanes) <= bytes.size; round++) {
            lanes some;
            memcpy(&some, bytes.data + at, sizeof some);
            found -= some == '\n';
            at += sizeof some;
        }
        for (size_t lane = 0; lane < sizeof found; lane++)
            count += found[lane];
    }
    for (; at < bytes.size; at++)
        count += bytes.data[at] == '\n';
    return count;
}

static void summarise(struct summary *summary, struct slice bytes)
{
    if (summary->sum)
        sha256_add(summary->sum, bytes.data, bytes.size);
    summary->size += (int64_t)bytes.size;
    summary->line_ends += count_line_ends(bytes);
    buffer_add(&summary->head, bytes.data, MIN(bytes.size, OLD_HASH_BYTES - summary->head.size));
    const struct slice end = slice_from(bytes, bytes.size - MIN(bytes.size, (size_t)TIME_BYTES));
    buffer_add(&summary->tail, end.data, end.size);
    if (summary->tail.size > TIME_BYTES)
        buffer_drop_front(&summary->tail, summary->tail.size - TIME_BYTES);
}

static int read_piece(struct content_reader *reader, int64_t *budget)
{
    size_t size = (size_t)MIN(reader->size - reader->position, (int64_t)PIECE);
    ssize_t got = pread_all(reader->fd, reader->piece, size, reader->position);
    if (got != (ssize_t)size)
        return got < 0 ? (int)got : -ESTALE;
    reader->unused = (struct slice){reader->piece, size};
    if (reader->position == 0 && reader->unpacks &&
        (reader->packing = packing_of_start(reader->unused)) != PACKING_NONE) {
        reader->unpack = unpack_new(reader->packing, reader->size);
        reader->unpacked.sum = sha256_new();
        reader->out = xreallocarray(NULL, 1, PIECE);
    }
    sha256_add(reader->stored_sum, reader->piece, size);
    summarise(&reader->plain, reader->unused);
    reader->position += got;
    *budget -= got;
    return 0;
}

/* False once the piece is used up. What cannot be unpacked counts as plain. */
static bool unpack_piece(struct content_reader *reader, int64_t *budget)
{
    struct error cause;
    ssize_t size = unpack_some(reader->unpack, &reader->unused, reader->out, PIECE, &cause);
    if (size < 0 ||
        (size == 0 && reader->position == reader->size && unpack_end(reader->unpack, &cause) < 0)) {
        unpack_free(&reader->unpack);
        reader->packing = PACKING_NONE;
    }
    if (size <= 0)
        return false;
    summarise(&reader->unpacked, (struct slice){reader->out, (size_t)size});
    *budget -= size;
    return true;
}

static int64_t first_time(struct record_times *times, struct slice text)
{
    int64_t time = NEVER;
    while (times && text.size > 0 && time == NEVER) {
        const char *end = memchr(text.data, '\n', text.size);
        size_t length = end ? (size_t)(end - text.data) : text.size;
        (void)record_times_read(times, (struct slice){text.data, length}, &time);
        text = slice_from(text, length + (end != NULL));
    }
    return time;
}

/* The first line of `text` may lack its start, unless it `is_whole`. */
static int64_t last_time(struct record_times *times, struct slice text, bool is_whole)
{
    for (const char *end; (end = memrchr(text.data, '\n', text.size));) {
        size_t kept = (size_t)(end - text.data);
        int64_t time = first_time(times, slice_from(text, kept + 1));
        if (time != NEVER)
            return time;
        text.size = kept;
    }
    return is_whole ? first_time(times, text) : NEVER;
}

static struct content finish(struct content_reader *reader)
{
    struct summary *summary = reader->packing ? &reader->unpacked : &reader->plain;
    const struct slice head = buffer_slice(&summary->head);
    const struct slice tail = buffer_slice(&summary->tail);
    const struct digest stored = sha256_finish(reader->stored_sum);
    const struct record_rules rules = record_rules_default(reader->modified);
    AUTO_RECORD_TIMES struct record_times *times = NULL;
    (void)record_times_new(&rules, &times, &(struct error){0}); /* these rules are sound */
    return (struct content){
        .digest = summary->sum ? sha256_finish(summary->sum) : stored,
        .stored_digest = stored,
        .packing = reader->packing,
        .size = summary->size,
        .lines = summary->line_ends + (tail.size > 0 && tail.data[tail.size - 1] != '\n'),
        .first_time =
            first_time(times, (struct slice){head.data, MIN(head.size, (size_t)TIME_BYTES)}),
        .last_time = last_time(times, tail, summary->size <= TIME_BYTES),
        .old_hash = hash_mix(hash_bytes(head.data, head.size), (uint32_t)summary->size)};
}

int content_reader_step(struct content_reader *reader, int64_t *budget, struct content *content)
{
    for (;;) {
        bool has_unpacked = reader->unpack && unpack_piece(reader, budget);
        if (!has_unpacked && reader->position == reader->size) {
            *content = finish(reader);
            return 1;
        }
        if (*budget < 0)
            return 0;
        int result = has_unpacked ? 0 : read_piece(reader, budget);
        if (result < 0)
            return result;
    }
}

int64_t content_reader_work_left(const struct content_reader *reader)
{
    int64_t left = MIN(reader->size - reader->position, INT64_MAX / UNPACKING_COST);
    /* What has unpacked to much so far will take long, however small it is. */
    return reader->packing ? MAX(left * UNPACKING_COST, reader->unpacked.size) : left;
}
