#include "os/work_queue.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include "os/now.h"
#include "os/thread.h"
#include "util/hash.h"

enum { BACKGROUND_NICENESS = 12 };

/* Exists while a piece with its key is ready or running. */
struct lane {
    struct hash_link link; /* by key */
    struct list behind;
};

struct work_queue {
    const char *name;
    size_t most_threads;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct list ready;
    struct hash lanes;
    struct heap delayed;
    ARRAY(pthread_t) threads;
    size_t busy;
    bool background, stopping;
};

static void make_ready(struct work_queue *queue, struct work *work)
{
    struct lane *lane = hash_first(&queue->lanes, work->key);
    list_append(lane ? &lane->behind : &queue->ready, &work->link);
    if (!lane)
        hash_insert(&queue->lanes, &NEW(struct lane)->link, work->key);
}

static void end_delays(struct work_queue *queue, int64_t until)
{
    for (struct deadline *due; (due = heap_pop_due(&queue->delayed, until));)
        make_ready(queue, CONTAINER_OF(due, struct work, delayed));
}

static void advance_lane(struct work_queue *queue, uint64_t key)
{
    struct lane *lane = hash_first(&queue->lanes, key);
    struct list_link *next = lane->behind.first;
    if (next) {
        list_remove(&lane->behind, next);
        list_append(&queue->ready, next);
        return;
    }
    hash_remove(&queue->lanes, &lane->link);
    free(lane);
}

static void *run(void *argument)
{
    struct work_queue *queue = argument;
    /* Where this is refused, they only compete as equals. SCHED_IDLE could starve them. */
    if (queue->background) {
        (void)sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
        (void)setpriority(PRIO_PROCESS, (id_t)gettid(), BACKGROUND_NICENESS);
    }
    GUARD(&queue->lock);
    for (;;) {
        end_delays(queue, queue->stopping ? INT64_MIN : monotonic_ms());
        struct work *work = LIST_FIRST(&queue->ready, struct work, link);
        if (!work && queue->stopping)
            return NULL;
        if (!work) {
            condition_wait_until(&queue->changed, &queue->lock, heap_earliest(&queue->delayed));
            continue;
        }
        list_remove(&queue->ready, &work->link);
        if (queue->ready.count > 0 || queue->delayed.count > 0)
            condition_signal(&queue->changed);
        uint64_t key = work->key;
        queue->busy++;
        mutex_unlock(&queue->lock);
        work->run(work);
        mutex_lock(&queue->lock);
        queue->busy--;
        advance_lane(queue, key);
    }
}

struct work_queue *work_queue_new(const char *name, size_t most_threads)
{
    struct work_queue *queue = NEW(struct work_queue);
    queue->name = name;
    queue->most_threads = most_threads;
    mutex_init(&queue->lock);
    condition_init(&queue->changed);
    return queue;
}

struct work_queue *work_queue_new_background(const char *name, size_t most_threads)
{
    struct work_queue *queue = work_queue_new(name, most_threads);
    queue->background = true;
    return queue;
}

void work_queue_stop(struct work_queue *queue)
{
    mutex_lock(&queue->lock);
    queue->stopping = true;
    size_t count = queue->threads.count;
    queue->threads.count = 0;
    condition_broadcast(&queue->changed);
    mutex_unlock(&queue->lock);
    for (size_t i = 0; i < count; i++)
        thread_join(queue->threads.items[i]);
}

void work_queue_free(struct work_queue *queue)
{
    hash_free_items(&queue->lanes);
    heap_free(&queue->delayed);
    free(queue->threads.items);
    free(queue);
}

void work_queue_add(struct work_queue *queue, struct work *work, int64_t delay)
{
    GUARD(&queue->lock);
    if (delay > 0)
        heap_set(&queue->delayed, &work->delayed, monotonic_ms() + delay);
    else
        make_ready(queue, work);
    size_t wanted = MIN(queue->most_threads, MAX(1, queue->busy + queue->ready.count));
    if (!queue->stopping && queue->threads.count < wanted) {
        pthread_t thread;
        thread_start(&thread, queue->name, run, queue);
        ARRAY_PUSH(&queue->threads, thread);
    }
    condition_signal(&queue->changed);
}

void work_queue_hurry(struct work_queue *queue)
{
    GUARD(&queue->lock);
    end_delays(queue, NEVER);
    condition_signal(&queue->changed);
}
