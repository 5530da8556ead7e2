#include "files/completion/crash_guard.h"

#include "base/duration.h"
#include "base/hash.h"
#include "base/os/now.h"

enum { CRASHES_TO_BAR = 2, CRASHES_TO_PACE = 4 };

/* A busy log changes all the time, and would otherwise crash a server with every line. */
#define PACE MINUTE

void in_flight_blame_all(struct in_flight *in_flight)
{
    for (size_t i = 0; i < MOST_IN_FLIGHT; i++)
        if (in_flight->files[i].crashes > 0)
            return;
    for (size_t i = 0; i < MOST_IN_FLIGHT; i++)
        in_flight->files[i].crashes = in_flight->files[i].version != 0;
}

void crash_guard_init(struct crash_guard *guard, struct in_flight *in_flight,
                      struct shared_store *shared_store)
{
    guard->in_flight = in_flight;
    guard->shared_store = shared_store;
    if (!shared_state_is_inherited())
        return;
    AUTO_TRANSACTION struct transaction change = {0};
    for (struct in_flight_file *judged = in_flight->files;
         judged < in_flight->files + MOST_IN_FLIGHT; judged++) {
        if (atomic_exchange(&judged->crashes, 0) > 0) {
            const struct shared_key key = {SHARED_FILE_CRASHES, judged->file, 0};
            struct file_crashes known;
            uint64_t earlier = SHARED_STORE_READ(shared_store, key, &known, NULL) ? known.count : 0;
            const struct file_crashes crashes = {earlier + 1, judged->version, monotonic_ms()};
            TRANSACTION_PUT(&change, key, &crashes);
        }
        judged->version = 0;
    }
    shared_store_commit(shared_store, &change);
    AUTO_SHARED_KEYS struct shared_keys keys = shared_store_list(shared_store, SHARED_FILE_CRASHES);
    guard->any = keys.count > 0;
}

void crash_guard_reset(struct crash_guard *guard)
{
    AUTO_SHARED_KEYS struct shared_keys keys =
        shared_store_list(guard->shared_store, SHARED_FILE_CRASHES);
    for (size_t i = 0; i < keys.count; i++)
        shared_store_delete(guard->shared_store, keys.items[i]);
    guard->any = false;
}

bool crash_guard_bars(struct crash_guard *guard, const struct file_status *status,
                      int64_t *retry_in)
{
    struct file_crashes crashes;
    *retry_in = NEVER;
    if (!guard->any)
        return false;
    const struct shared_key key = {SHARED_FILE_CRASHES, file_id_hash(status->id), 0};
    if (!SHARED_STORE_READ(guard->shared_store, key, &crashes, NULL) ||
        crashes.count < CRASHES_TO_BAR)
        return false;
    if (crashes.version == source_file_version(status))
        return true;
    *retry_in = crashes.crashed_at + PACE - monotonic_ms();
    return crashes.count >= CRASHES_TO_PACE && *retry_in > 0;
}

struct in_flight_file *crash_guard_enter(struct crash_guard *guard,
                                         const struct file_status *status, struct crash_mark *mark)
{
    static _Thread_local size_t usual;
    uint64_t version = source_file_version(status);
    struct in_flight_file *files = guard->in_flight->files;
    while (!atomic_compare_exchange_strong(&files[usual].version, &(uint64_t){0}, version))
        usual = (usual + 1) % MOST_IN_FLIGHT;
    files[usual].file = file_id_hash(status->id);
    crash_mark(mark, &files[usual].crashes);
    return &files[usual];
}

void crash_guard_leave(struct in_flight_file *judged, struct crash_mark *mark)
{
    crash_unmark(mark);
    atomic_store_explicit(&judged->version, 0, memory_order_release);
}
