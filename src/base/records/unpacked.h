/* The unpacked bytes of a file, by their offset. For one thread at a time. */
#pragma once

#include "base/records/pack.h"

struct unpacked;

/* Borrows `context`. The first bytes tell the packing, so a plain file may grow meanwhile. */
NEVER_NULL struct unpacked *unpacked_new(pack_reader *read, void *context, int64_t stored_size);
/* The same for a descriptor, which it borrows. */
NEVER_NULL struct unpacked *unpacked_of_fd(int fd, int64_t stored_size);
void unpacked_free(struct unpacked **slot);
#define AUTO_UNPACKED __attribute__((cleanup(unpacked_free)))

/* Short only at the end. In a packed file, going back means unpacking it from its start. EILSEQ if
 * it is damaged or cut short. */
ssize_t unpacked_read(struct unpacked *file, void *bytes, size_t size, int64_t offset,
                      struct error *cause);
/* After a read. */
enum packing unpacked_packing(const struct unpacked *file);
