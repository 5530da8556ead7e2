#include "mount/fuse/slots.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

#include "base/assert.h"
#include "base/buffer.h"
#include "base/os/log.h"

enum { SIDES_PER_BLOCK = 4096, MOST_BLOCKS = 16384, MOST_SLOTS = SIDES_PER_BLOCK * MOST_BLOCKS };

struct slots {
    size_t slot_size, side_size;
    char *region;
    char **blocks;          /* of sides */
    _Atomic uint32_t *last; /* the highest index so far, in place of slot 0 */
    ARRAY(uint32_t) unused;
};

void slots_free(struct slots *slots)
{
    for (size_t i = 0; i <= *slots->last / SIDES_PER_BLOCK; i++)
        free(slots->blocks[i]);
    shared_state_unmap(slots->region, MOST_SLOTS * slots->slot_size);
    free(slots->blocks);
    free(slots->unused.items);
    free(slots);
}

void *slots_at(const struct slots *slots, uint32_t index)
{
    return slots->region + index * slots->slot_size;
}

void *slots_side_at(const struct slots *slots, uint32_t index)
{
    return slots->blocks[index / SIDES_PER_BLOCK] + index % SIDES_PER_BLOCK * slots->side_size;
}

static slot_generation *generation_at(const struct slots *slots, uint32_t index)
{
    return slots_at(slots, index);
}

static bool is_in_use(uint32_t generation)
{
    return generation % 2 == 1;
}

static uint64_t id_of(uint32_t index, uint32_t generation)
{
    return (uint64_t)((generation - 1) / 2) << 32 | index;
}

uint64_t slot_id(const void *slot, uint32_t index)
{
    return id_of(index, *(const slot_generation *)slot);
}

uint32_t slots_last(const struct slots *slots)
{
    return *slots->last;
}

static void make_side(struct slots *slots, uint32_t index)
{
    char **block = &slots->blocks[index / SIDES_PER_BLOCK];
    if (!*block)
        *block = xcalloc(SIDES_PER_BLOCK, slots->side_size);
}

struct slots *slots_new(enum region region, size_t slot_size, size_t side_size)
{
    struct slots *slots = NEW(struct slots);
    slots->slot_size = slot_size;
    slots->side_size = side_size;
    slots->region = shared_state_map(region, MOST_SLOTS * slot_size);
    slots->last = slots_at(slots, 0);
    slots->blocks = xcalloc(MOST_BLOCKS, sizeof(char *)); /* untouched pages cost nothing */
    for (uint32_t index = *slots->last; index > 0; index--) {
        make_side(slots, index);
        if (!is_in_use(*generation_at(slots, index)))
            ARRAY_PUSH(&slots->unused, index);
    }
    return slots;
}

static uint32_t grow(struct slots *slots)
{
    uint32_t index = *slots->last + 1;
    if (index == MOST_SLOTS)
        log_fatal("out of memory");
    make_side(slots, index);
    *slots->last = index;
    return index;
}

uint32_t slots_reserve(struct slots *slots)
{
    if (slots->unused.count == 0)
        return grow(slots);
    uint32_t index = slots->unused.items[--slots->unused.count];
    memset((char *)slots_at(slots, index) + sizeof(slot_generation), 0,
           slots->slot_size - sizeof(slot_generation));
    memset(slots_side_at(slots, index), 0, slots->side_size);
    return index;
}

uint64_t slots_commit(struct slots *slots, uint32_t index)
{
    uint32_t generation = ++*generation_at(slots, index);
    ASSERT(is_in_use(generation));
    return id_of(index, generation);
}

void slots_remove(struct slots *slots, uint32_t index)
{
    uint32_t generation = ++*generation_at(slots, index);
    ASSERT(!is_in_use(generation));
    ARRAY_PUSH(&slots->unused, index);
}

void *slots_find(const struct slots *slots, uint64_t id)
{
    uint32_t index = (uint32_t)id;
    if (index == 0 || index > *slots->last)
        return NULL;
    uint32_t generation = *generation_at(slots, index);
    return is_in_use(generation) && id_of(index, generation) == id ? slots_side_at(slots, index)
                                                                   : NULL;
}

uint32_t slots_next(const struct slots *slots, uint32_t index)
{
    while (++index <= *slots->last)
        if (is_in_use(*generation_at(slots, index)))
            return index;
    return 0;
}
