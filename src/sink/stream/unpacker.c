#include "sink/stream/unpacker.h"

#include <iconv.h>

#include "base/assert.h"
#include "base/os/files.h"
#include "base/text.h"
#include "base/unpack.h"

enum { PIECE = 65536 };

struct unpacker {
    int fd;
    int64_t file_at;
    enum packing packing;
    struct unpack *unpack;
    bool has_begun, decodes;
    iconv_t decoder;
    struct slice packed; /* what is left of `piece` */
    char piece[PIECE];
    struct buffer encoded, text; /* the first is not decoded yet */
    int64_t text_at;
};

struct unpacker *unpacker_new(int fd, const char *name)
{
    struct unpacker *unpacker = NEW(struct unpacker);
    struct stat status;
    /* A failure shows with the first read. */
    ssize_t size = pread_all(fd, unpacker->piece, PACKING_MAGIC_SIZE, 0);
    enum packing packing = packing_of_start((struct slice){unpacker->piece, (size_t)MAX(size, 0)});
    unpacker->fd = fd;
    unpacker->packed = slice_of("");
    unpacker->packing = packing == packing_of_name(name) ? packing : PACKING_NONE;
    unpacker->unpack = unpack_new(unpacker->packing, fstat(fd, &status) == 0 ? status.st_size : 0);
    return unpacker;
}

void unpacker_free(struct unpacker **slot)
{
    struct unpacker *unpacker = *slot;
    if (unpacker->decodes) /* fails only for what was not set up */
        (void)iconv_close(unpacker->decoder);
    unpack_free(&unpacker->unpack);
    buffer_free(&unpacker->encoded);
    buffer_free(&unpacker->text);
    free(unpacker);
}

/* Adds to `encoded`. 0 at the end, and else 1. */
static int read_more(struct unpacker *unpacker, struct error *cause)
{
    struct buffer *out = &unpacker->encoded;
    ssize_t size =
        unpack_some(unpacker->unpack, &unpacker->packed, buffer_reserve(out, PIECE), PIECE, cause);
    out->size += (size_t)MAX(size, 0);
    if (size != 0)
        return size < 0 ? (int)size : 1;
    ssize_t got = pread_all(unpacker->fd, unpacker->piece, PIECE, unpacker->file_at);
    if (got <= 0)
        return got < 0 ? FAIL_CODE(cause, (int)got, "it cannot be read")
                       : unpack_end(unpacker->unpack, cause);
    unpacker->packed = (struct slice){unpacker->piece, (size_t)got};
    unpacker->file_at += got;
    return 1;
}

static int decode(struct unpacker *unpacker, bool is_end, struct error *cause)
{
    struct buffer *text = &unpacker->text;
    char *from = buffer_text(&unpacker->encoded);
    size_t left = unpacker->encoded.size;
    size_t room = 2 * left;
    char *to = buffer_reserve(text, room);
    bool failed = iconv(unpacker->decoder, &from, &left, &to, &room) == (size_t)-1 &&
                  (errno != EINVAL || is_end);
    text->size = (size_t)(to - text->data);
    buffer_drop_front(&unpacker->encoded, unpacker->encoded.size - left);
    return failed ? FAIL(cause, -EILSEQ, "it starts as UTF-16, and does not go on so") : 0;
}

/* Adds to `text`. 0 at the end, and else 1. */
static int advance(struct unpacker *unpacker, struct error *cause)
{
    struct buffer *encoded = &unpacker->encoded;
    int more = read_more(unpacker, cause);
    if (more < 0 || (more && !unpacker->has_begun && encoded->size < 2))
        return more;
    if (!unpacker->has_begun && starts_as_utf16(buffer_slice(encoded))) {
        unpacker->decoder = iconv_open("UTF-8", "UTF-16");
        unpacker->decodes = (intptr_t)unpacker->decoder != -1;
        if (!unpacker->decodes)
            return FAIL(cause, -EILSEQ, "it is UTF-16, which this system's iconv lacks");
    }
    unpacker->has_begun = true;
    if (unpacker->decodes)
        return decode(unpacker, !more, cause) < 0 ? -EILSEQ : more;
    buffer_add(&unpacker->text, encoded->data, encoded->size);
    encoded->size = 0;
    return more;
}

bool unpacker_converts(const struct unpacker *unpacker)
{
    return unpacker->packing != PACKING_NONE || unpacker->decodes;
}

ssize_t unpacker_read(struct unpacker *unpacker, char *bytes, size_t size, int64_t offset,
                      struct error *cause)
{
    struct buffer *text = &unpacker->text;
    ASSERT(offset >= unpacker->text_at);
    for (int more = 1;;) {
        if (unpacker->has_begun && !unpacker_converts(unpacker)) {
            ssize_t got = pread_all(unpacker->fd, bytes, size, offset);
            return got < 0 ? FAIL_CODE(cause, (int)got, "it cannot be read") : got;
        }
        size_t passed = (size_t)MIN(offset - unpacker->text_at, (int64_t)text->size);
        buffer_drop_front(text, passed);
        unpacker->text_at += (int64_t)passed;
        if (text->size >= size || !more)
            break;
        if ((more = advance(unpacker, cause)) < 0)
            return more;
    }
    memcpy(bytes, buffer_text(text), MIN(size, text->size));
    return (ssize_t)MIN(size, text->size);
}
