/* Appending to a file of the source exactly once, however often the request is repeated. */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"

/* At the source's own end, which others may have moved since the kernel last looked. Uses the
 * position of `fd` and the request's note. `sync_flags` is 0, RWF_DSYNC or RWF_SYNC. */
ssize_t append_once(int fd, struct slice bytes, int sync_flags);
/* After the reply to a write: while a busy writer wakes, does a part of its next append. */
void append_look_ahead(void);
