#include "sink/stream/unpacker.h"

#include <iconv.h>
#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include "os/files.h"
#include "util/assert.h"
#include "util/fatal.h"
#include "util/magic.h"
#include "util/text.h"
#include "util/units.h"

#define ALWAYS_UNPACKED (64 * MIB)

enum { PIECE = 65536, MOST_GROWTH = 250 };

struct unpacker {
    int fd;
    int64_t file_size, file_at;
    enum { PLAIN, GZIP, ZSTD } packing;
    z_stream gzip;
    ZSTD_DCtx *zstd;
    bool in_frame;
    int64_t unpacked;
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
    char magic[5] = "";
    struct stat status;
    unpacker->fd = fd;
    /* A failure shows with the first read. */
    unpacker->file_size =
        fstat(fd, &status) == 0 && pread_all(fd, magic, 4, 0) >= 0 ? status.st_size : 0;
    if (text_ends_with(name, ".gz") && text_starts_with(magic, GZIP_MAGIC))
        unpacker->packing = GZIP;
    if (text_ends_with(name, ".zst") && text_starts_with(magic, ZSTD_MAGIC))
        unpacker->packing = ZSTD;
    if ((unpacker->packing == GZIP && inflateInit2(&unpacker->gzip, GZIP_WINDOW) != Z_OK) ||
        (unpacker->packing == ZSTD && !(unpacker->zstd = ZSTD_createDCtx())))
        log_fatal("out of memory");
    return unpacker;
}

void unpacker_free(struct unpacker **slot)
{
    struct unpacker *unpacker = *slot;
    /* These three fail only for what was not set up. */
    if (unpacker->packing == GZIP)
        (void)inflateEnd(&unpacker->gzip);
    if (unpacker->decodes)
        (void)iconv_close(unpacker->decoder);
    (void)ZSTD_freeDCtx(unpacker->zstd);
    buffer_free(&unpacker->encoded);
    buffer_free(&unpacker->text);
    free(unpacker);
}

/* Each takes what it can of `packed`, and returns what is wrong, or NULL. */
static const char *inflate_some(struct unpacker *unpacker, struct buffer *out)
{
    z_stream *stream = &unpacker->gzip;
    stream->next_in = (const unsigned char *)unpacker->packed.data;
    stream->avail_in = (unsigned)unpacker->packed.size;
    stream->next_out = (unsigned char *)buffer_reserve(out, PIECE);
    stream->avail_out = PIECE;
    int code = inflate(stream, Z_NO_FLUSH);
    out->size += PIECE - stream->avail_out;
    unpacker->packed = slice_from(unpacker->packed, unpacker->packed.size - stream->avail_in);
    unpacker->in_frame = code != Z_STREAM_END;
    if (code == Z_STREAM_END) /* another member may follow */
        code = inflateReset(stream);
    return code == Z_OK || code == Z_BUF_ERROR ? NULL : stream->msg ? stream->msg : zError(code);
}

static const char *decompress_some(struct unpacker *unpacker, struct buffer *out)
{
    ZSTD_inBuffer from = {unpacker->packed.data, unpacker->packed.size, 0};
    ZSTD_outBuffer to = {buffer_reserve(out, PIECE), PIECE, 0};
    size_t code = ZSTD_decompressStream(unpacker->zstd, &to, &from);
    out->size += to.pos;
    unpacker->packed = slice_from(unpacker->packed, from.pos);
    unpacker->in_frame = code != 0;
    return ZSTD_isError(code) ? ZSTD_getErrorName(code) : NULL;
}

/* Adds to `encoded`. 0 at the end, and else 1. */
static int unpack_some(struct unpacker *unpacker, struct error *cause)
{
    struct buffer *out = &unpacker->encoded;
    const size_t before = out->size;
    if (unpacker->packed.size == 0) {
        ssize_t got = pread_all(unpacker->fd, unpacker->piece, PIECE, unpacker->file_at);
        if (got < 0 || (got == 0 && !unpacker->in_frame))
            return got < 0 ? FAIL_CODE(cause, (int)got, "it cannot be read") : 0;
        unpacker->packed = (struct slice){unpacker->piece, (size_t)got};
        unpacker->file_at += got;
    }
    if (unpacker->packing == PLAIN) {
        buffer_add(out, unpacker->packed.data, unpacker->packed.size);
        unpacker->packed.size = 0;
        return 1;
    }
    bool is_drained = unpacker->packed.size == 0;
    const char *problem =
        (unpacker->packing == GZIP ? inflate_some : decompress_some)(unpacker, out);
    if (problem || (is_drained && unpacker->in_frame && out->size == before))
        return FAIL(cause, -EILSEQ, "it cannot be unpacked: %s",
                    problem ? problem : "it is cut short");
    unpacker->unpacked += (int64_t)(out->size - before);
    if (unpacker->unpacked > MAX(ALWAYS_UNPACKED, MOST_GROWTH * unpacker->file_size))
        return FAIL(cause, -EILSEQ,
                    "it unpacks to over 64 MiB and %d times its size; unpack it on its way in, as "
                    "with zcat",
                    MOST_GROWTH);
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
    int more = unpack_some(unpacker, cause);
    if (more < 0 || (more && !unpacker->has_begun && encoded->size < 2))
        return more;
    if (!unpacker->has_begun && (text_starts_with(buffer_text(encoded), UTF16_LITTLE_BOM) ||
                                 text_starts_with(encoded->data, UTF16_BIG_BOM))) {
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
    return unpacker->packing != PLAIN || unpacker->decodes;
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
