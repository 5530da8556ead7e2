/* A table of slots, each known by an id: its index, and a generation that tells it from the slot's
 * earlier uses. A slot is plain data of a fixed size, which another process could take over. Beside
 * each lies a side, for the pointers and counts that such a process would make anew.
 *
 * Neither ever moves. Any thread may find; the other calls need their owner's lock. */
#pragma once

#include <stdint.h>

#include "util/memory.h"

/* The first member of every slot. Odd while the slot is in use. */
typedef _Atomic uint32_t slot_generation;

struct slots;

NEVER_NULL struct slots *slots_new(size_t slot_size, size_t side_size);
void slots_free(struct slots *slots);

/* The index of a slot and a side, both zeroed. The first is 1. */
uint32_t slots_reserve(struct slots *slots);
/* Puts a slot that has been filled in into use, with one store. Returns its id; the first is 1. */
uint64_t slots_commit(struct slots *slots, uint32_t index);
void slots_remove(struct slots *slots, uint32_t index);

NEVER_NULL void *slots_at(const struct slots *slots, uint32_t index);
NEVER_NULL void *slots_side_at(const struct slots *slots, uint32_t index);
/* The side of the slot with this id. NULL if the id is stale, or never was one. */
void *slots_find(const struct slots *slots, uint64_t id);
/* The first index in use after `index`, or 0. */
uint32_t slots_next(const struct slots *slots, uint32_t index);
