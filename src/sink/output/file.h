/* An output file on disk, with its row in the database. Its descriptor may be closed between uses.
 * Only pinning and syncing are for several threads at once. */
#pragma once

#include "sink/output/markers.h"
#include "sink/output/store.h"

struct output_file {
    struct output_row row;
    struct owner owner;
    uid_t spender;         /* whose share of the disk it takes */
    struct marker *marker; /* that waits for it, or NULL */
    int64_t spooled;       /* its share of store->spooled */
    bool knows_owner;      /* false after recovery */
    bool row_outdated;     /* its new final place is saved once its content is durable */
    atomic_bool name_synced;
    atomic_bool suspect; /* a sync has failed, so a later one proves nothing: it must be copied */
    char *final_path;    /* once it has been renamed */
    int64_t final_size;
    /* Under the store's descriptors_lock. */
    struct list_link idle;
    int fd;
    unsigned pins;
};

/* Gives it an id. */
void output_file_init(struct store *store, struct output_file *file, struct owner owner);
/* Says where it will end up. `directory` is what a template gave. */
int output_file_aim(struct store *store, struct output_file *file, const char *destination,
                    const char *directory);
/* Makes it, once aimed and named, in its row's directory if that is set; or in the spool, if it is
 * remote or `prefix` is NULL. Records get _tmp_<prefix>_<n><suffix>, with the first free n from
 * *index. */
int output_file_create(struct store *store, struct output_file *file, const char *prefix,
                       const char *suffix, unsigned *index);
/* Removes the file and its row. */
void output_file_discard(struct store *store, struct output_file *file);
/* Frees its memory and descriptor only. */
void output_file_destroy(struct store *store, struct output_file *file);

/* A descriptor for reading and writing that stays open until unpinned. ESTALE if the file is no
 * longer where it was made. */
int output_file_pin(struct store *store, struct output_file *file);
void output_file_unpin(struct store *store, struct output_file *file);
void output_file_close(struct store *store, struct output_file *file);

/* While a file is temporary its owner can read and write it, so that it can be opened again. */
int output_file_apply_owner(int fd, struct owner owner, bool temporary);
/* Makes its content and its name durable. */
int output_file_sync(struct store *store, struct output_file *file);
/* Accounts for a remote file's new size. ENOSPC if it would grow past the spool's limit. */
int output_file_reserve(struct store *store, struct output_file *file, int64_t size);

uint64_t output_identity(const struct file_status *status);
/* Opens the regular file `name`, and no device or link put in its place. */
int output_open(int directory, const char *name, struct file_status *status);
/* Makes a temporary file out of the spender's share of the disk, and returns a descriptor. */
int output_create(int directory, const char *name, uid_t spender, struct owner owner);
/* For a file whose row goes next: one that outlived its row would be taken for a stray. */
int remove_durably(int directory, const char *name);
