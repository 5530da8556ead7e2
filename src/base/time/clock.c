#include "base/time/clock.h"

#include <stdatomic.h>
#include <time.h>

#include "base/os/log.h"
#include "base/os/thread.h"

struct clock {
    _Atomic int64_t rehearsed; /* NEVER on the real clock */
    struct mutex ringing;      /* held while alarms ring */
    struct mutex lock;
    pthread_cond_t changed;
    struct heap alarms;
    bool stopping;
    pthread_t thread;
};

int64_t clock_now(const struct clock *clock)
{
    int64_t rehearsed = clock->rehearsed;
    return rehearsed == NEVER ? real_ms() : rehearsed;
}

bool clock_is_rehearsal(const struct clock *clock)
{
    return clock->rehearsed != NEVER;
}

static struct alarm *next_alarm(struct clock *clock, int64_t until)
{
    GUARD(&clock->lock);
    int64_t when = heap_earliest(&clock->alarms);
    struct deadline *due = clock->stopping ? NULL : heap_pop_due(&clock->alarms, until);
    if (!due)
        return NULL;
    if (clock_is_rehearsal(clock) && when > clock->rehearsed)
        clock->rehearsed = when;
    return CONTAINER_OF(due, struct alarm, deadline);
}

static void ring_until(struct clock *clock, int64_t until)
{
    for (struct alarm *alarm; (alarm = next_alarm(clock, until));)
        alarm->ring(alarm);
}

static bool await_alarm(struct clock *clock)
{
    GUARD(&clock->lock);
    while (!clock->stopping && heap_earliest(&clock->alarms) > clock_now(clock))
        condition_wait_until_real(&clock->changed, &clock->lock,
                                  clock_is_rehearsal(clock) ? NEVER
                                                            : heap_earliest(&clock->alarms));
    return !clock->stopping;
}

static void *run(void *argument)
{
    struct clock *clock = argument;
    while (await_alarm(clock)) {
        GUARD(&clock->ringing);
        ring_until(clock, clock_now(clock));
    }
    return NULL;
}

struct clock *clock_new(int64_t start)
{
    struct clock *clock = NEW(struct clock);
    clock->rehearsed = start;
    mutex_init(&clock->ringing, LOCK_ALARMS);
    mutex_init(&clock->lock, LOCK_CLOCK);
    condition_init(&clock->changed);
    thread_start(&clock->thread, "clock", run, clock);
    return clock;
}

void clock_stop(struct clock *clock)
{
    mutex_lock(&clock->lock);
    bool running = !clock->stopping;
    clock->stopping = true;
    while (heap_pop_due(&clock->alarms, NEVER))
        continue;
    condition_signal(&clock->changed);
    mutex_unlock(&clock->lock);
    if (running)
        thread_join(clock->thread);
}

void clock_free(struct clock *clock)
{
    if (!clock)
        return;
    clock_stop(clock);
    heap_free(&clock->alarms);
    free(clock);
}

void clock_move(struct clock *clock, int64_t target)
{
    GUARD(&clock->ringing);
    ring_until(clock, target);
    clock->rehearsed = target;
    ring_until(clock, target); /* those set by other threads meanwhile */
}

void clock_ring_by(struct clock *clock, struct alarm *alarm, int64_t when)
{
    GUARD(&clock->lock);
    if (clock->stopping || when == NEVER ||
        (alarm->deadline.position && alarm->deadline.when <= when))
        return;
    heap_set(&clock->alarms, &alarm->deadline, when);
    condition_signal(&clock->changed);
}
