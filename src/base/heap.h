/* An intrusive heap of deadlines, earliest first. Heaps and deadlines start zeroed. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"

#define NEVER INT64_MAX

struct deadline {
    int64_t when;
    size_t position; /* from 1; 0 while it is in no heap */
};

struct heap {
    struct deadline **items;
    size_t count, capacity;
};

/* Adds or moves `deadline`; NEVER takes it out. */
void heap_set(struct heap *heap, struct deadline *deadline, int64_t when);
int64_t heap_earliest(const struct heap *heap);
/* Takes out a deadline that is not after `now`, if there is one. */
struct deadline *heap_pop_due(struct heap *heap, int64_t now);
void heap_free(struct heap *heap);
