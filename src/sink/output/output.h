/* One output file, from its creation to its final name. It belongs to one thread at a time: the
 * writer that has claimed it, and then the closer. Any thread may hold it, sync it, and ask for its
 * state. */
#pragma once

#include "base/os/thread.h"
#include "config/keys.h"
#include "sink/output/markers.h"

enum output_state {
    OUTPUT_OPEN,     /* takes bytes */
    OUTPUT_SYNCING,  /* takes no more, and is not durable yet */
    OUTPUT_RESCUING, /* needs a copy, because a sync has failed or it has lost its name */
    OUTPUT_COPYING,  /* is durable, and needs a copy: to compress it, or on another file system */
    OUTPUT_COPIED,   /* its copy is durable, and replaces it */
    OUTPUT_RENAMED,  /* has its final name, which is not durable yet */
    OUTPUT_DONE,     /* is final, queued for delivery, or gone */
};

/* Where an output is to end up. */
struct aim {
    const char *destination;     /* NULL for local */
    const char *directory;       /* as a template gave it */
    const char *prefix, *suffix; /* for <prefix>_<uuid><suffix> */
    const char *name,
        *split; /* if set, this name instead; if it is taken, a UUID goes at `split` */
    enum compression compression;
    const char *marker; /* the success marker that waits for it, or NULL */
    int64_t deadline;   /* of that marker */
};

struct output;

/* Both start open, with one reference. The first has no file yet; the second takes over `row`. */
NEVER_NULL struct output *output_new(const struct store *store, struct markers *markers,
                                     struct owner owner, uid_t spender);
NEVER_NULL struct output *output_adopt(const struct store *store, struct markers *markers,
                                       struct output_row *row);
struct output *output_hold(struct output *output);
/* Leaves the file on disk as it is. */
void output_release(struct output *output);

/* Its row's id, which never changes. */
uint64_t output_key(const struct output *output);
enum output_state output_state(const struct output *output);
/* The only way in which that changes. */
void output_enter(struct output *output, enum output_state state);
/* For its present holder to read and to change. */
NEVER_NULL struct output_row *output_row(struct output *output);
NEVER_NULL const struct store *output_store(const struct output *output);
uid_t output_spender(const struct output *output);
/* A time in monotonic_ns() at which its first temporary name was there. */
int64_t output_named_at(const struct output *output);
/* The permissions that it must get with its final name; negative if it has them. */
int output_final_mode(const struct output *output, const struct stat *status);

/* May be repeated. A marker that it held before is let go, unless the new aim keeps it. */
int output_aim(struct output *output, const struct aim *aim, bool keep_marker);
/* For one whose row has another aim so far. */
void output_note_aim(const struct output *output, struct transaction *transaction);
/* Deletes every shared record of the output with this key. */
void output_forget(struct transaction *transaction, uint64_t key);
/* As temporary_create. */
int output_create(struct output *output, const char *prefix, const char *suffix);
/* See base/records/stamp.h. A failure is only logged: the records matter more. */
void output_stamp(struct output *output, const char *log, struct slice rules);
/* Removes the file and its row. */
void output_discard(struct output *output);
/* Lets go of its marker: one that has `earned` it as a file of the marker's directory, or not. */
void output_leave_marker(struct output *output, bool earned);

/* A descriptor that stays open until unpinned. ESTALE if the file is no longer where it was made.
 */
int output_pin(struct output *output);
void output_unpin(struct output *output);
void output_close_descriptor(struct output *output);
/* Accounts for a remote file's new size. ENOSPC if it would grow past the spool's limit. */
int output_reserve(struct output *output, int64_t size);
int64_t output_reserved(const struct output *output);
/* Gives up its share of the spool's count, for the caller to settle. */
int64_t output_take_reserve(struct output *output);
/* Out of that user's share of the disk. `fd` is the pinned one. */
int output_write(struct output *output, int fd, uid_t user, struct slice bytes, int64_t offset);
int output_truncate(struct output *output, int64_t size);
int output_set_owner(struct output *output, struct owner owner);

/* Makes its content and temporary name durable, so that no one has to wait for its turn with the
 * closer. EINPROGRESS once that is the closer's to do. */
int output_sync(struct output *output);
/* For the closer: keeps those syncs away, and with that held, makes the content durable. */
struct mutex *output_sync_lock(struct output *output);
int output_sync_last(struct output *output);
/* Whether a sync has failed, after which a later one proves nothing. */
bool output_sync_has_failed(const struct output *output);
