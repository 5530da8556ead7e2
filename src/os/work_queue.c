#include "os/work_queue.h"

#include "os/now.h"
#include "os/thread.h"

struct work_queue {
    const char *name;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct list ready;
    struct heap delayed;
    pthread_t thread;
    bool started, stopping;
};

static void make_ready(struct work_queue *queue, int64_t until)
{
    for (struct deadline *due; (due = heap_pop_due(&queue->delayed, until));)
        list_append(&queue->ready, &CONTAINER_OF(due, struct work, delayed)->link);
}

static struct work *next_work(struct work_queue *queue)
{
    GUARD(&queue->lock);
    for (;;) {
        make_ready(queue, monotonic_ms());
        struct work *work = LIST_FIRST(&queue->ready, struct work, link);
        if (work)
            list_remove(&queue->ready, &work->link);
        if (work || queue->stopping)
            return work;
        condition_wait_until(&queue->changed, &queue->lock, heap_earliest(&queue->delayed));
    }
}

static void *run(void *queue)
{
    for (struct work *work; (work = next_work(queue));)
        work->run(work);
    return NULL;
}

struct work_queue *work_queue_new(const char *name)
{
    struct work_queue *queue = NEW(struct work_queue);
    queue->name = name;
    mutex_init(&queue->lock);
    condition_init(&queue->changed);
    return queue;
}

void work_queue_stop(struct work_queue *queue)
{
    mutex_lock(&queue->lock);
    queue->stopping = true;
    bool started = queue->started;
    condition_signal(&queue->changed);
    mutex_unlock(&queue->lock);
    if (started)
        thread_join(queue->thread);
}

void work_queue_free(struct work_queue *queue)
{
    heap_free(&queue->delayed);
    free(queue);
}

void work_queue_add(struct work_queue *queue, struct work *work, int64_t delay)
{
    GUARD(&queue->lock);
    if (!queue->started && !queue->stopping)
        thread_start(&queue->thread, queue->name, run, queue);
    queue->started = true;
    if (delay > 0)
        heap_set(&queue->delayed, &work->delayed, monotonic_ms() + delay);
    else
        list_append(&queue->ready, &work->link);
    condition_signal(&queue->changed);
}

void work_queue_hurry(struct work_queue *queue)
{
    GUARD(&queue->lock);
    make_ready(queue, NEVER);
    condition_signal(&queue->changed);
}
