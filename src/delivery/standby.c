#include "delivery/standby.h"

#include "os/now.h"
#include "os/thread.h"
#include "util/duration.h"

#define IDLE_LIFE MINUTE

int standby_start(struct standby *standby, pthread_mutex_t *lock, pthread_cond_t *changed,
                  struct error *error)
{
    ASSERT_HELD(lock);
    struct rclone *rclone = NULL;
    standby->starting = true;
    mutex_unlock(lock);
    int result = rclone_start(&rclone, error);
    mutex_lock(lock);
    standby->starting = false;
    standby->rclone = rclone;
    condition_broadcast(changed);
    return result;
}

int64_t standby_retire(struct standby *standby)
{
    if (!standby->rclone)
        return NEVER;
    if (monotonic_ms() < standby->idle_since + IDLE_LIFE && rclone_is_running(standby->rclone))
        return standby->idle_since + IDLE_LIFE;
    rclone_free(standby->rclone);
    standby->rclone = NULL;
    return NEVER;
}
