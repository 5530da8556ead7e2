/* Opening, creating and writing files in the mirror. */
#pragma once

#include "mount/common/vfs.h"

void mirror_open(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info);
void mirror_create(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
                   struct fuse_file_info *info);
/* Leaves the thread acting for the writer. Switching back and forth costs half as much as a small
 * write, so the loop resumes only when another kind of request comes. */
ssize_t mirror_write_bytes(fuse_req_t request, const struct fuse_file_info *info, const char *bytes,
                           size_t size, off_t offset);
void mirror_write(fuse_req_t request, fuse_ino_t id UNUSED, const char *bytes, size_t size,
                  off_t offset, struct fuse_file_info *info);
void mirror_fallocate(fuse_req_t request, fuse_ino_t id UNUSED, int mode, off_t offset,
                      off_t length, struct fuse_file_info *info);
