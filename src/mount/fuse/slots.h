/* A table of slots, each known by an id: its index, and a generation that tells it from the slot's
 * earlier uses. A slot is plain data of a fixed size, in a region of the shared state. Beside
 * each lies a side, for the pointers and counts that the next server makes anew.
 *
 * Neither ever moves. Any thread may find; the other calls need their owner's lock. */
#pragma once

#include <stdint.h>

#include "state/shared_layouts.h"
#include "state/shared_state.h"

struct slots;

/* With the slots that the last server left, and zeroed sides. */
NEVER_NULL struct slots *slots_new(enum region region, size_t slot_size, size_t side_size);
void slots_free(struct slots *slots);

/* The index of a slot and a side, both zeroed. The first is 1. */
uint32_t slots_reserve(struct slots *slots);
/* Puts a slot that has been filled in into use, with one store. Returns its id; the first is 1. */
uint64_t slots_commit(struct slots *slots, uint32_t index);
void slots_remove(struct slots *slots, uint32_t index);

/* The id of `slot`, which is at `index`. */
uint64_t slot_id(const void *slot, uint32_t index);
NEVER_NULL void *slots_at(const struct slots *slots, uint32_t index);
NEVER_NULL void *slots_side_at(const struct slots *slots, uint32_t index);
/* The side of the slot with this id. NULL if the id is stale, or never was one. */
void *slots_find(const struct slots *slots, uint64_t id);
/* The first index in use after `index`, or 0. */
uint32_t slots_next(const struct slots *slots, uint32_t index);
/* The highest index that has ever been used. */
uint32_t slots_last(const struct slots *slots);

/* The body may remove any slot. */
#define SLOTS_EACH(index, slots) for (uint32_t index = 0; ((index) = slots_next(slots, index));)
