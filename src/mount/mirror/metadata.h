/* chmod, chown, truncate and the like. */
#pragma once

#include "mount/common/vfs.h"

void note_truncated(struct vfs *vfs, struct source_file *file);
void mirror_setattr(fuse_req_t request, fuse_ino_t id, struct stat *wanted, int changes,
                    struct fuse_file_info *info);
