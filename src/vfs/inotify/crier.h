/* The helper process that raises inotify events in the mount. The kernel raises them only for calls
 * made through it, and a server that waited on its own mount could not be killed.
 *
 * The crier renames a name to or from a *wing*: a directory that only it can look up. Any server
 * that does not expect such a rename refuses it, as the wing is no node. It makes no other change.
 */
#pragma once

#include <limits.h>

#include "os/process.h"

/* Followed by the mount point and the wing's name, it makes the program a crier. */
#define CRIER_OPTION "--raise-inotify-events"

enum cry {
    CRY_ARRIVAL,   /* IN_MOVED_TO */
    CRY_DEPARTURE, /* IN_MOVED_FROM */
    CRY_LOOKUP,    /* no event: puts a directory back that an arrival has pushed out of the cache */
};

struct crier {
    struct process process;
    int socket;
};

/* It ends with the calling thread. */
int crier_start(const char *mountpoint, const char *wing, struct crier *crier, struct error *error);
void crier_stop(struct crier *crier);
/* `path` is below the mount point. Waits for the outcome, or until `stop` is readable. EPIPE if
 * the crier is to be stopped. */
int crier_cry(const struct crier *crier, enum cry cry, const char *path, int stop);

/* The crier's own main function. */
int crier_run(const char *mountpoint, const char *wing);
