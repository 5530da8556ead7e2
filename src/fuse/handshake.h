/* What the kernel and settlefs agree on, including what libfuse 3.14 has no name for. */
#pragma once

#include <linux/fuse.h>

#include "fuse/nodes.h"

/* After mounting, and before the first request. */
int features_install(struct filesystem *fs);
/* Sees each request before libfuse does. */
void features_screen(struct filesystem *fs, struct fuse_in_header *request);
void features_negotiate(void *filesystem, struct fuse_conn_info *connection);

/* Chooses how a file that has been added to its node is read and written: through the page cache,
 * through the daemon, or by passthrough. */
void features_choose_io(fuse_req_t request, const struct handle *handle, int64_t size,
                        struct fuse_file_info *info);
void features_release_backing(struct filesystem *fs, int backing_id);
