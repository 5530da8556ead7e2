/* Where requests lie, in the shared state, from the moment that the kernel hands them over until
 * they are answered. So the next server can answer them, on any kernel. */
#pragma once

#include <linux/fuse.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/types.h>

#include "base/memory.h"
#include "state/shared_layouts.h"

/* In use while the length in its header is not 0. */
struct cell {
    struct request_slot slot;
    struct fuse_in_header header; /* the rest of the request follows */
};
_Static_assert(offsetof(struct cell, header) == sizeof(struct request_slot), "no gap between them");

struct cells;

/* With the requests that the last server read, and the kernel still waits for. */
NEVER_NULL struct cells *cells_new(int device);
void cells_free(struct cells *cells);
/* Those, in their order, and then NULL. */
struct cell *cells_inherited(const struct cells *cells, size_t position);
bool cells_await_answer(const struct cells *cells, uint64_t unique);

/* For one thread at a time. ENOBUFS while every cell is in use, and ENODEV once the mount has
 * ended. */
int cells_read(struct cells *cells, struct cell **cell);
/* Any thread may call these. */
/* For one that is to wait: gives back the memory that it does not use. */
void cell_trim(struct cell *cell);
void cells_release(struct cells *cells, struct cell *cell);
/* How many requests of a kind have been read since the mount was made. */
uint64_t cells_count(const struct cells *cells, unsigned opcode);
