/* Every output file of a mount, from its first byte to its final name. Any thread may call. */
#pragma once

#include "sink/output/store.h"
#include "sink/output/strays.h"
#include "state/state.h"

struct outputs;

/* The last three of `store` are the outputs's to fill in. */
int outputs_new(const struct store *store, struct outputs **outputs);
/* Stop the clock and flush first. What could not be finished is left to recovery. */
void outputs_free(struct outputs *outputs);
void outputs_set_limit(struct outputs *outputs, int64_t most_open);
/* Records that arrived after this time may still be on their way, so later deadlines wait: no file
 * closes and no marker appears before them. NEVER if there are none. */
void outputs_set_horizon(struct outputs *outputs, int64_t horizon);

/* Closes what the last mount left, and returns once it is final or has failed. */
int outputs_recover(struct outputs *outputs, const struct stray_roots *roots,
                    bool machine_restarted);
/* Instead: goes on with the outputs of the last server. */
int outputs_resume(struct outputs *outputs);
/* One of those that belongs to no partition, with its reference; or NULL. */
struct output *outputs_take_resumed(struct outputs *outputs, uint64_t key);
/* Closes those that no one has taken, and makes the markers that are owed. */
void outputs_end_resumption(struct outputs *outputs);
/* Once the last mount's writers are recovered too: makes the markers that are owed, and notes that
 * a power cut could now leave strays. */
int outputs_open(struct outputs *outputs);
/* After a last flush that succeeded: notes that it has left none. */
void outputs_close(struct outputs *outputs);

NEVER_NULL struct appender *outputs_new_appender(struct outputs *outputs);
/* For a file that belongs to no partition, and for closing that, which takes over the reference and
 * commits `transaction`. */
NEVER_NULL struct output *outputs_new_output(struct outputs *outputs, struct owner owner,
                                             uid_t spender);
void outputs_close_output(struct outputs *outputs, struct output *output, int64_t size,
                          uint64_t file, struct transaction *transaction);

/* As output_reserve, for such a file, waiting while delivery makes room. */
int outputs_reserve(struct outputs *outputs, struct output *output, int64_t size);

/* Makes the outputs of a contributor durable. */
int outputs_sync_contributor(struct outputs *outputs, uint64_t contributor);
bool outputs_has_contributor(struct outputs *outputs, uint64_t contributor);
/* Changes the open outputs of a writer that no one else has written to. */
int outputs_set_owner(struct outputs *outputs, uint64_t writer, struct owner owner);
/* With `close`, closes the outputs of which it was the last writer. */
void outputs_end_contributor(struct outputs *outputs, uint64_t contributor, bool close);

/* Closes every output and waits until each is final or queued, or has failed. */
int outputs_flush(struct outputs *outputs, struct error *error);
NEVER_NULL struct markers *outputs_markers(const struct outputs *outputs);
/* For waiting on what is closing. */
NEVER_NULL struct closer *outputs_closer(const struct outputs *outputs);
/* Adds its counts to `object`, and its files that are not final to `files`. */
void outputs_describe(struct outputs *outputs, json_t *object, json_t *files);
