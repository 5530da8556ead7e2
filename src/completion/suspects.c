#include "completion/suspects.h"

#include "catalog/notes.h"
#include "os/now.h"
#include "util/duration.h"
#include "util/hash.h"

enum { CRASHES_TO_BAR = 2, CRASHES_TO_PACE = 4 };

/* A busy log changes all the time, and would otherwise crash a server with every line. */
#define PACE MINUTE

struct suspect {
    uint64_t crashes, version; /* the one that crashed last */
    int64_t crashed_at;        /* monotonic */
};

void docket_blame_all(struct docket *docket)
{
    for (size_t i = 0; i < MOST_HEARINGS; i++)
        if (docket->hearings[i].crashes > 0)
            return;
    for (size_t i = 0; i < MOST_HEARINGS; i++)
        docket->hearings[i].crashes = docket->hearings[i].version != 0;
}

void suspects_init(struct suspects *suspects, struct docket *docket, struct ledger *ledger)
{
    suspects->docket = docket;
    suspects->ledger = ledger;
    if (!estate_is_inherited())
        return;
    AUTO_CHANGE struct change change = {0};
    for (struct hearing *hearing = docket->hearings; hearing < docket->hearings + MOST_HEARINGS;
         hearing++) {
        if (atomic_exchange(&hearing->crashes, 0) > 0) {
            const struct note_key key = {NOTE_SUSPECT, hearing->file, 0};
            struct suspect known;
            uint64_t earlier = LEDGER_READ(ledger, key, &known, NULL) ? known.crashes : 0;
            const struct suspect suspect = {earlier + 1, hearing->version, monotonic_ms()};
            CHANGE_PUT(&change, key, &suspect);
        }
        hearing->version = 0;
    }
    ledger_commit(ledger, &change);
    AUTO_NOTE_KEYS struct note_keys keys = ledger_list(ledger, NOTE_SUSPECT);
    suspects->any = keys.count > 0;
}

void suspects_pardon(struct suspects *suspects)
{
    AUTO_NOTE_KEYS struct note_keys keys = ledger_list(suspects->ledger, NOTE_SUSPECT);
    for (size_t i = 0; i < keys.count; i++)
        ledger_delete(suspects->ledger, keys.items[i]);
    suspects->any = false;
}

bool suspects_bar(struct suspects *suspects, const struct file_status *status, int64_t *retry_in)
{
    struct suspect suspect;
    *retry_in = NEVER;
    if (!suspects->any)
        return false;
    const struct note_key key = {NOTE_SUSPECT, file_id_hash(status->id), 0};
    if (!LEDGER_READ(suspects->ledger, key, &suspect, NULL) || suspect.crashes < CRASHES_TO_BAR)
        return false;
    if (suspect.version == source_file_version(status))
        return true;
    *retry_in = suspect.crashed_at + PACE - monotonic_ms();
    return suspect.crashes >= CRASHES_TO_PACE && *retry_in > 0;
}

struct hearing *hearing_open(struct suspects *suspects, const struct file_status *status,
                             struct crash_mark *mark)
{
    static _Thread_local size_t usual;
    uint64_t version = source_file_version(status);
    struct hearing *hearings = suspects->docket->hearings;
    while (!atomic_compare_exchange_strong(&hearings[usual].version, &(uint64_t){0}, version))
        usual = (usual + 1) % MOST_HEARINGS;
    hearings[usual].file = file_id_hash(status->id);
    crash_mark(mark, &hearings[usual].crashes);
    return &hearings[usual];
}

void hearing_close(struct hearing *hearing, struct crash_mark *mark)
{
    crash_unmark(mark);
    atomic_store_explicit(&hearing->version, 0, memory_order_release);
}
