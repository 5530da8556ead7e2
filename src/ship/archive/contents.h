/* What an archive should hold, by its manifests alone. */
#pragma once

#include "base/hash.h"
#include "ship/archive/stored.h"

struct archived_file {
    struct hash_link link; /* by its chain and id */
    struct manifest_entry entry;
    uint64_t chain, host; /* hashes of its manifest's folder, and of the one above that */
    int64_t manifest;
    int state; /* an enum stored_state, for the caller to set */
};

/* Starts zeroed. */
struct archive_contents {
    ARRAY(struct archived_file *) files; /* by path */
    struct strings manifests;            /* that are whole, by path */
    struct strings missing, changed;     /* manifests */
};

/* Tells of work that takes long, on the calling thread. */
typedef void progress_teller(size_t done, size_t count, void *context);

/* Calls `work` for each number below `count`, several at a time, until one fails. */
int archive_work_through(size_t count, int (*work)(size_t at, void *context, struct error *error),
                         progress_teller *tell, void *context, struct error *error);

int archive_contents_read(struct remote_store *store, struct archive_contents *contents,
                          progress_teller *tell, struct error *error);
/* The first with that path, as an index of `files`; their count if there is none. */
size_t archive_contents_find(const struct archive_contents *contents, const char *path);
bool archive_contents_has_manifest(const struct archive_contents *contents, const char *path);
void archive_contents_free(struct archive_contents *contents);
