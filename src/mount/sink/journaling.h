/* Giving an open sink file a journal, and keeping requests in step with what is written to one. */
#pragma once

#include "mount/common/vfs.h"

/* Adds the handle of a sink file that has been opened. Returns the id of its node's backing file,
 * or 0. `info` says whether its writes go there. */
int add_sink_handle(fuse_req_t request, struct node *node, struct entry_handle *stream,
                    struct fuse_file_info *info);
/* Parks the request until what was written before it is routed: to that file, or for a directory to
 * any. With `retry`, a journal that is failing gets another try. */
int await_journals(fuse_req_t request, struct entry *entry, bool retry);
