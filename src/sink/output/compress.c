#include "sink/output/compress.h"

#include <sched.h>
#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include "base/magic.h"
#include "base/os/files.h"

enum { BLOCK_SIZE = 32 * 1024 };

struct stream {
    int to;
    char *out;
    z_stream gzip;
    ZSTD_CCtx *zstd;
};

/* Each takes one block; an empty one ends the stream. */
typedef int block_writer(struct stream *stream, struct slice block);

static int write_plain(struct stream *stream, struct slice block)
{
    return write_all(stream->to, block.data, block.size);
}

static int write_gzip(struct stream *stream, struct slice block)
{
    z_stream *gzip = &stream->gzip;
    int result = 0;
    gzip->next_in = (const Bytef *)block.data;
    gzip->avail_in = (uInt)block.size;
    do {
        gzip->next_out = (Bytef *)stream->out;
        gzip->avail_out = BLOCK_SIZE;
        if (deflate(gzip, block.size > 0 ? Z_NO_FLUSH : Z_FINISH) == Z_STREAM_ERROR)
            return -EIO;
        result = write_all(stream->to, stream->out, BLOCK_SIZE - gzip->avail_out);
    } while (result == 0 && gzip->avail_out == 0);
    return result;
}

static int write_zstd(struct stream *stream, struct slice block)
{
    ZSTD_inBuffer in = {block.data, block.size, 0};
    for (;;) {
        ZSTD_outBuffer out = {stream->out, BLOCK_SIZE, 0};
        size_t left = ZSTD_compressStream2(stream->zstd, &out, &in,
                                           block.size > 0 ? ZSTD_e_continue : ZSTD_e_end);
        int result = ZSTD_isError(left) ? -EIO : write_all(stream->to, stream->out, out.pos);
        if (result < 0 || (block.size > 0 ? in.pos == in.size : left == 0))
            return result;
    }
}

static int copy_blocks(int from, struct stream *stream, block_writer *write_block)
{
    AUTO_FREE char *block = xcalloc(BLOCK_SIZE, 1);
    for (int64_t offset = 0;;) {
        ssize_t size = pread_all(from, block, BLOCK_SIZE, offset);
        int result =
            size < 0 ? (int)size : write_block(stream, (struct slice){block, (size_t)size});
        if (result < 0 || size == 0)
            return result;
        offset += size;
        sched_yield(); /* a request should not have to wait out a time slice of this */
    }
}

int compress_file(int from, int to, enum compression compression)
{

    const int memory_level = 8;
    AUTO_FREE char *out = xcalloc(BLOCK_SIZE, 1);
    struct stream stream = {.to = to, .out = out};
    int result = -ENOMEM;
    if (compression == COMPRESSION_GZIP) {
        if (deflateInit2(&stream.gzip, Z_DEFAULT_COMPRESSION, Z_DEFLATED, GZIP_WINDOW, memory_level,
                         Z_DEFAULT_STRATEGY) == Z_OK)
            result = copy_blocks(from, &stream, write_gzip);
        (void)deflateEnd(&stream.gzip); /* complains only of a stream that was given up */
    } else if (compression == COMPRESSION_ZSTD) {
        stream.zstd = ZSTD_createCCtx();
        if (stream.zstd &&
            !ZSTD_isError(ZSTD_CCtx_setParameter(stream.zstd, ZSTD_c_checksumFlag, 1)))
            result = copy_blocks(from, &stream, write_zstd);
        ZSTD_freeCCtx(stream.zstd);
    } else {
        result = copy_blocks(from, &stream, write_plain);
    }
    return result;
}
