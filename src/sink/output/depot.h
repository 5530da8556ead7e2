/* The depot: every output file of a mount, from its first byte to its final name. This is the door
 * of its folder. Any thread may call. */
#pragma once

#include "sink/output/store.h"
#include "sink/output/strays.h"
#include "state/state.h"

struct depot;

/* The last three of `store` are the depot's to fill in. */
int depot_new(const struct store *store, struct depot **depot);
/* Stop the clock and flush first. What could not be finished is left to recovery. */
void depot_free(struct depot *depot);
void depot_set_limit(struct depot *depot, int64_t most_open);
/* Records that arrived after this time may still be on their way, so later deadlines wait: no file
 * closes and no marker appears before them. NEVER if there are none. */
void depot_set_horizon(struct depot *depot, int64_t horizon);

/* Closes what the last mount left, and returns once it is final or has failed. */
int depot_recover(struct depot *depot, const struct stray_roots *roots, bool machine_restarted);
/* Instead: goes on with the outputs of the last server. */
int depot_resume(struct depot *depot);
/* One of those that belongs to no partition, with its reference; or NULL. */
struct output *depot_take_resumed(struct depot *depot, uint64_t key);
/* Closes those that no one has taken, and makes the markers that are owed. */
void depot_end_resumption(struct depot *depot);
/* Once the last mount's writers are recovered too: makes the markers that are owed, and notes that
 * a power cut could now leave strays. */
int depot_open(struct depot *depot);
/* After a last flush that succeeded: notes that it has left none. */
void depot_close(struct depot *depot);

NEVER_NULL struct appender *depot_new_appender(struct depot *depot);
/* For a file that belongs to no partition, and for closing that, which takes over the reference and
 * commits `change`. */
NEVER_NULL struct output *depot_new_output(struct depot *depot, struct owner owner, uid_t spender);
void depot_close_output(struct depot *depot, struct output *output, int64_t size, uint64_t file,
                        struct change *change);

/* As output_reserve, for such a file, waiting while delivery makes room. */
int depot_reserve(struct depot *depot, struct output *output, int64_t size);

/* Makes the outputs of a trail durable. */
int depot_sync_trail(struct depot *depot, uint64_t trail);
bool depot_has_trail(struct depot *depot, uint64_t trail);
/* Changes the open outputs of a writer's trail that no one else has written to. */
int depot_set_owner(struct depot *depot, uint64_t writer, struct owner owner);
/* With `close`, closes the outputs of which it was the last writer. */
void depot_end_trail(struct depot *depot, uint64_t trail, bool close);

/* Closes every output and waits until each is final or queued, or has failed. */
int depot_flush(struct depot *depot, struct error *error);
NEVER_NULL struct markers *depot_markers(const struct depot *depot);
/* For waiting on what is closing. */
NEVER_NULL struct closer *depot_closer(const struct depot *depot);
/* Adds its counts to `object`, and its files that are not final to `files`. */
void depot_describe(struct depot *depot, json_t *object, json_t *files);
