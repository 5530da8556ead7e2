#include "sink/waiting_writers.h"

#include "os/thread.h"
#include "sink/writer.h"

struct waiting_writers {
    struct sink *sink;
    struct alarm alarm;
    pthread_mutex_t lock; /* taken after a writer's */
    struct heap deadlines;
};

struct writer_list {
    struct writer **items;
    size_t count, capacity;
};

/* With the references that the heap had. */
static struct writer_list take_due(struct waiting_writers *waiting, int64_t until)
{
    struct writer_list due = {0};
    GUARD(&waiting->lock);
    for (struct deadline *next; (next = heap_pop_due(&waiting->deadlines, until));)
        ARRAY_PUSH(&due, CONTAINER_OF(next, struct waiting_writer, until)->writer);
    clock_ring_by(waiting->sink->store.clock, &waiting->alarm, heap_earliest(&waiting->deadlines));
    return due;
}

static int stop_waiting(struct waiting_writers *waiting, int64_t until)
{
    struct writer_list due = take_due(waiting, until);
    int failure = 0;
    for (size_t i = 0; i < due.count; i++) {
        int result = writer_stop_waiting(due.items[i], until == NEVER);
        failure = MIN(failure, result);
        writer_release(due.items[i]);
    }
    free(due.items);
    return failure;
}

static void ring(struct alarm *alarm)
{
    struct waiting_writers *waiting = CONTAINER_OF(alarm, struct waiting_writers, alarm);
    (void)stop_waiting(waiting, clock_now(waiting->sink->store.clock)); /* each logs and retries */
}

struct waiting_writers *waiting_writers_new(struct sink *sink)
{
    struct waiting_writers *waiting = NEW(struct waiting_writers);
    waiting->sink = sink;
    waiting->alarm.ring = ring;
    mutex_init(&waiting->lock);
    return waiting;
}

void waiting_writers_free(struct waiting_writers *waiting)
{
    struct writer_list left = take_due(waiting, NEVER);
    for (size_t i = 0; i < left.count; i++)
        writer_release(left.items[i]);
    free(left.items);
    heap_free(&waiting->deadlines);
    free(waiting);
}

void waiting_writers_set(struct waiting_writers *waiting, struct waiting_writer *writer,
                         int64_t until)
{
    GUARD(&waiting->lock);
    bool was_waiting = writer->until.position != 0;
    heap_set(&waiting->deadlines, &writer->until, until);
    clock_ring_by(waiting->sink->store.clock, &waiting->alarm, until);
    if (!was_waiting && until != NEVER)
        writer_hold(writer->writer);
    else if (was_waiting && until == NEVER)
        writer_release(writer->writer);
}

int waiting_writers_flush(struct waiting_writers *waiting)
{
    return stop_waiting(waiting, NEVER);
}

struct held_recovery {
    struct sink *sink;
    struct writer_list writers;
    int failure;
};

static void take_row(const struct held_row *row, void *context)
{
    struct held_recovery *recovery = context;
    AUTO_BUFFER struct buffer bytes = {0};
    int result = held_row_bytes(recovery->sink->store.database, row->id, &bytes);
    recovery->failure = MIN(recovery->failure, result);
    if (result == 0)
        ARRAY_PUSH(&recovery->writers, writer_recover(recovery->sink, row, buffer_slice(&bytes)));
}

int waiting_writers_recover(struct waiting_writers *waiting)
{
    struct held_recovery recovery = {.sink = waiting->sink};
    int result = held_rows_load(waiting->sink->store.database, take_row, &recovery);
    for (size_t i = 0; i < recovery.writers.count; i++)
        (void)writer_close(recovery.writers.items[i]); /* it logs a failure, and retries */
    free(recovery.writers.items);
    return MIN(result, recovery.failure);
}
