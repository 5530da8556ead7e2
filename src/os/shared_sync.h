/* One fsync of a directory, for all who have changed it meanwhile. Any thread may call. */
#pragma once

#include <pthread.h>
#include <stdint.h>

struct shared_sync {
    pthread_mutex_t lock;
    _Atomic int64_t began; /* of the last that succeeded, in monotonic_ns() */
};

void shared_sync_init(struct shared_sync *sync);
/* Makes durable what was changed before `changed`. */
int shared_sync_run(struct shared_sync *sync, int directory, int64_t changed);
