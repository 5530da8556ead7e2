/* Entries as this folder sees them, and no other. Its files call in this order: names.c,
 * bookkeeping.c, resumption.c, handles.c, entry.c. */
#pragma once

#include "base/os/allowance.h"
#include "base/os/log.h"
#include "base/os/thread.h"
#include "base/time/timed_job.h"
#include "sink/journal/journals.h"
#include "sink/namespace/entry.h"

#define KILLED "its writer was killed"

/* Under its entry's own lock. */
struct entry_handle {
    struct list_link link;
    struct entry *entry;
    uint64_t number;
    struct shared_handle own, noted;
    uid_t user; /* these two as in `own`, for reading without its lock */
    pid_t opener;
    char *path; /* when it was opened: a logger's rotation does not change where records go */
    uint64_t attributes_version;
    struct writer *writer; /* its journal's, if it has one */
    struct journal *journal;
    struct whole_file *whole;
    bool charged;      /* to its user's open files */
    int64_t opened_at; /* monotonic */
    int64_t written;   /* bytes of records, under this server */
    /* Under the lock of struct entries: in its `direct` or `journaled`, if it writes. */
    struct list_link among_writers;
};

struct entry {
    struct named name; /* in its parent's children */
    struct entries *entries;
    char *target; /* of a symbolic link, unless it is that of a DynamicUser */
    int64_t birth_ns;
    /* Under the lock of struct entries. */
    /* A hard link is an entry that only stands for its `file`, and is among that one's
     * `other_names`. A file is not removed while it has any. */
    struct entry *file;
    struct list other_names;
    struct list_link among_names;
    bool has_log; /* a directory in which a file has been appended to, */
    uid_t logger; /* last by this user */
    struct list_link everywhere;
    struct entry *parent; /* NULL for the root, and once removed */
    struct hash children;
    uint64_t references; /* its parent has one */
    struct stat status;
    struct buffer attributes;
    struct deadline expiry;
    uint64_t made_by; /* a request */
    uid_t last_writer;
    uid_t maker;      /* who pays for its memory */
    int64_t charged;  /* that much, while it has a name */
    mode_t concealed; /* once removed: the permissions that its directories had made void */
    bool removed;
    atomic_bool named_sink, is_leaving;
    atomic_uint readers; /* its handles that do not write */
    int lock_anchor;
    /* Held during I/O. */
    struct mutex io;
    struct list handles;
    struct whole_file *whole; /* open, or waiting for its rename */
    bool streaming;           /* its open writers write records */
    enum bookkeeping bookkeeping;
    struct last_write last_write;
    atomic_uint journals;
    atomic_uint brief_opens;   /* in a row */
    _Atomic int64_t closed_at; /* monotonic */
    struct transaction transaction;
};

struct entries {
    struct entries_options options;
    struct timed_job *expiry;
    struct log_limit refusals;
    _Atomic uint64_t attributes_version;
    atomic_size_t handles;
    struct allowance *open_files, *memory;
    struct mutex lock;
    struct entry *root;
    struct list all, direct, journaled;
    struct heap expiries;
    struct hash resumed_entries, resumed_handles; /* by number, until entries_end_resumption */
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
/* The same with no directory yet, under a number that it has. */
NEVER_NULL struct entry *entry_allocate(struct entries *entries, uint64_t number,
                                        struct owner owner);
/* Commit to the shared store what this lock guards. */
void entry_put_name(const struct entry *entry, struct transaction *transaction);
void entry_note_name(const struct entry *entry);
void entry_note_attributes(const struct entry *entry);
/* Makes `name` a hard link to `file`. */
void entry_stand_for(struct entry *name, struct entry *file);
/* What has that name, or what it is a hard link to; or NULL. */
struct entry *entry_find(const struct entry *directory, const char *name);
/* Makes the directories of `path` that are missing. */
NEVER_NULL struct entry *directory_at(struct entries *entries, const char *path);
void entry_free(struct entry *entry);
void entry_attach(struct entry *entry, struct entry *directory, const char *name);
/* Takes it out of its directory, whose reference passes to the caller. */
void entry_detach(struct entry *entry);
NEVER_NULL char *entry_path(const struct entry *entry);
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
void entry_finish_whole(struct entry *entry, const struct origin *origin, const char *cause);
int entry_pass_on_owner(struct entry *entry);

/* Whether it is a file that a logger keeps for itself, and which is therefore never set aside.
 * Both need the entry's own lock. */
bool entry_is_bookkeeping(struct entry *entry);
void entry_discard_whole(struct entry *entry);
/* Such files wait in the database between mounts. This needs the entry's own lock, and leaves
 * what it cannot save to be set aside. */
void bookkeeping_save(struct entry *entry);

/* Commits to the shared store what the entry's own lock guards, and one of its handles if given. */
void entry_note_content(struct entry *entry, struct entry_handle *handle);
/* Sets the time after which it goes away, from what it has open or waiting. */
void entry_linger(struct entry *entry);
void handle_join_whole(struct entry_handle *handle);
/* Enters it in the right list of writers. Takes the lock of struct entries. */
void handle_enlist(struct entry_handle *handle);

/* After a change of owners, attributes or names: passes it on to the writers that have journals,
 * which no write would. A failure shows with their records. Needs no lock to be held. */
void entries_inform_journals(struct entries *entries);

int entries_resume(struct entries *entries);
void entry_close_handles(struct entry *entry, bool writers_gone);
