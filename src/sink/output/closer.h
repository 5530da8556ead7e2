/* Takes outputs from open to final, on threads of its own. Any thread may call. */
#pragma once

#include "base/json.h"
#include "base/waiter.h"
#include "sink/output/contributions.h"

struct extent {
    int64_t size, records;
    bool mid_line; /* its last record has no line end */
    int64_t began; /* when it got its first record; 0 if that is not known */
};

static inline struct extent extent_of_shared(const struct shared_extent *shared)
{
    return (struct extent){shared->size, shared->records, shared->mid_line, shared->began};
}

struct closer;

NEVER_NULL struct closer *closer_new(const struct store *store,
                                     struct contributions *contributions);
/* What could not be finished is left to recovery. */
void closer_free(struct closer *closer);

/* Takes over a reference. */
void closer_add(struct closer *closer, struct output *output, struct extent extent);
/* Has the database synced shortly, so that a new file is known after a power cut. */
void closer_sync_state_soon(struct closer *closer);

/* Whether any output is closing, and has not failed. */
bool closer_is_busy(const struct closer *closer);
/* Waits for those that are closing now in a local directory, or with NULL anywhere. */
bool closer_await(struct closer *closer, const char *directory, struct waiter *waiter);
/* While so many are closing that memory would not stay flat: a contributor that has many of them
 * waits for most to end, a new one for any one, and any other not at all. */
bool closer_await_room(struct closer *closer, uint64_t contributor, struct waiter *waiter);
/* These block. The first returns the failure of the output's last try. */
int closer_await_durable(struct closer *closer, struct output *output);
void closer_await_whole_files(struct closer *closer);
/* Tries the failed ones again, and waits until each is final or queued, or has failed. */
int closer_flush(struct closer *closer, struct error *error);

/* Adds an object for each to `array`. */
void closer_describe(struct closer *closer, json_t *array);
/* The same for one, open until `closes` or else NEVER. */
json_t *describe_output(const char *path, struct extent extent, int64_t closes, int failure);
/* Where people are told that an output is. */
NEVER_NULL char *shown_path(const struct output_row *row);
