#include "base/heap.h"

static void put(struct heap *heap, size_t index, struct deadline *deadline)
{
    heap->items[index] = deadline;
    deadline->position = index + 1;
}

static void sift(struct heap *heap, size_t index, struct deadline *deadline)
{
    while (index > 0 && heap->items[(index - 1) / 2]->when > deadline->when) {
        put(heap, index, heap->items[(index - 1) / 2]);
        index = (index - 1) / 2;
    }
    for (size_t child = index * 2 + 1; child < heap->count; child = index * 2 + 1) {
        if (child + 1 < heap->count && heap->items[child + 1]->when < heap->items[child]->when)
            child++;
        if (heap->items[child]->when >= deadline->when)
            break;
        put(heap, index, heap->items[child]);
        index = child;
    }
    put(heap, index, deadline);
}

void heap_set(struct heap *heap, struct deadline *deadline, int64_t when)
{
    deadline->when = when;
    if (when != NEVER) {
        if (!deadline->position) {
            ARRAY_PUSH(heap, deadline);
            deadline->position = heap->count;
        }
        sift(heap, deadline->position - 1, deadline);
    } else if (deadline->position) {
        struct deadline *last = heap->items[--heap->count];
        if (last != deadline)
            sift(heap, deadline->position - 1, last);
        deadline->position = 0;
    }
}

int64_t heap_earliest(const struct heap *heap)
{
    return heap->count > 0 ? heap->items[0]->when : NEVER;
}

struct deadline *heap_pop_due(struct heap *heap, int64_t now)
{
    if (heap->count == 0 || heap->items[0]->when > now)
        return NULL;
    struct deadline *due = heap->items[0];
    heap_set(heap, due, NEVER);
    return due;
}

void heap_free(struct heap *heap)
{
    free(heap->items);
    *heap = (struct heap){0};
}
