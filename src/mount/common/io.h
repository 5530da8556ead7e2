/* Reading the source's open files. */
#pragma once

#include "mount/common/vfs.h"

void source_read(fuse_req_t request, fuse_ino_t id UNUSED, size_t size, off_t offset,
                 struct fuse_file_info *info);
void source_fsync(fuse_req_t request, fuse_ino_t id UNUSED, int data_only,
                  struct fuse_file_info *info);
void source_lseek(fuse_req_t request, fuse_ino_t id UNUSED, off_t offset, int whence,
                  struct fuse_file_info *info);
/* Into the sink too. */
void source_copy_file_range(fuse_req_t request, fuse_ino_t from_id UNUSED, off_t from_offset,
                            struct fuse_file_info *from, fuse_ino_t to_id UNUSED, off_t to_offset,
                            struct fuse_file_info *to, size_t size, int flags UNUSED);
