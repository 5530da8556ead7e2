/* How the hosts that share a destination tell each other how far they are. Each keeps one empty
 * file in a folder there, named HOST@TIME: it has delivered all of its files for the directories
 * whose deadline is TIME, in milliseconds, or earlier. */
#pragma once

#include "ship/delivery/remote_store.h"

struct host_progress {
    struct remote_store *store;
    const char *folder;
    struct strings names; /* the caller's to free */
};

int host_progress_read(struct host_progress *progress, struct error *error);
/* As of that reading; 0 if the host has never signed. */
int64_t host_progress_time_of(const struct host_progress *progress, const char *host);
int host_progress_write(const struct host_progress *progress, const char *host, int64_t time,
                        struct error *error);
