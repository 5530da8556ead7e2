/* Looking at what an archive holds. Any thread may call. */
#pragma once

#include "base/os/process.h"
#include "ship/archive/manifest.h"
#include "ship/delivery/remote_store.h"

enum stored_state { STORED_WHOLE, STORED_MISSING, STORED_CHANGED };

/* These two give an enum stored_state. This one goes by the size alone. */
int stored_look(struct remote_store *store, const struct manifest_entry *entry,
                struct error *error);
/* This one digests its bytes, and also writes them to `copy` unless that is negative. It adds to
 * *progress as it goes, unless that is NULL. */
int stored_read(struct remote_store *store, const struct manifest_entry *entry, int copy,
                _Atomic int64_t *progress, struct error *error);

/* Of all files below a directory, by an rclone of its own: the one that takes calls would hold the
 * whole answer in memory. Its names may be in rclone's own encoding. */
struct stored_listing {
    struct process process;
    int output;
};

int stored_listing_begin(const struct remote_store *store, const char *directory,
                         struct stored_listing *listing, struct error *error);
/* Follows each beginning that has succeeded. With no `visit`, it gives the listing up. A directory
 * that is missing has no files. */
int stored_listing_end(struct stored_listing *listing,
                       void (*visit)(const char *path, int64_t size, void *context), void *context,
                       struct error *error);
