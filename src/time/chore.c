#include "time/chore.h"

#include <stdatomic.h>

#include "os/work_queue.h"

struct chore {
    struct clock *clock;
    struct alarm alarm;
    struct work_queue *queue;
    struct work work;
    atomic_bool queued;
    void (*run)(void *context);
    void *context;
};

static void run_queued(struct work *work)
{
    struct chore *chore = CONTAINER_OF(work, struct chore, work);
    chore->queued = false;
    chore->run(chore->context);
}

static void ring(struct alarm *alarm)
{
    struct chore *chore = CONTAINER_OF(alarm, struct chore, alarm);
    if (clock_is_rehearsal(chore->clock))
        chore->run(chore->context);
    else if (!atomic_exchange(&chore->queued, true))
        work_queue_add(chore->queue, &chore->work, 0);
}

struct chore *chore_new(struct clock *clock, const char *name, void (*run)(void *context),
                        void *context)
{
    struct chore *chore = NEW(struct chore);
    *chore = (struct chore){.clock = clock,
                            .alarm.ring = ring,
                            .queue = work_queue_new(name, 1),
                            .work.run = run_queued,
                            .run = run,
                            .context = context};
    return chore;
}

void chore_stop(struct chore *chore)
{
    work_queue_stop(chore->queue);
}

void chore_free(struct chore *chore)
{
    chore_stop(chore);
    work_queue_free(chore->queue);
    free(chore);
}

void chore_run_by(struct chore *chore, int64_t when)
{
    clock_ring_by(chore->clock, &chore->alarm, when);
}
