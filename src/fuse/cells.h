/* Where requests lie, in the estate, from the moment that the kernel hands them over until they are
 * answered. So the next server can answer them, on any kernel. */
#pragma once

#include <linux/fuse.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/types.h>

#include "util/memory.h"

enum { OPCODES = 64, LARGEST_NOTE = 64, FATAL_FILES = 8 };

/* In use while the length in its header is not 0. */
struct cell {
    uint64_t turn;       /* its place in the order of reading */
    atomic_uint crashes; /* of its own thread: a kill from outside counts against no request */
    atomic_uint excused_crashes; /* among those */
    _Atomic uint32_t note; /* 0 for none, else one more than its index; a new one takes the other */
    uint32_t trimmed;      /* some of its pages are absent */
    _Atomic uint32_t judging; /* stands for a file, or is 0 */
    struct fatal_file {
        uint32_t file, deaths; /* of servers that were judging it */
    } fatal_files[FATAL_FILES];
    _Atomic int32_t backing_id; /* the last that was registered for it, or 0 */
    uint32_t spare[8];
    uint64_t notes[2][LARGEST_NOTE / sizeof(uint64_t)];
    struct fuse_in_header header; /* the rest of the request follows */
};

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
