#include "sink/stream/timeouts.h"

#include "base/os/thread.h"
#include "base/time/timed_job.h"

struct timeouts {
    struct clock *clock;
    struct timed_job *timed_job;
    struct mutex running; /* so that a flush waits for those that have just fallen due */
    struct mutex lock;
    struct heap deadlines;
};

static int run_until(struct timeouts *timeouts, int64_t until, enum occasion occasion)
{
    ARRAY(struct timeout *) due = {0};
    GUARD(&timeouts->running);
    mutex_lock(&timeouts->lock);
    for (struct deadline *next; (next = heap_pop_due(&timeouts->deadlines, until));)
        ARRAY_PUSH(&due, CONTAINER_OF(next, struct timeout, deadline));
    timed_job_run_by(timeouts->timed_job, heap_earliest(&timeouts->deadlines));
    mutex_unlock(&timeouts->lock);
    int failure = 0;
    for (size_t i = 0; i < due.count; i++) {
        int result = due.items[i]->due(due.items[i], occasion);
        failure = MIN(failure, result);
    }
    free(due.items);
    return failure;
}

static void run_due(void *context)
{
    struct timeouts *timeouts = context;
    /* Each logs, and retries. */
    (void)run_until(timeouts, clock_now(timeouts->clock), OCCASION_TIME_UP);
}

struct timeouts *timeouts_new(struct clock *clock)
{
    struct timeouts *timeouts = NEW(struct timeouts);
    timeouts->clock = clock;
    timeouts->timed_job = timed_job_new(clock, "timeout", run_due, timeouts);
    mutex_init(&timeouts->running, LOCK_TIMEOUTS_RUN);
    mutex_init(&timeouts->lock, LOCK_TIMEOUTS);
    return timeouts;
}

void timeouts_free(struct timeouts *timeouts, void (*drop)(struct timeout *timeout))
{
    timed_job_free(timeouts->timed_job);
    for (struct deadline *next; (next = heap_pop_due(&timeouts->deadlines, NEVER));)
        drop(CONTAINER_OF(next, struct timeout, deadline));
    heap_free(&timeouts->deadlines);
    free(timeouts);
}

bool timeouts_set(struct timeouts *timeouts, struct timeout *timeout, int64_t when)
{
    GUARD(&timeouts->lock);
    bool was_set = timeout->deadline.position != 0;
    heap_set(&timeouts->deadlines, &timeout->deadline, when);
    timed_job_run_by(timeouts->timed_job, when);
    return was_set;
}

int timeouts_flush(struct timeouts *timeouts, enum occasion occasion)
{
    return run_until(timeouts, NEVER, occasion);
}
