/* A hash that a file shares with its gzip or zstd copy: of its first 64 KiB, and of its size modulo
 * 2^32, which is what gzip keeps. Part of the state's format. */
#pragma once

#include "catalog/source_file.h"

enum { LIKENESS_WHOLE = 64 * 1024 }; /* up to here, every byte is covered */

struct likeness {
    uint64_t hash;
    bool packed; /* it is that of the unpacked bytes */
};

/* A file that cannot be unpacked counts as plain, and one that cannot be read is like no other. */
struct likeness likeness_of(const struct source_file *file);
