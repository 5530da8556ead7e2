#include "base/records/unpacked.h"

#include "base/units.h"

enum { FIRST_PIECE = 16 * KIB, LARGEST_PIECE = MIB, SKIPPED_AT_ONCE = 64 * KIB };

struct unpacked {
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

struct unpacked *unpacked_new(pack_reader *read, void *context, int64_t stored_size)
{
    struct unpacked *file = NEW(struct unpacked);
    *file = (struct unpacked){.read = read, .context = context, .stored_size = stored_size};
    return file;
}

struct unpacked *unpacked_of_fd(int fd, int64_t stored_size)
{
    struct unpacked *file = unpacked_new(pack_read_fd, NULL, stored_size);
    file->fd = fd;
    file->context = &file->fd;
    return file;
}

void unpacked_free(struct unpacked **slot)
{
    if (*slot) {
        unpack_free(&(*slot)->unpack);
        buffer_free(&(*slot)->piece);
    }
    free(*slot);
    *slot = NULL;
}

enum packing unpacked_packing(const struct unpacked *file)
{
    return file->packing;
}

static ssize_t read_stored(struct unpacked *file, void *bytes, size_t size, int64_t offset,
                           struct error *cause)
{
    ssize_t got = file->read(file->context, bytes, size, offset);
    return got < 0 ? FAIL(cause, got, "%s", error_text((int)got)) : got;
}

/* Pieces grow, since most callers want only the start. */
static ssize_t read_piece(struct unpacked *file, struct error *cause)
{
    size_t size = (size_t)MIN(FIRST_PIECE + file->stored_offset, (int64_t)LARGEST_PIECE);
    char *room = buffer_reserve(&file->piece, size);
    ssize_t got = read_stored(file, room, size, file->stored_offset, cause);
    file->unused = (struct slice){room, got > 0 ? (size_t)got : 0};
    file->stored_offset += (int64_t)file->unused.size;
    return got;
}

/* 0 at the end. */
static ssize_t unpack_next(struct unpacked *file, char *bytes, size_t size, struct error *cause)
{
    for (;;) {
        ssize_t got = unpack_some(file->unpack, &file->unused, bytes, size, cause);
        if (got > 0)
            file->offset += got;
        if (got != 0)
            return got;
        got = read_piece(file, cause);
        if (got <= 0)
            return got < 0 ? got : unpack_end(file->unpack, cause);
    }
}

static ssize_t read_packed(struct unpacked *file, char *bytes, size_t size, int64_t offset,
                           struct error *cause)
{
    if (!file->unpack || offset < file->offset) {
        unpack_free(&file->unpack);
        file->unpack = unpack_new(file->packing, file->stored_size);
        file->unused = slice_of("");
        file->stored_offset = file->offset = 0;
    }
    AUTO_FREE char *skipped = offset > file->offset ? xcalloc(1, SKIPPED_AT_ONCE) : NULL;
    ssize_t got = 1;
    while (got > 0 && offset > file->offset)
        got = unpack_next(file, skipped,
                          (size_t)MIN(offset - file->offset, (int64_t)SKIPPED_AT_ONCE), cause);
    size_t done = 0;
    while (got > 0 && done < size &&
           (got = unpack_next(file, bytes + done, size - done, cause)) > 0)
        done += (size_t)got;
    if (got >= 0)
        return (ssize_t)done;
    unpack_free(&file->unpack);
    return got;
}

ssize_t unpacked_read(struct unpacked *file, void *bytes, size_t size, int64_t offset,
                      struct error *cause)
{
    if (!file->knows_packing) {
        char start[PACKING_MAGIC_SIZE];
        ssize_t got = read_stored(file, start, sizeof start, 0, cause);
        if (got <= 0)
            return got;
        file->packing = packing_of_start((struct slice){start, (size_t)got});
        file->knows_packing = got == sizeof start;
    }
    return file->packing != PACKING_NONE ? read_packed(file, bytes, size, offset, cause)
                                         : read_stored(file, bytes, size, offset, cause);
}
