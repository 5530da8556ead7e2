/* The process that made a request, which is waiting for the answer. */
#pragma once

#include "vfs/common/vfs.h"

bool caller_is_root(fuse_req_t request);
bool caller_is_in_group(fuse_req_t request, gid_t group);
/* Whether it is closing its files because a signal has killed it. */
bool caller_was_killed(fuse_req_t request);
/* The bytes that it has asked for with sendfile or splice. False if it is in another system call,
 * or the daemon may not look. */
bool caller_is_splicing(fuse_req_t request, int64_t *start, int64_t *end);
