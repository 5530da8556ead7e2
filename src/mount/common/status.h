/* stat and its kin. */
#pragma once

#include "mount/common/vfs.h"

void source_getattr(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info);
/* The times of a setattr, as utimensat takes them. */
void requested_times(const struct stat *wanted, int changes, struct timespec times[2]);
void source_readlink(fuse_req_t request, fuse_ino_t id);
void source_statfs(fuse_req_t request, fuse_ino_t id);
