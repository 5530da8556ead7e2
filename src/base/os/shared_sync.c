#include "base/os/shared_sync.h"

#include <unistd.h>

#include "base/error.h"
#include "base/os/now.h"
#include "base/os/thread.h"

enum { PATIENCE_MS = 5 };

void shared_sync_init(struct shared_sync *sync)
{
    *sync = (struct shared_sync){0};
    mutex_init(&sync->lock, LOCK_SHARED_SYNC);
    condition_init(&sync->arrived);
}

void shared_sync_expect(struct shared_sync *sync)
{
    sync->expected++;
}

void shared_sync_arrive(struct shared_sync *sync)
{
    GUARD(&sync->lock);
    if (--sync->expected == 0)
        condition_broadcast(&sync->arrived);
}

static bool has_covered(const struct shared_sync *sync, struct file_id directory, int64_t changed)
{
    return sync->began > changed && file_id_equals(sync->directory, directory);
}

int shared_sync_run(struct shared_sync *sync, int directory, int64_t changed)
{
    struct file_status status;
    int result = file_status_at(directory, "", &status);
    GUARD(&sync->lock);
    const int64_t deadline = monotonic_ms() + PATIENCE_MS;
    while (result == 0 && sync->expected > 0 && !has_covered(sync, status.id, changed) &&
           condition_wait_until(&sync->arrived, &sync->lock, deadline))
        continue;
    if (result < 0 || has_covered(sync, status.id, changed))
        return result;
    int64_t began = monotonic_ns();
    if (fsync(directory) < 0)
        return last_error();
    sync->began = began;
    sync->directory = status.id;
    return 0;
}
