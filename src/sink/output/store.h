/* What every output file of a mount relies on. All of it is borrowed. */
#pragma once

#include "base/time/clock.h"
#include "ship/delivery/delivery.h"
#include "sink/output/descriptors.h"
#include "sink/output/output_dirs.h"
#include "sink/shared_records.h"

struct store {
    struct database *database;
    struct shared_store *shared_store;
    struct clock *clock;
    struct bus *bus;
    struct spool *spool;
    struct delivery *delivery;
    struct output_dirs *dirs;
    struct descriptors *descriptors;
    _Atomic int64_t *last_id; /* of an output */
    _Atomic int64_t *horizon; /* see outputs_set_horizon */
};

/* The time up to which deadlines count as passed. */
static inline int64_t store_time(const struct store *store)
{
    int64_t now = clock_now(store->clock);
    int64_t horizon = *store->horizon;
    return MIN(now, horizon);
}

/* When to look at a deadline: shortly, if it is held back by the horizon. */
static inline int64_t store_next_look(const struct store *store, int64_t deadline)
{
    const int64_t shortly = 10;
    int64_t now = clock_now(store->clock);
    return deadline <= now && deadline > *store->horizon ? now + shortly : deadline;
}
