/* Keeps two uploads from going to one name at once, since rclone can neither write nor rename on
 * the condition that a name is free.
 *
 * Those of one mount follow each other. Between mounts, each puts an empty file for the name into
 * a directory, and then lists that. Of two that overlap, at least one sees the other's, and takes
 * another name. A mount that may not list or delete reserves all names for good, if it is the first
 * to do so, and otherwise always takes another. */
#pragma once

#include "base/list.h"
#include "ship/delivery/remote_store.h"

/* Borrows its texts. */
struct reservation {
    const char *path, *begun; /* the second is that of an earlier try, or NULL */
    const char *holder;       /* tells this mount's files apart, and is the same at each try */
    const char *state_path;   /* tells this host's mounts apart */
    /* The rest starts zeroed. */
    struct list_link link;
    uint64_t key;
    bool is_listed;
    char *file; /* at the store; or NULL */
};

/* Before `path` is looked at. 1 if the name may be sent to, and else 0. Whatever the result,
 * reservation_end must follow. */
int reservation_make(struct remote_store *store, struct reservation *reservation,
                     struct error *error);
/* Gives `result`, the upload's, or a failure of its own. After a failed upload the reservation
 * stays at the store, which may still be writing, until its holder makes the next. */
int reservation_end(struct remote_store *store, struct reservation *reservation, int result,
                    struct error *error);
