/* Decides whether two files are the same: their digests are equal, and one came from the other.
 *
 * A file has an *identity* (its inode and birth), a *version* (that with its size and modification
 * time) and a *digest*. The first two only ever save reading it. When unsure, files are different,
 * so that both are shipped. These functions look at nothing but their arguments. */
#pragma once

#include "files/watcher/observer.h"
#include "state/index_rows.h"

bool match_is_version(const struct file_row *row, const struct file_status *status);
/* For a row of the file's version: how sure it is that the bytes are still those of the row. With
 * TRUST_NONE the file must be read. */
enum trust match_trust(const struct file_row *row, const struct file_status *status,
                       enum activity activity);
/* Whether the row's file has been written since. It is then another file, even if it comes to hold
 * the same bytes. */
bool match_is_rewrite(const struct file_row *row, const struct file_status *status,
                      enum activity activity);

/* The same for a file and all that can have come from it. */
uint64_t match_key(const char *path, const struct digest *digest);
/* Whether the row is from before there were digests, and has an `old_hash` as its key. */
bool match_is_old(const struct file_row *row);

enum relation {
    RELATION_NONE,
    RELATION_COPY, /* a second link, or compressed or unpacked: it gets a row with the same id */
    RELATION_SELF, /* renamed, touched or restored: it takes the row over */
};

struct match {
    enum relation relation;
    int rank; /* of several, the highest is the likeliest */
};

struct match_facts {
    bool row_is_there; /* the row's file is still at the row's path, which is not the file's */
    bool knows_births; /* so an inode that is used again has another identity */
    bool is_rehearsal; /* so `since` cannot be held against a file's time */
};

/* `file` has its content. */
bool match_has_bytes_of(const struct file_row *file, const struct file_row *row);
/* How `file` came from a row whose bytes it has, or that from it. */
struct match match_origin(const struct file_row *file, const struct file_row *row,
                          struct match_facts facts);
