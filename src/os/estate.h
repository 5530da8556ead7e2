/* The estate is what a server leaves to the next when it dies or is replaced: regions of shared
 * memory, and the descriptors that they name. A region holds no pointer, and must make sense after
 * every single store. With no estate, as in commands and unit tests, regions are plain memory. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "util/memory.h"

/* Raised when a server could misread what one of the last version left. */
enum { ESTATE_VERSION = 1 };
/* What a server maps of it in all, rounded up. */
enum { ESTATE_ADDRESS_GIB = 96 };

/* Only ever grows at its end. */
enum region {
    REGION_KEEPER,
    REGION_DAEMON,
    REGION_CONNECTION,
    REGION_REQUESTS,
    REGION_NODES,
    REGION_NAMES,
    REGION_HANDLES,
    REGION_LOCKS,
    REGION_SINK,
    REGION_CATALOG,
    REGION_ROSTER,
    REGION_NOTIFICATIONS,
};

/* Returns the descriptor of an empty one. */
int estate_create(void);
/* Before any thread starts. `inherited` says that an earlier server has served from it. */
void estate_use(int fd, bool inherited);
bool estate_is_inherited(void);

/* Zeroed the first time. `size` is at most 64 GiB, and untouched pages cost nothing. */
NEVER_NULL void *estate_map(enum region region, size_t size);
void estate_unmap(void *memory, size_t size);
/* Gives back the whole pages of a stretch, which then read as zeros. */
void estate_discard(void *memory, size_t size);

/* A server starts with all the descriptors of the last. It claims those that its regions name, and
 * then closes the rest, before it opens anything that it keeps. For one thread. */
void estate_claim(int fd);
int estate_close_unclaimed(void);
