/* The inotify events that are yet to be raised, kept in the shared state. Any thread may add; one
 * takes.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/memory.h"
#include "state/shared_layouts.h"

struct notification {
    enum notify_scope scope;
    bool is_directory, departs;
    const char *path;
    const char *consumer; /* for an outbox */
    uint64_t behind;      /* once taken: how many of its kind were waiting behind it */
};

struct notify_queue;

NEVER_NULL struct notify_queue *notify_queue_open(void);
void notify_queue_close(struct notify_queue *queue);
void notify_queue_add(struct notify_queue *queue, const struct notification *notification);
/* Waits for one that is due, which stays valid and first until notify_queue_done. False once
 * stopped. */
bool notify_queue_await(struct notify_queue *queue, struct notification *notification);
void notify_queue_done(struct notify_queue *queue, const struct notification *notification);
void notify_queue_stop(struct notify_queue *queue);
