/* A waiter for a thread that has nothing else to do. */
#pragma once

#include "base/os/thread.h"
#include "base/waiter.h"

struct latch {
    struct waiter waiter;
    struct mutex lock;
    pthread_cond_t opened;
    bool open;
};

/* Makes it ready for one use, and returns its waiter. */
struct waiter *latch_arm(struct latch *latch);
void latch_wait(struct latch *latch);
