#include "mount/inotify/notify_queue.h"

#include "base/os/log.h"
#include "base/os/now.h"
#include "base/os/thread.h"
#include "state/shared_store.h"

enum {
    GATHER_MS = 5,
    MOST_WAITING = 100000, /* six times what the kernel queues for a reader */
    /* A program that hears of a directory has this long to watch it, before it hears of files. */
    GRACE_MS = 250,
};

struct notify_queue {
    struct shared_store *shared_store;
    struct mutex lock; /* for what follows */
    pthread_cond_t changed;
    uint64_t first[NOTIFY_QUEUES], end[NOTIFY_QUEUES];
    int64_t grace_ends;
    struct log_limit overflows;
    bool stopped, is_gathering;
};

struct notify_queue *notify_queue_open(void)
{
    struct notify_queue *queue = NEW(struct notify_queue);
    queue->shared_store = shared_store_open(REGION_NOTIFICATIONS);
    mutex_init(&queue->lock, LOCK_NOTIFY_QUEUE);
    condition_init(&queue->changed);
    for (unsigned kind = 0; kind < NOTIFY_QUEUES; kind++) {
        AUTO_SHARED_KEYS struct shared_keys keys = shared_store_list(queue->shared_store, kind);
        queue->first[kind] = keys.count ? keys.items[0].id : 0;
        queue->end[kind] = queue->first[kind] + keys.count;
    }
    return queue;
}

void notify_queue_close(struct notify_queue *queue)
{
    shared_store_close(queue->shared_store);
    free(queue);
}

static unsigned kind_of(const struct notification *notification)
{
    return notification->is_directory ? NOTIFY_DIRECTORIES : NOTIFY_FILES;
}

void notify_queue_add(struct notify_queue *queue, const struct notification *notification)
{
    unsigned kind = kind_of(notification);
    AUTO_TRANSACTION struct transaction transaction = {0};
    GUARD(&queue->lock);
    if (queue->stopped)
        return;
    if (queue->end[kind] - queue->first[kind] >= MOST_WAITING) {
        log_limited(&queue->overflows, "over %d inotify events are waiting, so %s gets none",
                    MOST_WAITING, notification->path);
        return;
    }
    if (notification->is_directory && !notification->departs)
        queue->grace_ends = monotonic_ms() + GRACE_MS;
    const struct shared_notification shared = {notification->is_directory ? 0 : queue->grace_ends,
                                               notification->scope, notification->departs};
    TRANSACTION_PUT_WITH(&transaction, ((struct shared_key){kind, queue->end[kind]++, 0}), &shared,
                         slice_of(notification->path),
                         slice_of(notification->consumer ? notification->consumer : ""));
    shared_store_commit(queue->shared_store, &transaction);
    if (!queue->is_gathering)
        condition_signal(&queue->changed);
}

/* When it is due; NEVER if there is none. */
static int64_t read_first(struct notify_queue *queue, struct notification *notification)
{
    for (unsigned kind = 0; kind < NOTIFY_QUEUES; kind++) {
        struct shared_notification fixed;
        struct shared_record shared;
        if (!SHARED_STORE_READ(queue->shared_store,
                               ((struct shared_key){kind, queue->first[kind], 0}), &fixed, &shared))
            continue;
        *notification =
            (struct notification){fixed.scope,          kind == NOTIFY_DIRECTORIES,
                                  fixed.departs,        shared.texts[0].data,
                                  shared.texts[1].data, queue->end[kind] - queue->first[kind] - 1};
        return fixed.due;
    }
    return NEVER;
}

bool notify_queue_await(struct notify_queue *queue, struct notification *notification)
{
    GUARD(&queue->lock);
    /* After one event a scan has more, and waking for each would cost it a fifth of its time. */
    queue->is_gathering = true;
    for (int64_t due; !queue->stopped && (due = read_first(queue, notification)) > monotonic_ms();
         queue->is_gathering = false)
        (void)condition_wait_until(&queue->changed, &queue->lock,
                                   queue->is_gathering ? monotonic_ms() + GATHER_MS : due);
    return !queue->stopped;
}

void notify_queue_done(struct notify_queue *queue, const struct notification *notification)
{
    unsigned kind = kind_of(notification);
    GUARD(&queue->lock);
    shared_store_delete(queue->shared_store, (struct shared_key){kind, queue->first[kind]++, 0});
}

void notify_queue_stop(struct notify_queue *queue)
{
    GUARD(&queue->lock);
    queue->stopped = true;
    condition_signal(&queue->changed);
}
