#include "files/catalog/fingerprint.h"

#include <zlib.h>

enum { SAMPLE_SIZE = 256, SAMPLES_PER_DOUBLING = 4, TAIL_SIZE = 1024 };

static int add_range(uint32_t *sum, int64_t from, int64_t to, const struct byte_source *source)
{
    char block[16384];
    int64_t known_end = source->known_at + (int64_t)source->known.size;
    while (from < to) {
        bool known = from >= source->known_at && from < known_end;
        int64_t limit = known ? known_end : from < source->known_at ? source->known_at : to;
        int64_t end = MIN(to, limit);
        size_t size = MIN((size_t)(end - from), sizeof block);
        ssize_t got = known ? (ssize_t)size : pread_all(source->fd, block, size, from);
        if (got != (ssize_t)size)
            return got < 0 ? (int)got : -ENODATA;
        const char *bytes = known ? source->known.data + (from - source->known_at) : block;
        *sum = (uint32_t)crc32_z(*sum, (const unsigned char *)bytes, size);
        from += got;
    }
    return 0;
}

int fingerprint_extend(struct fingerprint *fingerprint, int64_t from, int64_t to,
                       const struct byte_source *source)
{
    if (to <= from)
        return 0;
    int result = add_range(&fingerprint->samples, from, MIN(to, FINGERPRINT_WHOLE), source);
    for (int64_t doubling = FINGERPRINT_WHOLE; doubling < to && doubling < INT64_MAX / 2;
         doubling *= 2) {
        for (int64_t at = doubling; result == 0 && at < doubling * 2;
             at += doubling / SAMPLES_PER_DOUBLING)
            result =
                add_range(&fingerprint->samples, MAX(from, at), MIN(to, at + SAMPLE_SIZE), source);
    }
    fingerprint->tail = 0;
    return result < 0
               ? result
               : add_range(&fingerprint->tail, MAX(to - TAIL_SIZE, FINGERPRINT_WHOLE), to, source);
}
