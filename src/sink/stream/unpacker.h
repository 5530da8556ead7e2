/* Reads a file as the text that it holds: unpacked if its name ends as its packing does, and as
 * UTF-8 if it starts with the BOM of UTF-16. For one thread at a time. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

struct unpacker;

/* `fd` is borrowed. */
NEVER_NULL struct unpacker *unpacker_new(int fd, const char *name);
void unpacker_free(struct unpacker **slot);
#define AUTO_UNPACKER __attribute__((cleanup(unpacker_free)))

/* As pread, but `offset` never goes back. EILSEQ, with a cause, if the file is damaged or past the
 * limit on unpacking. */
ssize_t unpacker_read(struct unpacker *unpacker, char *bytes, size_t size, int64_t offset,
                      struct error *cause);
/* After a read: whether it gives other bytes than the file's own. */
bool unpacker_converts(const struct unpacker *unpacker);
