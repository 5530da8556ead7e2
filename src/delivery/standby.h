/* An rclone that is started when a transfer needs it, and ended when none has for a while. */
#pragma once

#include <pthread.h>

#include "delivery/rclone.h"

/* Starts zeroed, and is under its owner's lock. */
struct standby {
    struct rclone *rclone; /* or NULL */
    bool starting;
    int64_t idle_since; /* monotonic; its owner sets it after each transfer */
};

/* Lets go of `lock` while rclone starts, and then broadcasts `changed`. */
int standby_start(struct standby *standby, pthread_mutex_t *lock, pthread_cond_t *changed,
                  struct error *error);
/* While no transfer is under way: ends an idle rclone, or forgets a dead one. Returns when to call
 * again, which is monotonic or NEVER. */
int64_t standby_retire(struct standby *standby);
