/* Reading extended attributes: the source's own, and user.completion.*. */
#pragma once

#include "mount/common/vfs.h"

void source_getxattr(fuse_req_t request, fuse_ino_t id, const char *name, size_t size);
void source_listxattr(fuse_req_t request, fuse_ino_t id, size_t size);
/* Turns into success what a change of an attribute fails with because its first run has made it.
 * `existed` is what that run saw. */
int attribute_result(int result, bool existed, bool removes);
