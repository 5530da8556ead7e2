#include "base/os/shared_sync.h"

#include <unistd.h>

#include "base/error.h"
#include "base/os/now.h"
#include "base/os/thread.h"

void shared_sync_init(struct shared_sync *sync)
{
    *sync = (struct shared_sync){0};
    mutex_init(&sync->lock, LOCK_SHARED_SYNC);
}

int shared_sync_run(struct shared_sync *sync, int directory, int64_t changed)
{
    struct file_status status;
    int result = file_status_at(directory, "", &status);
    GUARD(&sync->lock);
    if (result < 0 || (sync->began > changed && file_id_equals(sync->directory, status.id)))
        return result;
    int64_t began = monotonic_ns();
    if (fsync(directory) < 0)
        return last_error();
    sync->began = began;
    sync->directory = status.id;
    return 0;
}
