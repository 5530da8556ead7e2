/* Changing extended attributes, and the override. */
#pragma once

#include "mount/common/vfs.h"

void mirror_setxattr(fuse_req_t request, fuse_ino_t id, const char *name, const char *value,
                     size_t size, int flags);
void mirror_removexattr(fuse_req_t request, fuse_ino_t id, const char *name);
