/* What is known about each file of the source: how far it has been read, its override and its
 * marks. The knowledge follows the file through renames and restores, and is dropped when its
 * content is no longer what was read. Any thread may call; a look never waits for the database. */
#pragma once

#include "base/bus.h"
#include "base/heap.h"
#include "files/catalog/rotations.h"
#include "files/catalog/source_file.h"
#include "state/catalog_rows.h"
#include "state/shared_store.h"

struct progress {
    int64_t offset;
    int64_t read_at; /* NEVER if no read has counted */
    bool read_to_end, modified_since_read, published;
    enum override override;
    uint64_t handled; /* the source_file_version for which on.completed has succeeded */
};

#define PROGRESS_NONE ((struct progress){.read_at = NEVER, .modified_since_read = true})

struct catalog;

/* Borrows everything; `source` is the root directory. Marks the sink's files as published when the
 * bus tells of them. */
int catalog_new(struct database *database, int source, struct bus *bus, struct catalog **catalog,
                struct error *error);
/* Saves what is left. */
void catalog_free(struct catalog *catalog);
/* For what else is known of files and is to outlive the server. */
struct shared_store *catalog_shared_store(struct catalog *catalog);
struct rotations *catalog_rotations(struct catalog *catalog);

struct progress catalog_look(struct catalog *catalog, const struct source_file *file);
/* The same, and quicker for the files of one pass over a directory, which `listing` numbers; or 0.
 */
struct progress catalog_look_listed(struct catalog *catalog, const struct source_file *file,
                                    uint64_t listing);
/* Whether catalog_may_overrule holds for the entries of this directory. */
bool catalog_can_prefilter(int directory, uint64_t listing);
/* False if the file of a directory entry surely has no override, and is not published. */
bool catalog_may_overrule(struct catalog *catalog, const char *path, uint64_t inode);

/* Counts a read of `size` bytes at `from`; `bytes` may be NULL. `file` is readable, and
 * its status is from before the read. True if the offset has just reached the end. */
bool catalog_note_read(struct catalog *catalog, const struct source_file *file, int64_t from,
                       const char *bytes, int64_t size, int64_t now);
/* Has committed when it returns. */
int catalog_note_truncation(struct catalog *catalog, const struct source_file *file);
/* Durable when it returns. Publishes EVENT_CHANGED. */
int catalog_set_override(struct catalog *catalog, const struct source_file *file,
                         enum override override);
void catalog_set_handled(struct catalog *catalog, const struct source_file *file, uint64_t version);
/* For a file that has lost its last name. */
void catalog_forget(struct catalog *catalog, struct file_id id);
