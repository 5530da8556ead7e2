/* Keeps a file whose judging has crashed two servers away from the strategy. Any thread may call.
 */
#pragma once

#include "base/os/crash.h"
#include "files/catalog/source_file.h"
#include "state/shared_layouts.h"
#include "state/shared_store.h"

struct crash_guard {
    struct in_flight *in_flight;
    struct shared_store *shared_store;
    atomic_bool any;
};

/* For a server that ran _exit, which no handler sees: blames every file that was being judged,
 * unless one is blamed already. Before crash_guard_init. */
void in_flight_blame_all(struct in_flight *in_flight);
/* Takes note of the file that the last server crashed on, if there is one. */
void crash_guard_init(struct crash_guard *guard, struct in_flight *in_flight,
                      struct shared_store *shared_store);
void crash_guard_reset(struct crash_guard *guard);
/* If so, *retry_in is how soon that ends though the file stays as it is; or NEVER. */
bool crash_guard_bars(struct crash_guard *guard, const struct file_status *status,
                      int64_t *retry_in);

struct in_flight_file *crash_guard_enter(struct crash_guard *guard,
                                         const struct file_status *status, struct crash_mark *mark);
void crash_guard_leave(struct in_flight_file *judged, struct crash_mark *mark);
