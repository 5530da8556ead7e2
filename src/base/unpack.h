/* Unpacks gzip, zstd, xz, bzip2 and lz4 from pieces of any size, as their own programs do: frames
 * may follow each other, and NUL bytes may follow the last. Checksums are verified. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/buffer.h"
#include "base/error.h"

/* Part of the state's format. */
enum packing {
    PACKING_NONE,
    PACKING_GZIP,
    PACKING_ZSTD,
    PACKING_XZ,
    PACKING_BZIP2,
    PACKING_LZ4,
    PACKING_COUNT
};

enum { PACKING_MAGIC_SIZE = 6 };

/* By the first PACKING_MAGIC_SIZE bytes of a file, or all of a shorter one. */
enum packing packing_of_start(struct slice start);
enum packing packing_of_name(const char *name);
/* Such as ".gz"; empty for none. */
const char *packing_extension(enum packing packing);

struct unpack;

/* For a file of `size` bytes, which sets the limit: 64 MiB, or 250 times that if it is more.
 * PACKING_NONE passes bytes as they are. */
NEVER_NULL struct unpack *unpack_new(enum packing packing, int64_t size);
void unpack_free(struct unpack **slot);
#define AUTO_UNPACK __attribute__((cleanup(unpack_free)))

/* Takes bytes off `in` and returns how many it has put in `out`: 0 only once `in` is used up and
 * nothing is held back. EILSEQ, with a cause, for damage and past the limit. */
ssize_t unpack_some(struct unpack *unpack, struct slice *in, char *out, size_t room,
                    struct error *cause);
/* The same for a real packing, but it stops where a frame ends, which unpack_end then tells. */
ssize_t unpack_step(struct unpack *unpack, struct slice *in, char *out, size_t room,
                    struct error *cause);
/* After the last piece. EILSEQ if the file is cut short. */
int unpack_end(const struct unpack *unpack, struct error *cause);
