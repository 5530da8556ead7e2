/* Open files and directories, by the ids that the kernel has for them. Any thread may call. */
#pragma once

#include "base/list.h"
#include "mount/fuse/limits.h"
#include "mount/fuse/slots.h"
#include "state/shared_layouts.h"

struct handle {
    uint64_t id;
    struct handle_slot *slot;
    struct node *node;
    struct list_link link; /* in its node's */
    struct charge charge;  /* for the descriptor */
    union {
        struct cache_reads *cache_reads; /* HANDLE_FILE, if it counts reads */
        struct listing *listing;         /* HANDLE_DIRECTORY */
        struct entry_handle *stream;     /* HANDLE_SINK_FILE */
    };
};

struct handles;

void handles_claim_descriptors(void);
/* With those of the last server, which have only their ids and slots. */
NEVER_NULL struct handles *handles_new(void);
/* The one after `handle`, which may have been removed, or with NULL the first. For one thread. */
struct handle *handles_next(const struct handles *handles, const struct handle *handle);
/* `close_handle` gets those that are still open. */
void handles_free(struct handles *handles, void (*close_handle)(struct handle *handle));

NEVER_NULL struct handle *handles_add(struct handles *handles, const struct handle_slot *filled);
void handles_remove(struct handles *handles, struct handle *handle);
/* NULL if the id is stale, or is not open on that node. */
struct handle *handles_find(const struct handles *handles, uint64_t id, uint64_t node);
/* For an id that has been checked. */
NEVER_NULL struct handle *handles_get(const struct handles *handles, uint64_t id);
