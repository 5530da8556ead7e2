/* The helper process that raises inotify events in the mount. The kernel raises them only for calls
 * made through it, and a server that waited on its own mount could not be killed.
 *
 * The helper renames a name to or from a *hidden directory*, which only it can look up. Any server
 * that does not expect such a rename refuses it, as that is no node. It makes no other change.
 */
#pragma once

#include <limits.h>

#include "base/os/process.h"

/* Followed by the mount point and the hidden directory's name, it makes the program a helper. */
#define NOTIFY_HELPER_OPTION "--raise-inotify-events"

enum notify_action {
    NOTIFY_ARRIVAL,   /* IN_MOVED_TO */
    NOTIFY_DEPARTURE, /* IN_MOVED_FROM */
    NOTIFY_LOOKUP, /* no event: puts a directory back that an arrival has pushed out of the cache */
};

struct notify_helper {
    struct process process;
    int socket;
};

/* It ends with the calling thread. */
int notify_helper_start(const char *mountpoint, const char *hidden, struct notify_helper *helper,
                        struct error *error);
void notify_helper_stop(struct notify_helper *helper);
/* `path` is below the mount point. Waits for the outcome, or until `stop` is readable. EPIPE if
 * the helper is to be stopped. */
int notify_helper_ask(const struct notify_helper *helper, enum notify_action action,
                      const char *path, int stop);

/* The helper's own main function. */
int notify_helper_run(const char *mountpoint, const char *hidden);
