#include "base/records/content.h"

#include "base/units.h"

enum { FIRST_PIECE = 16 * KIB, LARGEST_PIECE = MIB, SKIPPED_AT_ONCE = 64 * KIB };

struct content {
    pack_reader *read;
    void *context;
    int fd;
    int64_t stored_size;
    bool knows_packing;
    enum packing packing;

    struct unpack *unpack;
    struct buffer piece;
    struct slice unused; /* of `piece` */
    int64_t stored_offset, offset;
};

struct content *content_new(pack_reader *read, void *context, int64_t stored_size)
{
    struct content *content = NEW(struct content);
    *content = (struct content){.read = read, .context = context, .stored_size = stored_size};
    return content;
}

struct content *content_of_fd(int fd, int64_t stored_size)
{
    struct content *content = content_new(pack_read_fd, NULL, stored_size);
    content->fd = fd;
    content->context = &content->fd;
    return content;
}

void content_free(struct content **slot)
{
    if (*slot) {
        unpack_free(&(*slot)->unpack);
        buffer_free(&(*slot)->piece);
    }
    free(*slot);
    *slot = NULL;
}

bool content_is_packed(const struct content *content)
{
    return content->packing != PACKING_NONE;
}

static ssize_t read_stored(struct content *content, void *bytes, size_t size, int64_t offset,
                           struct error *cause)
{
    ssize_t got = content->read(content->context, bytes, size, offset);
    return got < 0 ? FAIL(cause, got, "%s", error_text((int)got)) : got;
}

/* Pieces grow, since most callers want only the start. */
static ssize_t read_piece(struct content *content, struct error *cause)
{
    size_t size = (size_t)MIN(FIRST_PIECE + content->stored_offset, (int64_t)LARGEST_PIECE);
    char *room = buffer_reserve(&content->piece, size);
    ssize_t got = read_stored(content, room, size, content->stored_offset, cause);
    content->unused = (struct slice){room, got > 0 ? (size_t)got : 0};
    content->stored_offset += (int64_t)content->unused.size;
    return got;
}

/* 0 at the end. */
static ssize_t unpack_next(struct content *content, char *bytes, size_t size, struct error *cause)
{
    for (;;) {
        ssize_t got = unpack_some(content->unpack, &content->unused, bytes, size, cause);
        if (got > 0)
            content->offset += got;
        if (got != 0)
            return got;
        got = read_piece(content, cause);
        if (got <= 0)
            return got < 0 ? got : unpack_end(content->unpack, cause);
    }
}

static ssize_t read_packed(struct content *content, char *bytes, size_t size, int64_t offset,
                           struct error *cause)
{
    if (!content->unpack || offset < content->offset) {
        unpack_free(&content->unpack);
        content->unpack = unpack_new(content->packing, content->stored_size);
        content->unused = slice_of("");
        content->stored_offset = content->offset = 0;
    }
    AUTO_FREE char *skipped = offset > content->offset ? xcalloc(1, SKIPPED_AT_ONCE) : NULL;
    ssize_t got = 1;
    while (got > 0 && offset > content->offset)
        got = unpack_next(content, skipped,
                          (size_t)MIN(offset - content->offset, (int64_t)SKIPPED_AT_ONCE), cause);
    size_t done = 0;
    while (got > 0 && done < size &&
           (got = unpack_next(content, bytes + done, size - done, cause)) > 0)
        done += (size_t)got;
    if (got >= 0)
        return (ssize_t)done;
    unpack_free(&content->unpack);
    return got;
}

ssize_t content_read(struct content *content, void *bytes, size_t size, int64_t offset,
                     struct error *cause)
{
    if (!content->knows_packing) {
        char start[PACKING_MAGIC_SIZE];
        ssize_t got = read_stored(content, start, sizeof start, 0, cause);
        if (got <= 0)
            return got;
        content->packing = packing_of_start((struct slice){start, (size_t)got});
        content->knows_packing = got == sizeof start;
    }
    return content_is_packed(content) ? read_packed(content, bytes, size, offset, cause)
                                      : read_stored(content, bytes, size, offset, cause);
}
