/* The sink's area as its own files see it, and no other. */
#pragma once

#include "vfs/common/locks.h"

static inline struct entry *sink_entry_of(fuse_req_t request, fuse_ino_t id)
{
    return node_entry(node_of(vfs_of(request), id));
}

/* listing.c */
struct stat sink_status_of(struct entry *entry);
void sink_on_readdir(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
                     struct fuse_file_info *info UNUSED);
void sink_on_readdirplus(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
                         struct fuse_file_info *info UNUSED);
void sink_on_opendir(fuse_req_t request, fuse_ino_t id UNUSED, struct fuse_file_info *info);
void sink_on_releasedir(fuse_req_t request, fuse_ino_t id UNUSED,
                        struct fuse_file_info *info UNUSED);

/* xattrs.c */
void sink_on_getxattr(fuse_req_t request, fuse_ino_t id, const char *name, size_t size);
void sink_on_listxattr(fuse_req_t request, fuse_ino_t id, size_t size);
void sink_on_setxattr(fuse_req_t request, fuse_ino_t id, const char *name, const char *value,
                      size_t size, int flags);
void sink_on_removexattr(fuse_req_t request, fuse_ino_t id, const char *name);

/* io.c */
void sink_on_read(fuse_req_t request, fuse_ino_t id UNUSED, size_t size, off_t offset,
                  struct fuse_file_info *info);
ssize_t sink_write_bytes(fuse_req_t request, const struct fuse_file_info *info, const char *bytes,
                         size_t size, off_t offset);
void sink_on_write(fuse_req_t request, fuse_ino_t id UNUSED, const char *bytes, size_t size,
                   off_t offset, struct fuse_file_info *info);
void sink_on_flush(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info);
void sink_on_fsync(fuse_req_t request, fuse_ino_t id, int data_only UNUSED,
                   struct fuse_file_info *info);
void sink_on_fsyncdir(fuse_req_t request, fuse_ino_t id UNUSED, int data_only UNUSED,
                      struct fuse_file_info *info UNUSED);
void sink_on_fallocate(fuse_req_t request, fuse_ino_t id UNUSED, int mode UNUSED,
                       off_t offset UNUSED, off_t length UNUSED,
                       struct fuse_file_info *info UNUSED);
void sink_on_lseek(fuse_req_t request, fuse_ino_t id UNUSED, off_t offset UNUSED, int whence UNUSED,
                   struct fuse_file_info *info UNUSED);
