/* Entries as this folder sees them, and no other. Its files call in this order: names.c,
 * metadata.c, handles.c, directories.c, entry.c. */
#pragma once

#include "os/allowance.h"
#include "os/log.h"
#include "sink/namespace/entry.h"
#include "sink/stream/whole.h"
#include "time/chore.h"

/* A whole file, and the open handles that write to it. */
struct draft {
    struct whole *whole;
    unsigned writers;
};

struct entry {
    struct named name; /* in its parent's children */
    struct entries *entries;
    /* Under the lock of struct entries. */
    struct list_link everywhere;
    struct entry *parent; /* NULL for the root, and once removed */
    struct hash children;
    uint64_t references; /* its parent has one */
    struct stat status;
    struct buffer attributes;
    struct deadline expiry;
    uid_t last_writer;
    uid_t maker;      /* who pays for its memory */
    int64_t charged;  /* that much, while it has a name */
    mode_t concealed; /* once removed: the permissions that its directories had made void */
    bool removed;
    atomic_bool named_sink;
    int lock_anchor;
    /* Held during I/O, and taken before the other lock. */
    pthread_mutex_t io;
    struct list handles;
    struct draft *draft; /* open, or waiting for its rename */
    bool streaming;      /* its open writers write records */
};

struct entries {
    struct entries_options options;
    struct chore *expiry;
    struct log_limit refusals;
    _Atomic uint64_t attributes_version;
    atomic_size_t handles;
    struct allowance *open_files, *memory;
    pthread_mutex_t lock;
    struct entry *root;
    struct list all;
    struct heap expiries;
};

/* An origin that owns its strings. */
struct owned_origin {
    struct origin origin;
    char *path;
    struct buffer attributes;
};

void owned_origin_free(struct owned_origin *owned);
#define AUTO_ORIGIN __attribute__((cleanup(owned_origin_free)))
struct owned_origin entry_origin(struct entry *entry);

/* These need the lock of struct entries. */
NEVER_NULL struct entry *entry_add(struct entries *entries, struct entry *directory,
                                   const char *name, struct owner owner);
void entry_free(struct entry *entry);
void entry_attach(struct entry *entry, struct entry *directory, const char *name);
/* Takes it out of its directory, whose reference passes to the caller. */
void entry_detach(struct entry *entry);
NEVER_NULL char *entry_path(const struct entry *entry);
struct owner entry_owner(const struct entry *entry);
/* The permissions of a file that its directories make void, and that its output must lack. */
mode_t entry_concealed(const struct entry *entry);
/* Brings what its maker pays up to date. False if that is more than is allowed. */
bool entry_charge(struct entry *entry);
void entry_touch(struct entry *entry, bool content);
/* A closed file goes away after `linger`; NEVER keeps it. */
void entry_expire_in(struct entry *entry, int64_t linger);
/* Commits a directory's row. */
int directory_save(struct entry *directory);
/* Commits the rows of a directory and all below it, which were at `old_path`. */
int directory_save_moved(struct entry *directory, const char *old_path);
int directories_load(struct entries *entries);

/* These two need the entry's own lock. The first publishes a whole file that no one has open and
 * that has no staging name; with a `cause`, it sets it aside whatever its name. */
void entry_finish_draft(struct entry *entry, const struct origin *origin, const char *cause);
int entry_pass_on_owner(struct entry *entry);

void entry_close_handles(struct entry *entry, bool writers_gone);
