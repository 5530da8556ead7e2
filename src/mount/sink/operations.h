/* The operations below sink/. */
#pragma once

#include "mount/common/vfs.h"

/* Borrows `name`. */
struct area sink_area(const char *name);
/* A rename from the sink to the mirror: EXDEV, but for the one that systemd makes for DynamicUser.
 */
void sink_rename_out(fuse_req_t request, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
                     const char *new_name, unsigned flags);
