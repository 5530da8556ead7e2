/* The unpacked bytes of a file, by their offset. For one thread at a time. */
#pragma once

#include "base/records/pack.h"

struct content;

/* Borrows `context`. The first bytes tell the packing, so a plain file may grow meanwhile. */
NEVER_NULL struct content *content_new(pack_reader *read, void *context, int64_t stored_size);
/* The same for a descriptor, which it borrows. */
NEVER_NULL struct content *content_of_fd(int fd, int64_t stored_size);
void content_free(struct content **slot);
#define AUTO_CONTENT __attribute__((cleanup(content_free)))

/* Short only at the end. In a packed file, going back means unpacking it from its start. EILSEQ if
 * it is damaged or cut short. */
ssize_t content_read(struct content *content, void *bytes, size_t size, int64_t offset,
                     struct error *cause);
/* After a read that gave bytes. */
bool content_is_packed(const struct content *content);
