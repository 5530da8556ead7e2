#include "os/shared_sync.h"

#include <unistd.h>

#include "os/now.h"
#include "os/thread.h"
#include "util/error.h"

void shared_sync_init(struct shared_sync *sync)
{
    mutex_init(&sync->lock);
    sync->began = 0;
}

int shared_sync_run(struct shared_sync *sync, int directory, int64_t changed)
{
    if (sync->began > changed)
        return 0;
    GUARD(&sync->lock);
    if (sync->began > changed)
        return 0;
    int64_t began = monotonic_ns();
    int result = checked(fsync(directory));
    if (result == 0)
        sync->began = began;
    return result;
}
