/* The durable queue of files for remote stores, and the threads that empty it. Each destination has
 * its own. Any thread may call, and none waits for the network unless it asks to. */
#pragma once

#include <sys/stat.h>

#include "base/bus.h"
#include "base/json.h"
#include "ship/delivery/spool.h"
#include "state/shared_layouts.h"
#include "state/sink_rows.h"

struct delivery;

struct delivery_options {
    struct database *database;
    struct spool *spool; /* each delivered file is taken off its count */
    struct bus *bus;
    struct delivery_totals *totals;
    const char *state_path;
};

struct delivery *delivery_new(struct delivery_options options);
/* Breaks off transfers. Their files stay queued for the next mount. */
void delivery_free(struct delivery *delivery);
/* `transfers` is for each destination, and `patience` as for rclone_set_patience. */
void delivery_set_limits(struct delivery *delivery, size_t transfers, int64_t patience,
                         bool allows_readable);

/* Takes over a row that is saved as queued. `resumed` says that it is from an earlier mount. The
 * spool has counted its size for the user in `status`. */
void delivery_add(struct delivery *delivery, struct output_row *row, const struct stat *status,
                  bool resumed);

/* Whether a file for that directory is waiting or under way. */
bool delivery_has_directory(struct delivery *delivery, const char *destination,
                            const char *directory);

/* Ends every back-off, and returns a ticket for all that is queued now. */
uint64_t delivery_hurry(struct delivery *delivery);
/* Waits until those files are delivered or until `deadline`, which is monotonic. */
bool delivery_await(struct delivery *delivery, uint64_t ticket, int64_t deadline);
/* Waits while files keep arriving: until each has had a try or its store is down, or `deadline`. */
void delivery_drain(struct delivery *delivery, int64_t deadline);
json_t *delivery_describe(struct delivery *delivery);
/* As aside_rows_describe. Until `deadline`, it waits for the stores to say which files are gone. */
int delivery_describe_aside(struct delivery *delivery, int64_t deadline, json_t *array);
