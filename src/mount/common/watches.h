/* Makes an inotify instance on directories of the source for a caller, who can reach them only
 * through the mount. The kernel then tells that caller of every change there, with no work for the
 * server and past its end. attribute_names.h has the protocol. Any thread may call. */
#pragma once

#include "mount/common/vfs.h"

NEVER_NULL struct watches *watches_new(void);
/* Takes NULL. */
void watches_free(struct watches *watches);
/* `step` is what follows WATCH_PREFIX. Adds the watch's number to `value`. */
int watches_add(fuse_req_t request, struct node *directory, const char *step, struct buffer *value);
