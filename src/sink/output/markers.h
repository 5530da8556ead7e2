/* Success markers. A directory gets its own once its deadline has passed and no output file holds
 * it back. Any thread may call. */
#pragma once

#include "sink/output/store.h"

struct marker;
struct markers;

/* Loads the markers still owed, and makes none until markers_start. */
int markers_new(const struct store *store, struct markers **markers);
void markers_start(struct markers *markers);
/* Stop the clock first. */
void markers_free(struct markers *markers);

/* Holds back the marker of the row's final directory, and removes one that stands there. */
int markers_hold(struct markers *markers, const struct output_row *row, const char *name,
                 int64_t deadline, struct marker **marker);
/* The same for a recovered file; NULL if its directory is owed none. */
struct marker *markers_hold_known(struct markers *markers, const struct output_row *row);
/* Lets go of *marker, if set, for a file that came to nothing. */
void markers_withdraw(struct markers *markers, struct marker **marker);
/* Lets go of *marker, if set, and makes it now if it is due. */
void markers_release(struct markers *markers, struct marker **marker);

/* The markers of this name at or below a remote directory, which wait for other hosts. */
struct marker_gate {
    const char *destination, *area, *name;
};

/* `gates` are borrowed until the next call. `alert` is told, under the markers' lock, when one that
 * is behind a gate falls due or is held back again. */
void markers_set_gates(struct markers *markers, const struct marker_gate *gates, size_t count,
                       void (*alert)(void *context), void *context);
/* The time up to which every directory behind a gate has passed its deadline and had this host's
 * files delivered. */
int64_t markers_done_until(struct markers *markers, const struct marker_gate *gate);
/* Makes those that are done here, and whose deadline is `agreed` or earlier. Returns the earliest
 * deadline that has passed among the rest, or NEVER. */
int64_t markers_let_through(struct markers *markers, const struct marker_gate *gate,
                            int64_t agreed);
