#include "base/unpack.h"

#include <bzlib.h>
#include <isa-l/igzip_lib.h>
#include <limits.h>
#include <lz4frame.h>
#include <lzma.h>
#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include "base/fatal.h"
#include "base/magic.h"
#include "base/text.h"
#include "base/units.h"

#define ALWAYS_UNPACKED (64 * MIB)
/* Enough for xz -9, and what zstd allows itself. */
#define MOST_MEMORY (128 * MIB)

enum { MOST_GROWTH = 250 };

struct unpack {
    enum packing packing;
    union {
        /* ISA-L is the faster by far, but misreads a header that comes in pieces. */
        struct {
            z_stream header;
            struct inflate_state *body;
            bool in_body;
        } gzip;
        ZSTD_DCtx *zstd;
        lzma_stream xz;
        bz_stream bzip2;
        LZ4F_dctx *lz4;
    };
    bool is_open, in_frame, in_padding;
    int64_t allowed;
};

/* One call of a library. Both sizes become what is left. */
struct step {
    const char *in;
    size_t in_size;
    char *out;
    size_t out_size;
    bool ends_frame;
};

static bool open_gzip(struct unpack *unpack)
{
    unpack->gzip.header = (z_stream){0};
    unpack->gzip.body = xreallocarray(NULL, 1, sizeof *unpack->gzip.body);
    return inflateInit2(&unpack->gzip.header, GZIP_WINDOW) == Z_OK;
}

static const char *step_gzip_header(struct unpack *unpack, struct step *step)
{
    const int before_block = 128;
    z_stream *stream = &unpack->gzip.header;
    stream->next_in = (const unsigned char *)step->in;
    stream->avail_in = (unsigned)step->in_size;
    stream->next_out = (unsigned char *)step->out;
    stream->avail_out = 0;
    int code = inflate(stream, Z_BLOCK);
    step->in_size = stream->avail_in;
    if (code == Z_OK && (stream->data_type & before_block)) {
        isal_inflate_init(unpack->gzip.body);
        unpack->gzip.body->crc_flag = ISAL_GZIP_NO_HDR_VER;
        unpack->gzip.in_body = true;
        code = inflateReset(stream);
    }
    return code == Z_OK || code == Z_BUF_ERROR ? NULL : stream->msg ? stream->msg : zError(code);
}

static const char *step_gzip(struct unpack *unpack, struct step *step)
{
    struct inflate_state *body = unpack->gzip.body;
    if (!unpack->gzip.in_body)
        return step_gzip_header(unpack, step);
    body->next_in = (uint8_t *)step->in;
    body->avail_in = (uint32_t)step->in_size;
    body->next_out = (uint8_t *)step->out;
    body->avail_out = (uint32_t)step->out_size;
    int code = isal_inflate(body);
    step->in_size = body->avail_in;
    step->out_size = body->avail_out;
    step->ends_frame = body->block_state == ISAL_BLOCK_FINISH;
    unpack->gzip.in_body = !step->ends_frame;
    return code == ISAL_DECOMP_OK            ? NULL
           : code == ISAL_INCORRECT_CHECKSUM ? "incorrect data check"
                                             : "its data is damaged";
}

/* Closing fails only for what was not opened, here and below. */
static void close_gzip(struct unpack *unpack)
{
    (void)inflateEnd(&unpack->gzip.header);
    free(unpack->gzip.body);
}

static bool open_zstd(struct unpack *unpack)
{
    return (unpack->zstd = ZSTD_createDCtx()) != NULL;
}

static const char *step_zstd(struct unpack *unpack, struct step *step)
{
    ZSTD_inBuffer from = {step->in, step->in_size, 0};
    ZSTD_outBuffer to = {step->out, step->out_size, 0};
    size_t code = ZSTD_decompressStream(unpack->zstd, &to, &from);
    step->in_size -= from.pos;
    step->out_size -= to.pos;
    step->ends_frame = code == 0;
    return ZSTD_isError(code) ? ZSTD_getErrorName(code) : NULL;
}

static void close_zstd(struct unpack *unpack)
{
    (void)ZSTD_freeDCtx(unpack->zstd);
}

static bool open_xz(struct unpack *unpack)
{
    unpack->xz = (lzma_stream)LZMA_STREAM_INIT;
    return lzma_stream_decoder(&unpack->xz, MOST_MEMORY, 0) == LZMA_OK;
}

static const char *step_xz(struct unpack *unpack, struct step *step)
{
    lzma_stream *stream = &unpack->xz;
    stream->next_in = (const uint8_t *)step->in;
    stream->avail_in = step->in_size;
    stream->next_out = (uint8_t *)step->out;
    stream->avail_out = step->out_size;
    lzma_ret code = lzma_code(stream, LZMA_RUN);
    step->in_size = stream->avail_in;
    step->out_size = stream->avail_out;
    step->ends_frame = code == LZMA_STREAM_END;
    return code == LZMA_OK || code == LZMA_STREAM_END || code == LZMA_BUF_ERROR ? NULL
           : code == LZMA_MEMLIMIT_ERROR ? "it needs over 128 MiB of memory"
                                         : "its data is damaged";
}

static void close_xz(struct unpack *unpack)
{
    lzma_end(&unpack->xz);
}

static bool open_bzip2(struct unpack *unpack)
{
    unpack->bzip2 = (bz_stream){0};
    return BZ2_bzDecompressInit(&unpack->bzip2, 0, 0) == BZ_OK;
}

static const char *step_bzip2(struct unpack *unpack, struct step *step)
{
    bz_stream *stream = &unpack->bzip2;
    stream->next_in = (char *)step->in;
    stream->avail_in = (unsigned)step->in_size;
    stream->next_out = step->out;
    stream->avail_out = (unsigned)step->out_size;
    int code = BZ2_bzDecompress(stream);
    step->in_size = stream->avail_in;
    step->out_size = stream->avail_out;
    step->ends_frame = code == BZ_STREAM_END;
    return code == BZ_OK || code == BZ_STREAM_END ? NULL : "its data is damaged";
}

static void close_bzip2(struct unpack *unpack)
{
    (void)BZ2_bzDecompressEnd(&unpack->bzip2);
}

static bool open_lz4(struct unpack *unpack)
{
    return !LZ4F_isError(LZ4F_createDecompressionContext(&unpack->lz4, LZ4F_VERSION));
}

static const char *step_lz4(struct unpack *unpack, struct step *step)
{
    size_t taken = step->in_size;
    size_t given = step->out_size;
    size_t code = LZ4F_decompress(unpack->lz4, step->out, &given, step->in, &taken, NULL);
    step->in_size -= taken;
    step->out_size -= given;
    step->ends_frame = code == 0;
    return LZ4F_isError(code) ? LZ4F_getErrorName(code) : NULL;
}

static void close_lz4(struct unpack *unpack)
{
    (void)LZ4F_freeDecompressionContext(unpack->lz4);
}

#define MAGIC(text)                                                                                \
    {                                                                                              \
        text, sizeof(text) - 1                                                                     \
    }

static const struct codec {
    const char *extension;
    struct slice magic;
    bool (*open)(struct unpack *unpack);
    const char *(*step)(struct unpack *unpack, struct step *step); /* what is wrong, or NULL */
    void (*close)(struct unpack *unpack);
    bool reopens; /* for each frame */
} codecs[PACKING_COUNT] = {
    [PACKING_NONE] = {.extension = ""},
    [PACKING_GZIP] = {".gz", MAGIC("\x1f\x8b"), open_gzip, step_gzip, close_gzip, false},
    [PACKING_ZSTD] = {".zst", MAGIC("\x28\xb5\x2f\xfd"), open_zstd, step_zstd, close_zstd, false},
    [PACKING_XZ] = {".xz", MAGIC("\3757zXZ\0"), open_xz, step_xz, close_xz, true},
    [PACKING_BZIP2] = {".bz2", MAGIC("BZh"), open_bzip2, step_bzip2, close_bzip2, true},
    [PACKING_LZ4] = {".lz4", MAGIC("\x04\x22\x4d\x18"), open_lz4, step_lz4, close_lz4, false},
};

enum packing packing_of_start(struct slice start)
{
    for (enum packing packing = PACKING_GZIP; packing < PACKING_COUNT; packing++) {
        const struct slice magic = codecs[packing].magic;
        if (start.size >= magic.size && memcmp(start.data, magic.data, magic.size) == 0)
            return packing;
    }
    /* A skippable frame, as pzstd begins with. */
    return start.size >= 4 && (start.data[0] & 0xf0) == 0x50 &&
                   memcmp(start.data + 1, "\x2a\x4d\x18", 3) == 0
               ? PACKING_ZSTD
               : PACKING_NONE;
}

enum packing packing_of_name(const char *name)
{
    for (enum packing packing = PACKING_GZIP; packing < PACKING_COUNT; packing++)
        if (text_ends_with(name, codecs[packing].extension))
            return packing;
    return PACKING_NONE;
}

const char *packing_extension(enum packing packing)
{
    return codecs[packing].extension;
}

struct unpack *unpack_new(enum packing packing, int64_t size)
{
    struct unpack *unpack = NEW(struct unpack);
    unpack->packing = packing;
    unpack->allowed = MAX(ALWAYS_UNPACKED, MOST_GROWTH * MIN(size, INT64_MAX / MOST_GROWTH));
    return unpack;
}

static void close_codec(struct unpack *unpack)
{
    if (unpack->is_open)
        codecs[unpack->packing].close(unpack);
    unpack->is_open = false;
}

void unpack_free(struct unpack **slot)
{
    if (*slot)
        close_codec(*slot);
    free(*slot);
    *slot = NULL;
}

/* Between frames. False if anything follows the padding, which only xz allows. */
static bool skip_padding(struct unpack *unpack, struct slice *in)
{
    for (; in->size > 0 && in->data[0] == '\0'; *in = slice_from(*in, 1))
        unpack->in_padding = unpack->packing != PACKING_XZ;
    return in->size == 0 || !unpack->in_padding;
}

ssize_t unpack_step(struct unpack *unpack, struct slice *in, char *out, size_t room,
                    struct error *cause)
{
    const struct codec *codec = &codecs[unpack->packing];
    const size_t offered = MIN(in->size, (size_t)INT_MAX);
    if (!unpack->is_open && !codec->open(unpack))
        log_fatal("out of memory");
    unpack->is_open = true;
    struct step step = {in->data, offered, NULL, room, false};
    step.out = out;
    const char *problem = codec->step(unpack, &step);
    if (problem)
        return FAIL(cause, -EILSEQ, "it cannot be unpacked: %s", problem);
    *in = slice_from(*in, offered - step.in_size);
    unpack->in_frame = !step.ends_frame;
    if (step.ends_frame && codec->reopens)
        close_codec(unpack);
    unpack->allowed -= (int64_t)(room - step.out_size);
    if (unpack->allowed < 0)
        return FAIL(cause, -EILSEQ,
                    "it unpacks to over 64 MiB and %d times its size; unpack it on its way in, as "
                    "with zcat",
                    MOST_GROWTH);
    return (ssize_t)(room - step.out_size);
}

ssize_t unpack_some(struct unpack *unpack, struct slice *in, char *out, size_t room,
                    struct error *cause)
{
    if (unpack->packing == PACKING_NONE) {
        size_t size = MIN(room, in->size);
        if (size > 0)
            memcpy(out, in->data, size);
        *in = slice_from(*in, size);
        return (ssize_t)size;
    }
    for (;;) {
        if (!unpack->in_frame && !skip_padding(unpack, in))
            return FAIL(cause, -EILSEQ, "it cannot be unpacked: other bytes follow its end");
        if (!unpack->in_frame && in->size == 0)
            return 0;
        ssize_t size = unpack_step(unpack, in, out, MIN(room, (size_t)INT_MAX), cause);
        if (size != 0 || in->size == 0)
            return size;
    }
}

int unpack_end(const struct unpack *unpack, struct error *cause)
{
    return unpack->in_frame ? FAIL(cause, -EILSEQ, "it cannot be unpacked: it is cut short") : 0;
}
