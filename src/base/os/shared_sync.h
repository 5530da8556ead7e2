/* One fsync of a directory, for all who have changed it meanwhile. Several may share one, at a
 * loss. Any thread may call. */
#pragma once

#include "base/os/files.h"
#include "base/os/thread.h"

struct shared_sync {
    struct mutex lock;
    /* Of the last that succeeded. */
    int64_t began; /* in monotonic_ns() */
    struct file_id directory;
};

void shared_sync_init(struct shared_sync *sync);
/* Makes durable what was changed before `changed`. */
int shared_sync_run(struct shared_sync *sync, int directory, int64_t changed);
