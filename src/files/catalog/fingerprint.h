/* Checksums that tell whether the bytes before an offset are still those that were read.
 * They cover the first 64 KiB, 256 bytes at four places in each doubling after that, and the last
 * KiB. The places are part of the state's format. */
#pragma once

#include "state/catalog_rows.h"

/* Up to here, every byte is covered. */
enum { FINGERPRINT_WHOLE = 64 * 1024 };

/* Bytes of a file. Those in `known`, which starts at `known_at`, need no reading. */
struct byte_source {
    int fd;
    struct slice known;
    int64_t known_at;
};

/* Turns the fingerprint of the first `from` bytes into that of the first `to`. ENODATA if the file
 * is shorter. */
int fingerprint_extend(struct fingerprint *fingerprint, int64_t from, int64_t to,
                       const struct byte_source *source);
