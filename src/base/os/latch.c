#include "base/os/latch.h"

#include "base/memory.h"

static void open_latch(struct waiter *waiter)
{
    struct latch *latch = CONTAINER_OF(waiter, struct latch, waiter);
    GUARD(&latch->lock);
    latch->open = true;
    condition_signal(&latch->opened);
}

struct waiter *latch_arm(struct latch *latch)
{
    *latch = (struct latch){.waiter.wake = open_latch};
    mutex_init(&latch->lock, LOCK_LATCH);
    condition_init(&latch->opened);
    return &latch->waiter;
}

void latch_wait(struct latch *latch)
{
    GUARD(&latch->lock);
    while (!latch->open)
        condition_wait(&latch->opened, &latch->lock);
}
