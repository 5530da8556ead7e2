/* Turns the reads of a handle that counts into its file's offset. */
#pragma once

#include "mount/common/vfs.h"

/* For free. */
NEVER_NULL struct cache_reads *cache_reads_new(void);

/* The file as it is before a read. */
int prepare_read(const struct handle *handle, struct source_file *file);
/* `bytes` may be NULL. */
void count_read(struct vfs *vfs, const struct handle *handle, const struct source_file *file,
                off_t offset, const char *bytes, int64_t size);

/* sendfile and splice go through the page cache even with direct_io, so what arrives here is not
 * the program's read but the kernel's read-ahead. Such a reader counts once it has gone through the
 * file in order and asks for the last byte itself. To see that happen, read-ahead that would bring
 * in the last page is refused, and the kernel then fetches each page when it is needed.
 * EAGAIN for a read that is to be refused. May park. */
int admit_cache_read(fuse_req_t request, struct handle *handle, off_t offset, size_t size);
