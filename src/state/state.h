/* The state folder: private to its owner, and used by one mount at a time. */
#pragma once

#include "state/database.h"
#include "state/shared_layouts.h"

/* Read-only once open. */
struct state {
    char *path;
    int directory; /* negative if a full disk kept it from being made */
    struct state_writer *writer;
    struct database *database;
    char *instance;         /* a UUID that lasts as long as the folder */
    char *boot;             /* the kernel's id of this boot */
    bool machine_restarted; /* or a disk was mounted anew, so unsynced writes may be missing */
};

/* The folder for `source` when none is given. */
int state_default_path(const char *source, char **path, struct error *error);
/* Waits a while for an earlier daemon that is unmounted but still closing its files.
 * On a full disk it succeeds, with a database that refuses writes until there is room. */
int state_open(const char *path, const char *source, const char *mountpoint,
               struct shared_state_folder *shared, struct state **state, struct error *error);
/* Before shared_state_close_unclaimed. */
void state_claim_descriptors(const struct shared_state_folder *shared);
/* Notes that what the last mount left has been dealt with. */
int state_mark_recovered(struct state *state);
void state_close(struct state *state);
