#include "cli/cat/content.h"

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

struct content {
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
static void take_mark(struct content *content)
{
    const size_t size = (size_t)MIN(content->stored_size, MARK_SIZE);
    const ssize_t got =
        pread_all(content->fd, content->mark, size, content->stored_size - (int64_t)size);
    content->mark_size = got == (ssize_t)size && !memchr(content->mark, '\0', size) ? size : 0;
}

struct content *content_new(struct log_file *file, size_t sharers)
{
    struct content *content = NEW(struct content);
    content->file = file->fd < 0 ? file : NULL;
    content->path = xstrdup(file->path);
    content->fd = file->fd;
    content->stored_size = content->stored_to = file->status.stat.st_size;
    content->to = NEVER;
    content->sharers = MAX(sharers, (size_t)1);
    content->may_grow = file->may_grow;
    if (!content->file)
        take_mark(content);
    return content;
}

void content_free(struct content *content)
{
    pack_table_free(&content->table);
    unpack_free(&content->unpack);
    buffer_free(&content->piece);
    free(content->path);
    free(content);
}

const struct pack_table *content_table(const struct content *content)
{
    return content->table.parts.count > 0 ? &content->table : NULL;
}

int64_t content_offset(const struct content *content)
{
    return MAX(content->at, content->from);
}

static int fail_truncated(struct content *content, struct error *error)
{
    content->has_failed = true;
    return FAIL(error, -ESTALE, "%s was truncated while it was read, so records may be left out",
                content->path);
}

static int check_mark(struct content *content, struct error *error)
{
    char now[MARK_SIZE];
    const size_t size = content->mark_size;
    const ssize_t got = pread_all(content->fd, now, size, content->stored_size - (int64_t)size);
    if (got < 0)
        return FAIL_CODE(error, (int)got, "cannot read %s", content->path);
    return got == (ssize_t)size && memcmp(now, content->mark, size) == 0
               ? 0
               : fail_truncated(content, error);
}

static int read_stored(struct content *content, char *bytes, size_t size, int64_t offset,
                       struct error *error)
{
    if (size == 0)
        return 0;
    const ssize_t got = content->file ? log_file_read(content->file, bytes, size, offset, error)
                                      : pread_all(content->fd, bytes, size, offset);
    int result = (int)MIN(got, 0);
    if (got < 0 && !content->file)
        error_format_code(error, result, "cannot read %s", content->path);
    else if (got >= 0 && (size_t)got < size)
        result = content->file
                     ? FAIL(error, -EILSEQ, "%s is cut short in the archive", content->path)
                     : fail_truncated(content, error);
    else if (got >= 0 && !content->file)
        result = check_mark(content, error);
    content->has_failed |= result < 0;
    return result;
}

static int fetch_piece(struct content *content, struct error *error)
{
    const size_t request = MAX(ALL_REQUESTS / content->sharers, (size_t)SMALLEST_REQUEST);
    const int64_t most = content->file ? MIN((int64_t)request, LARGEST_REQUEST) : LOCAL_PIECE;
    const size_t size = (size_t)MIN(most, content->stored_to - content->stored_at);
    content->piece.size = 0;
    content->piece_start = content->stored_at;
    int result = read_stored(content, buffer_reserve(&content->piece, size), size,
                             content->stored_at, error);
    content->piece.size = result < 0 ? 0 : size;
    return result;
}

struct table_reading {
    struct content *content;
    struct error *error;
};

static ssize_t read_for_table(void *context, void *bytes, size_t size, int64_t offset)
{
    const struct table_reading *reading = context;
    int result = read_stored(reading->content, bytes, size, offset, reading->error);
    return result < 0 ? result : (ssize_t)size;
}

static bool is_text(struct slice bytes)
{
    for (size_t i = 0; i < MIN(bytes.size, (size_t)MARK_SIZE); i++)
        if (is_control(bytes.data[i]) && !is_space(bytes.data[i]) && bytes.data[i] != '\033')
            return false;
    return true;
}

int content_open(struct content *content, bool wants_table, struct error *error)
{
    const enum packing named = packing_of_name(content->path);
    if (wants_table || !content->file) {
        int result = pack_table_read(read_for_table, &(struct table_reading){content, error},
                                     content->stored_size, &content->table);
        content->packing = content->table.packing;
        if (result == 0 || content->has_failed)
            return result;
    }
    int result = fetch_piece(content, error);
    if (result < 0)
        return result;
    const struct slice start = buffer_slice(&content->piece);
    content->packing = packing_of_start(start);
    /* Its magic is three letters, which a line may start with. */
    if (content->packing == PACKING_BZIP2 && named != PACKING_BZIP2 && is_text(start))
        content->packing = PACKING_NONE;
    if (content->packing == PACKING_NONE && named != PACKING_NONE && !is_text(start)) {
        content->has_failed = true;
        return FAIL(error, -EILSEQ, "%s is damaged, so records are left out: it is no %s file",
                    content->path, packing_extension(named));
    }
    if (content->packing == PACKING_NONE && !content->file)
        buffer_free(&content->piece);
    return 0;
}

void content_select(struct content *content, int64_t from, int64_t to)
{
    const struct pack_table *table = content_table(content);
    unpack_free(&content->unpack);
    content->from = from;
    content->to = to;
    content->at = content->stored_at = content->packing == PACKING_NONE ? from : 0;
    if (!table)
        return;
    const struct pack_part *parts = table->parts.items;
    size_t part = parts[MIN(content->part, table->parts.count - 1)].offset <= from
                      ? MIN(content->part, table->parts.count - 1)
                      : 0;
    while (part + 1 < table->parts.count && parts[part + 1].offset <= from)
        part++;
    content->part = part;
    content->at = parts[part].offset;
    content->stored_at = parts[part].stored_offset;
    while (part + 1 < table->parts.count && parts[part + 1].offset < to)
        part++;
    content->stored_to = parts[part].stored_offset + parts[part].stored_size;
}

static int check_reached(struct content *content, int64_t end, struct error *error)
{
    if (end >= content->from)
        return 0;
    content->has_failed = true;
    return FAIL(error, -ESTALE, "%s ends before byte %lld, where reading was to go on",
                content->path, (long long)content->from);
}

static ssize_t read_plain(struct content *content, char *out, size_t room, struct error *error)
{
    if (content->at >= content->stored_size)
        return check_reached(content, content->stored_size, error);
    const size_t size = (size_t)MIN((int64_t)room, content->stored_size - content->at);
    int result = read_stored(content, out, size, content->at, error);
    if (result < 0)
        return result;
    content->at += (int64_t)size;
    return (ssize_t)size;
}

/* NULL with no table, and past the selection. */
static const struct pack_part *current_part(const struct content *content)
{
    return content->part < content->table.parts.count &&
                   content->table.parts.items[content->part].offset < content->to
               ? &content->table.parts.items[content->part]
               : NULL;
}

static void leave_part(struct content *content, const struct pack_part *part)
{
    content->at = part->offset + part->size;
    content->stored_at = part->stored_offset + part->stored_size;
    content->part++;
}

static int fail_damaged(struct content *content, const struct error *cause, struct error *error)
{
    const struct pack_part *part = current_part(content);
    unpack_free(&content->unpack);
    if (part)
        leave_part(content, part);
    content->has_failed = !part;
    return FAIL(error, -EILSEQ, "%s is damaged, so records are left out: %s", content->path,
                cause->message);
}

/* Unpacks from the stored bytes before `end`. 0 once those are used up. */
static ssize_t unpack_before(struct content *content, int64_t end, char *out, size_t room,
                             struct error *error)
{
    /* With no limit on growth: nothing is stored, and a log may well repeat one line. */
    if (!content->unpack)
        content->unpack = unpack_new(content->packing, INT64_MAX);
    for (;;) {
        const int64_t piece_end = MIN(content->piece_start + (int64_t)content->piece.size, end);
        struct slice in = {"", 0};
        struct error cause;
        if (content->stored_at >= content->piece_start && content->stored_at < piece_end)
            in = (struct slice){content->piece.data + (content->stored_at - content->piece_start),
                                (size_t)(piece_end - content->stored_at)};
        const size_t offered = in.size;
        const ssize_t size = unpack_some(content->unpack, &in, out, room, &cause);
        if (size < 0)
            return fail_damaged(content, &cause, error);
        content->stored_at += (int64_t)(offered - in.size);
        content->at += size;
        if (size > 0)
            return size;
        if (content->stored_at >= end)
            return content->may_grow || unpack_end(content->unpack, &cause) == 0
                       ? 0
                       : fail_damaged(content, &cause, error);
        int result = fetch_piece(content, error);
        if (result < 0)
            return result;
    }
}

/* So that its checksum is known to be right before its last bytes are given out. */
static int finish_part(struct content *content, const struct pack_part *part, struct error *error)
{
    char more = 0;
    const ssize_t size =
        unpack_before(content, part->stored_offset + part->stored_size, &more, 1, error);
    if (size < 0)
        return (int)size;
    if (content->at != part->offset + part->size)
        return fail_damaged(content, &(struct error){"a part has the wrong size"}, error);
    leave_part(content, part);
    return 0;
}

static ssize_t read_packed(struct content *content, char *out, size_t room, struct error *error)
{
    for (;;) {
        const struct pack_part *part = current_part(content);
        if (!part && content_table(content))
            return check_reached(content, content->table.size, error);
        const int64_t unwanted = content->from - content->at;
        const ssize_t size = unpack_before(
            content, part ? part->stored_offset + part->stored_size : content->stored_size, out,
            unwanted > 0 ? MIN(room, (size_t)unwanted) : room, error);
        if (size < 0)
            return size;
        if (size == 0 && !part)
            return check_reached(content, content->packing ? content->at : content->stored_size,
                                 error);
        if (part && (size == 0 || content->at >= part->offset + part->size)) {
            int result = finish_part(content, part, error);
            if (result < 0)
                return result;
        }
        if (size > 0 && unwanted <= 0)
            return size;
    }
}

ssize_t content_read(struct content *content, char *out, size_t room, struct error *error)
{
    if (content->has_failed)
        return 0;
    if (content->packing == PACKING_NONE && !content->file)
        return read_plain(content, out, room, error);
    const ssize_t size = read_packed(content, out, room, error);
    /* A zstd decoder holds a whole part. With many, it is better to unpack its start again. */
    if (size > 0 && content->table.packing == PACKING_ZSTD && !content->file &&
        content->sharers > MOST_ZSTD_WINDOWS) {
        if (current_part(content))
            content_select(content, content->at, content->to);
        unpack_free(&content->unpack);
    }
    return size;
}

int content_grow(struct content *content, bool may_grow, int64_t *modified, struct error *error)
{
    struct stat status;
    content->may_grow = may_grow;
    if (content->file || content->has_failed || content_table(content))
        return 0;
    if (fstat(content->fd, &status) < 0)
        return FAIL_CODE(error, last_error(), "cannot read %s", content->path);
    *modified = status.st_mtim.tv_sec * SECOND;
    if (status.st_size < content->stored_size)
        return fail_truncated(content, error);
    /* The old mark is checked last, so that the new one is known to be of the same content. */
    struct content grown = *content;
    grown.stored_size = grown.stored_to = status.st_size;
    take_mark(&grown);
    int result = check_mark(content, error);
    if (result == 0)
        *content = grown;
    return result;
}
