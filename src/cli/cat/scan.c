#include "cli/cat/scan.h"

#include "base/duration.h"
#include "base/text.h"

enum {
    LOCAL_PIECE = 64 << 10,
    SMALLEST_REQUEST = 256 << 10,
    LARGEST_REQUEST = 16 << 20,
    ALL_REQUESTS = 32 << 20,
    MARK_SIZE = 256,
    MOST_ZSTD_WINDOWS = 32,
};

struct scan {
    struct log_file *file; /* NULL if it is local */
    char *path;
    int fd;
    int64_t stored_size;
    size_t sharers;
    bool may_grow, has_failed;
    /* Its last bytes, which tell a file that was emptied and has filled again. */
    char mark[MARK_SIZE];
    size_t mark_size;

    enum packing packing;
    struct pack_table table;
    struct unpack *unpack;
    struct buffer piece; /* stored bytes, from `piece_start` */
    int64_t piece_start;
    int64_t stored_at, at; /* what `unpack` takes and gives next */
    size_t part;           /* that those are in */
    int64_t from, to, stored_to;
};

/* A failure is met again by the next read. NUL bytes may be room that its writer has yet to fill.
 */
static void take_mark(struct scan *scan)
{
    const size_t size = (size_t)MIN(scan->stored_size, MARK_SIZE);
    const ssize_t got = pread_all(scan->fd, scan->mark, size, scan->stored_size - (int64_t)size);
    scan->mark_size = got == (ssize_t)size && !memchr(scan->mark, '\0', size) ? size : 0;
}

struct scan *scan_new(struct log_file *file, size_t sharers)
{
    struct scan *scan = NEW(struct scan);
    scan->file = file->fd < 0 ? file : NULL;
    scan->path = xstrdup(file->path);
    scan->fd = file->fd;
    scan->stored_size = scan->stored_to = file->status.stat.st_size;
    scan->to = NEVER;
    scan->sharers = MAX(sharers, (size_t)1);
    scan->may_grow = file->may_grow;
    if (!scan->file)
        take_mark(scan);
    return scan;
}

void scan_free(struct scan *scan)
{
    pack_table_free(&scan->table);
    unpack_free(&scan->unpack);
    buffer_free(&scan->piece);
    free(scan->path);
    free(scan);
}

const struct pack_table *scan_table(const struct scan *scan)
{
    return scan->table.parts.count > 0 ? &scan->table : NULL;
}

int64_t scan_offset(const struct scan *scan)
{
    return MAX(scan->at, scan->from);
}

static int fail_truncated(struct scan *scan, struct error *error)
{
    scan->has_failed = true;
    return FAIL(error, -ESTALE, "%s was truncated while it was read, so records may be left out",
                scan->path);
}

static int check_mark(struct scan *scan, struct error *error)
{
    char now[MARK_SIZE];
    const size_t size = scan->mark_size;
    const ssize_t got = pread_all(scan->fd, now, size, scan->stored_size - (int64_t)size);
    if (got < 0)
        return FAIL_CODE(error, (int)got, "cannot read %s", scan->path);
    return got == (ssize_t)size && memcmp(now, scan->mark, size) == 0 ? 0
                                                                      : fail_truncated(scan, error);
}

static int read_stored(struct scan *scan, char *bytes, size_t size, int64_t offset,
                       struct error *error)
{
    if (size == 0)
        return 0;
    const ssize_t got = scan->file ? log_file_read(scan->file, bytes, size, offset, error)
                                   : pread_all(scan->fd, bytes, size, offset);
    int result = (int)MIN(got, 0);
    if (got < 0 && !scan->file)
        error_format_code(error, result, "cannot read %s", scan->path);
    else if (got >= 0 && (size_t)got < size)
        result = scan->file ? FAIL(error, -EILSEQ, "%s is cut short in the archive", scan->path)
                            : fail_truncated(scan, error);
    else if (got >= 0 && !scan->file)
        result = check_mark(scan, error);
    scan->has_failed |= result < 0;
    return result;
}

static int fetch_piece(struct scan *scan, struct error *error)
{
    const size_t request = MAX(ALL_REQUESTS / scan->sharers, (size_t)SMALLEST_REQUEST);
    const int64_t most = scan->file ? MIN((int64_t)request, LARGEST_REQUEST) : LOCAL_PIECE;
    const size_t size = (size_t)MIN(most, scan->stored_to - scan->stored_at);
    scan->piece.size = 0;
    scan->piece_start = scan->stored_at;
    int result =
        read_stored(scan, buffer_reserve(&scan->piece, size), size, scan->stored_at, error);
    scan->piece.size = result < 0 ? 0 : size;
    return result;
}

struct table_reading {
    struct scan *scan;
    struct error *error;
};

static ssize_t read_for_table(void *context, void *bytes, size_t size, int64_t offset)
{
    const struct table_reading *reading = context;
    int result = read_stored(reading->scan, bytes, size, offset, reading->error);
    return result < 0 ? result : (ssize_t)size;
}

static bool is_text(struct slice bytes)
{
    for (size_t i = 0; i < MIN(bytes.size, (size_t)MARK_SIZE); i++)
        if (is_control(bytes.data[i]) && !is_space(bytes.data[i]) && bytes.data[i] != '\033')
            return false;
    return true;
}

int scan_open(struct scan *scan, bool wants_table, struct error *error)
{
    const enum packing named = packing_of_name(scan->path);
    if (wants_table || !scan->file) {
        int result = pack_table_read(read_for_table, &(struct table_reading){scan, error},
                                     scan->stored_size, &scan->table);
        scan->packing = scan->table.packing;
        if (result == 0 || scan->has_failed)
            return result;
    }
    int result = fetch_piece(scan, error);
    if (result < 0)
        return result;
    const struct slice start = buffer_slice(&scan->piece);
    scan->packing = packing_of_start(start);
    /* Its magic is three letters, which a line may start with. */
    if (scan->packing == PACKING_BZIP2 && named != PACKING_BZIP2 && is_text(start))
        scan->packing = PACKING_NONE;
    if (scan->packing == PACKING_NONE && named != PACKING_NONE && !is_text(start)) {
        scan->has_failed = true;
        return FAIL(error, -EILSEQ, "%s is damaged, so records are left out: it is no %s file",
                    scan->path, packing_extension(named));
    }
    if (scan->packing == PACKING_NONE && !scan->file)
        buffer_free(&scan->piece);
    return 0;
}

int scan_expect(struct scan *scan, int64_t offset, struct slice before, struct error *error)
{
    if (scan->packing != PACKING_NONE || scan->file)
        return 0;
    AUTO_FREE char *found = xcalloc(before.size + 1, 1);
    int result = read_stored(scan, found, before.size, offset - (int64_t)before.size, error);
    return result < 0 || memcmp(found, before.data, before.size) == 0 ? result
                                                                      : fail_truncated(scan, error);
}

void scan_select(struct scan *scan, int64_t from, int64_t to)
{
    const struct pack_table *table = scan_table(scan);
    unpack_free(&scan->unpack);
    scan->from = from;
    scan->to = to;
    scan->at = scan->stored_at = scan->packing == PACKING_NONE ? from : 0;
    if (!table)
        return;
    const struct pack_part *parts = table->parts.items;
    size_t part = parts[MIN(scan->part, table->parts.count - 1)].offset <= from
                      ? MIN(scan->part, table->parts.count - 1)
                      : 0;
    while (part + 1 < table->parts.count && parts[part + 1].offset <= from)
        part++;
    scan->part = part;
    scan->at = parts[part].offset;
    scan->stored_at = parts[part].stored_offset;
    while (part + 1 < table->parts.count && parts[part + 1].offset < to)
        part++;
    scan->stored_to = parts[part].stored_offset + parts[part].stored_size;
}

static int check_reached(struct scan *scan, int64_t end, struct error *error)
{
    if (end >= scan->from)
        return 0;
    scan->has_failed = true;
    return FAIL(error, -ESTALE, "%s ends before byte %lld, where reading was to go on", scan->path,
                (long long)scan->from);
}

static ssize_t read_plain(struct scan *scan, char *out, size_t room, struct error *error)
{
    if (scan->at >= scan->stored_size)
        return check_reached(scan, scan->stored_size, error);
    const size_t size = (size_t)MIN((int64_t)room, scan->stored_size - scan->at);
    int result = read_stored(scan, out, size, scan->at, error);
    if (result < 0)
        return result;
    scan->at += (int64_t)size;
    return (ssize_t)size;
}

/* NULL with no table, and past the selection. */
static const struct pack_part *current_part(const struct scan *scan)
{
    return scan->part < scan->table.parts.count &&
                   scan->table.parts.items[scan->part].offset < scan->to
               ? &scan->table.parts.items[scan->part]
               : NULL;
}

static void leave_part(struct scan *scan, const struct pack_part *part)
{
    scan->at = part->offset + part->size;
    scan->stored_at = part->stored_offset + part->stored_size;
    scan->part++;
}

static int fail_damaged(struct scan *scan, const struct error *cause, struct error *error)
{
    const struct pack_part *part = current_part(scan);
    unpack_free(&scan->unpack);
    if (part)
        leave_part(scan, part);
    scan->has_failed = !part;
    return FAIL(error, -EILSEQ, "%s is damaged, so records are left out: %s", scan->path,
                cause->message);
}

/* Unpacks from the stored bytes before `end`. 0 once those are used up. */
static ssize_t unpack_before(struct scan *scan, int64_t end, char *out, size_t room,
                             struct error *error)
{
    /* With no limit on growth: nothing is stored, and a log may well repeat one line. */
    if (!scan->unpack)
        scan->unpack = unpack_new(scan->packing, INT64_MAX);
    for (;;) {
        const int64_t piece_end = MIN(scan->piece_start + (int64_t)scan->piece.size, end);
        struct slice in = {"", 0};
        struct error cause;
        if (scan->stored_at >= scan->piece_start && scan->stored_at < piece_end)
            in = (struct slice){scan->piece.data + (scan->stored_at - scan->piece_start),
                                (size_t)(piece_end - scan->stored_at)};
        const size_t offered = in.size;
        const ssize_t size = unpack_some(scan->unpack, &in, out, room, &cause);
        if (size < 0)
            return fail_damaged(scan, &cause, error);
        scan->stored_at += (int64_t)(offered - in.size);
        scan->at += size;
        if (size > 0)
            return size;
        if (scan->stored_at >= end)
            return scan->may_grow || unpack_end(scan->unpack, &cause) == 0
                       ? 0
                       : fail_damaged(scan, &cause, error);
        int result = fetch_piece(scan, error);
        if (result < 0)
            return result;
    }
}

/* So that its checksum is known to be right before its last bytes are given out. */
static int finish_part(struct scan *scan, const struct pack_part *part, struct error *error)
{
    char more = 0;
    const ssize_t size =
        unpack_before(scan, part->stored_offset + part->stored_size, &more, 1, error);
    if (size < 0)
        return (int)size;
    if (scan->at != part->offset + part->size)
        return fail_damaged(scan, &(struct error){"a part has the wrong size"}, error);
    leave_part(scan, part);
    return 0;
}

/* A plain file in an archive is entered at any byte, also past its end. */
static int64_t reached(const struct scan *scan)
{
    return scan->packing != PACKING_NONE ? scan->at : scan->stored_size;
}

static ssize_t read_packed(struct scan *scan, char *out, size_t room, struct error *error)
{
    for (;;) {
        const struct pack_part *part = current_part(scan);
        if (!part && scan_table(scan))
            return check_reached(scan, scan->table.size, error);
        const int64_t unwanted = scan->from - scan->at;
        const size_t most = unwanted > 0 && (size_t)unwanted < room ? (size_t)unwanted : room;
        const ssize_t size =
            unpack_before(scan, part ? part->stored_offset + part->stored_size : scan->stored_size,
                          out, most, error);
        if (size < 0)
            return size;
        if (size == 0 && !part)
            return check_reached(scan, reached(scan), error);
        if (part && (size == 0 || scan->at >= part->offset + part->size)) {
            int result = finish_part(scan, part, error);
            if (result < 0)
                return result;
        }
        if (size > 0 && unwanted <= 0)
            return size;
    }
}

ssize_t scan_read(struct scan *scan, char *out, size_t room, struct error *error)
{
    if (scan->has_failed)
        return 0;
    if (scan->packing == PACKING_NONE && !scan->file)
        return read_plain(scan, out, room, error);
    const ssize_t size = read_packed(scan, out, room, error);
    /* A zstd decoder holds a whole part. With many, it is better to unpack its start again. */
    if (size > 0 && scan->table.packing == PACKING_ZSTD && !scan->file &&
        scan->sharers > MOST_ZSTD_WINDOWS) {
        if (current_part(scan))
            scan_select(scan, scan->at, scan->to);
        unpack_free(&scan->unpack);
    }
    return size;
}
