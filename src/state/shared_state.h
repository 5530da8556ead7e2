/* The shared state is what a server leaves to the next when it dies or is replaced: regions of
 * shared memory, and the descriptors that they name. A region holds no pointer, and must make sense
 * after every single store. With no shared state, as in commands and unit tests, regions are plain
 * memory. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/memory.h"
#include "state/shared_layouts.h"

/* What a server maps of it in all, rounded up. */
enum { SHARED_STATE_ADDRESS_GIB = 96 };

/* Returns the descriptor of an empty one. */
int shared_state_create(void);
/* Before any thread starts. `inherited` says that an earlier server has served from it. */
void shared_state_use(int fd, bool inherited);
bool shared_state_is_inherited(void);

/* Zeroed the first time. `size` is at most 64 GiB, and untouched pages cost nothing. */
NEVER_NULL void *shared_state_map(enum region region, size_t size);
void shared_state_unmap(void *memory, size_t size);
/* Gives back the whole pages of a stretch, which then read as zeros. */
void shared_state_discard(void *memory, size_t size);

/* A server starts with all the descriptors of the last. It claims those that its regions name, and
 * then closes the rest, before it opens anything that it keeps. For one thread. */
void shared_state_claim(int fd);
int shared_state_close_unclaimed(void);
