/* One fsync of a directory, for all who have changed it meanwhile. Several may share one, at a
 * loss. Any thread may call. */
#pragma once

#include <stdatomic.h>

#include "base/os/files.h"
#include "base/os/thread.h"

struct shared_sync {
    struct mutex lock;
    pthread_cond_t arrived;
    atomic_uint expected;
    /* Of the last that succeeded. */
    int64_t began; /* in monotonic_ns() */
    struct file_id directory;
};

void shared_sync_init(struct shared_sync *sync);
/* Makes durable what was changed before `changed`. */
int shared_sync_run(struct shared_sync *sync, int directory, int64_t changed);
/* Around a change that is about to need a sync. Others wait a moment, to share theirs with it. */
void shared_sync_expect(struct shared_sync *sync);
void shared_sync_arrive(struct shared_sync *sync);
