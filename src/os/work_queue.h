/* Work done by a few threads, which start when they are needed. Any thread may call. */
#pragma once

#include "util/heap.h"
#include "util/list.h"

/* Starts zeroed but for `run` and `key`, and is in at most one queue at a time. */
struct work {
    struct list_link link;
    struct deadline delayed;
    uint64_t key; /* pieces with the same key run one at a time, in order */
    void (*run)(struct work *work);
};

struct work_queue;

NEVER_NULL struct work_queue *work_queue_new(const char *name, size_t most_threads);
/* The same for work that keeps a processor busy: its threads give way to all others. */
NEVER_NULL struct work_queue *work_queue_new_background(const char *name, size_t most_threads);
/* Finishes what is ready. Work that is still delayed, or is added later, is not run. */
void work_queue_stop(struct work_queue *queue);
void work_queue_free(struct work_queue *queue);
void work_queue_add(struct work_queue *queue, struct work *work, int64_t delay);
/* Ends every delay. */
void work_queue_hurry(struct work_queue *queue);
