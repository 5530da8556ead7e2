#include "consumers/likeness.h"

#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include "util/hash.h"
#include "util/magic.h"
#include "util/text.h"

enum { GZIP_SMALLEST = 18, BLOCK_SIZE = 32 * 1024 };

struct head {
    char bytes[LIKENESS_WHOLE];
    size_t size;
    uint64_t total;
    char block[BLOCK_SIZE], beyond[BLOCK_SIZE];
};

static bool read_plain(int fd, int64_t size, struct head *head)
{
    ssize_t got = pread_all(fd, head->bytes, (size_t)MIN(size, (int64_t)LIKENESS_WHOLE), 0);
    head->size = (size_t)MAX(got, 0);
    head->total = (uint64_t)size;
    return got >= 0;
}

static bool read_gzip(int fd, int64_t size, struct head *head)
{
    unsigned char end[4];
    z_stream stream = {.next_out = (unsigned char *)head->bytes, .avail_out = LIKENESS_WHOLE};
    if (size < GZIP_SMALLEST || pread_all(fd, end, sizeof end, size - 4) != sizeof end ||
        inflateInit2(&stream, GZIP_WINDOW) != Z_OK)
        return false;
    int code = Z_OK;
    for (int64_t at = 0; code == Z_OK && stream.avail_out > 0; at += BLOCK_SIZE) {
        ssize_t got = pread_all(fd, head->block, BLOCK_SIZE, at);
        stream.next_in = (const unsigned char *)head->block;
        stream.avail_in = (unsigned)MAX(got, 0);
        code = inflate(&stream, Z_NO_FLUSH);
    }
    head->size = LIKENESS_WHOLE - stream.avail_out;
    head->total = end[0] | (uint64_t)end[1] << 8 | (uint64_t)end[2] << 16 | (uint64_t)end[3] << 24;
    (void)inflateEnd(&stream); /* fails only for a stream that was not set up */
    return code == Z_OK || code == Z_STREAM_END;
}

/* False on an error. `left` is 0 at the end of a frame. */
static bool unpack_block(ZSTD_DCtx *context, ZSTD_inBuffer *in, struct head *head, size_t *left)
{
    for (bool is_full = false; in->pos < in->size || (is_full && *left > 0);) {
        bool in_head = head->size < LIKENESS_WHOLE;
        ZSTD_outBuffer out = {in_head ? head->bytes + head->size : head->beyond,
                              in_head ? LIKENESS_WHOLE - head->size : BLOCK_SIZE, 0};
        *left = ZSTD_decompressStream(context, &out, in);
        if (ZSTD_isError(*left))
            return false;
        head->size += in_head ? out.pos : 0;
        head->total += out.pos;
        is_full = out.pos == out.size;
    }
    return true;
}

/* Written to a pipe, zstd does not say how large the content is, so all of it is unpacked. */
static bool read_zstd(int fd, int64_t size, struct head *head)
{
    ZSTD_DCtx *context = ZSTD_createDCtx();
    unsigned long long stated = ZSTD_CONTENTSIZE_UNKNOWN;
    size_t left = 1;
    bool sound = context != NULL;
    bool has_enough = false;
    for (int64_t at = 0; sound && !has_enough && at < size; at += BLOCK_SIZE) {
        ssize_t got = pread_all(fd, head->block, BLOCK_SIZE, at);
        ZSTD_inBuffer in = {head->block, (size_t)MAX(got, 0), 0};
        if (at == 0)
            stated = ZSTD_getFrameContentSize(in.src, in.size);
        sound = got > 0 && unpack_block(context, &in, head, &left);
        has_enough = head->size == LIKENESS_WHOLE && stated < ZSTD_CONTENTSIZE_ERROR;
    }
    (void)ZSTD_freeDCtx(context); /* fails only for a static one */
    head->total = has_enough ? stated : head->total;
    return sound && (has_enough || left == 0);
}

struct likeness likeness_of(const struct source_file *file)
{
    int64_t size = file->status.stat.st_size;
    AUTO_FREE struct head *head = xreallocarray(NULL, 1, sizeof *head);
    AUTO_CLOSE int fd = size > 0 ? source_file_open(file) : -1;
    head->size = head->total = 0;
    bool packed =
        fd >= 0 && (text_ends_with(file->path, ".gz")
                        ? read_gzip(fd, size, head)
                        : text_ends_with(file->path, ".zst") && read_zstd(fd, size, head));
    if (!packed && size > 0 && (fd < 0 || !read_plain(fd, size, head)))
        return (struct likeness){source_file_version(&file->status), false};
    return (struct likeness){hash_mix(hash_bytes(head->bytes, head->size), (uint32_t)head->total),
                             packed};
}
