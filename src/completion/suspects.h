/* Keeps a file whose judging has crashed two servers away from the strategy. Any thread may call.
 */
#pragma once

#include "catalog/source_file.h"
#include "os/crash.h"
#include "os/ledger.h"

enum { MOST_HEARINGS = 2048 }; /* more than there can be threads */

/* A file that a thread is judging. */
struct hearing {
    _Alignas(64) _Atomic uint64_t version; /* 0 if the slot is free */
    uint64_t file;
    atomic_uint crashes;
};

/* In the estate. */
struct docket {
    struct hearing hearings[MOST_HEARINGS];
};

struct suspects {
    struct docket *docket;
    struct ledger *ledger;
    atomic_bool any;
};

/* For a server that ran _exit, which no handler sees: blames every file that was being judged,
 * unless one is blamed already. Before suspects_init. */
void docket_blame_all(struct docket *docket);
/* Takes note of the file that the last server crashed on, if there is one. */
void suspects_init(struct suspects *suspects, struct docket *docket, struct ledger *ledger);
void suspects_pardon(struct suspects *suspects);
/* If so, *retry_in is how soon that ends though the file stays as it is; or NEVER. */
bool suspects_bar(struct suspects *suspects, const struct file_status *status, int64_t *retry_in);

struct hearing *hearing_open(struct suspects *suspects, const struct file_status *status,
                             struct crash_mark *mark);
void hearing_close(struct hearing *hearing, struct crash_mark *mark);
