#include "completion/crash_guard.h"

#include "os/now.h"
#include "util/duration.h"
#include "util/hash.h"

enum { CRASHES_TO_BAR = 2, CRASHES_TO_PACE = 4 };

/* A busy log changes all the time, and would otherwise crash a server with every line. */
#define PACE MINUTE

void docket_blame_all(struct docket *docket)
{
    for (size_t i = 0; i < MOST_IN_FLIGHT; i++)
        if (docket->files[i].crashes > 0)
            return;
    for (size_t i = 0; i < MOST_IN_FLIGHT; i++)
        docket->files[i].crashes = docket->files[i].version != 0;
}

void crash_guard_init(struct crash_guard *guard, struct docket *docket, struct ledger *ledger)
{
    guard->docket = docket;
    guard->ledger = ledger;
    if (!estate_is_inherited())
        return;
    AUTO_CHANGE struct change change = {0};
    for (struct in_flight_file *judged = docket->files; judged < docket->files + MOST_IN_FLIGHT;
         judged++) {
        if (atomic_exchange(&judged->crashes, 0) > 0) {
            const struct note_key key = {NOTE_FILE_CRASHES, judged->file, 0};
            struct file_crashes known;
            uint64_t earlier = LEDGER_READ(ledger, key, &known, NULL) ? known.count : 0;
            const struct file_crashes crashes = {earlier + 1, judged->version, monotonic_ms()};
            CHANGE_PUT(&change, key, &crashes);
        }
        judged->version = 0;
    }
    ledger_commit(ledger, &change);
    AUTO_NOTE_KEYS struct note_keys keys = ledger_list(ledger, NOTE_FILE_CRASHES);
    guard->any = keys.count > 0;
}

void crash_guard_reset(struct crash_guard *guard)
{
    AUTO_NOTE_KEYS struct note_keys keys = ledger_list(guard->ledger, NOTE_FILE_CRASHES);
    for (size_t i = 0; i < keys.count; i++)
        ledger_delete(guard->ledger, keys.items[i]);
    guard->any = false;
}

bool crash_guard_bars(struct crash_guard *guard, const struct file_status *status,
                      int64_t *retry_in)
{
    struct file_crashes crashes;
    *retry_in = NEVER;
    if (!guard->any)
        return false;
    const struct note_key key = {NOTE_FILE_CRASHES, file_id_hash(status->id), 0};
    if (!LEDGER_READ(guard->ledger, key, &crashes, NULL) || crashes.count < CRASHES_TO_BAR)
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
    struct in_flight_file *files = guard->docket->files;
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
