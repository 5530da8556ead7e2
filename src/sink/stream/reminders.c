#include "sink/stream/reminders.h"

#include "os/thread.h"
#include "time/chore.h"

struct reminders {
    struct clock *clock;
    struct chore *chore;
    pthread_mutex_t running; /* so that a flush waits for those that have just fallen due */
    pthread_mutex_t lock;    /* taken after a writer's */
    struct heap deadlines;
};

static int run_until(struct reminders *reminders, int64_t until, enum occasion occasion)
{
    ARRAY(struct reminder *) due = {0};
    GUARD(&reminders->running);
    mutex_lock(&reminders->lock);
    for (struct deadline *next; (next = heap_pop_due(&reminders->deadlines, until));)
        ARRAY_PUSH(&due, CONTAINER_OF(next, struct reminder, deadline));
    chore_run_by(reminders->chore, heap_earliest(&reminders->deadlines));
    mutex_unlock(&reminders->lock);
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
    struct reminders *reminders = context;
    /* Each logs, and retries. */
    (void)run_until(reminders, clock_now(reminders->clock), OCCASION_TIME_UP);
}

struct reminders *reminders_new(struct clock *clock)
{
    struct reminders *reminders = NEW(struct reminders);
    reminders->clock = clock;
    reminders->chore = chore_new(clock, "remind", run_due, reminders);
    mutex_init(&reminders->running);
    mutex_init(&reminders->lock);
    return reminders;
}

void reminders_free(struct reminders *reminders, void (*drop)(struct reminder *reminder))
{
    chore_free(reminders->chore);
    for (struct deadline *next; (next = heap_pop_due(&reminders->deadlines, NEVER));)
        drop(CONTAINER_OF(next, struct reminder, deadline));
    heap_free(&reminders->deadlines);
    free(reminders);
}

bool reminders_set(struct reminders *reminders, struct reminder *reminder, int64_t when)
{
    GUARD(&reminders->lock);
    bool was_set = reminder->deadline.position != 0;
    heap_set(&reminders->deadlines, &reminder->deadline, when);
    chore_run_by(reminders->chore, when);
    return was_set;
}

int reminders_flush(struct reminders *reminders, enum occasion occasion)
{
    return run_until(reminders, NEVER, occasion);
}
