/* The index: every completed file of the source, the name that consumers get it under, and who is
 * still owed it. It is a database of its own, made once there are consumers or retention. The
 * watcher keeps it up to date, so a caller who must see what has just happened waits for that
 * first. Any thread may call.
 *
 * A consumer goes by a number, which its name keeps for good. */
#pragma once

#include "base/bus.h"
#include "base/json.h"
#include "base/os/rights.h"
#include "base/time/clock.h"
#include "files/completion/completion.h"
#include "files/watcher/observer.h"
#include "ship/archive/manifest.h"
#include "ship/consumer_config.h"
#include "state/index_rows.h"

enum { MOST_CONSUMER_NUMBERS = 1000 };

struct index;

/* Borrowed. */
struct index_options {
    const char *state_path, *instance;
    int source;
    struct clock *clock;
    struct bus *bus;
    /* Asks for a whole pass of the watcher. */
    void (*refresh)(void *context);
    void *context;
    struct completion *completion;
};

NEVER_NULL struct index *index_new(const struct index_options *options);
/* After the clock has stopped: `refresh` is not called any more. */
void index_stop(struct index *index);
/* Stop the watcher first. */
void index_free(struct index *index);
/* Takes over the reference. Have the watcher make a whole pass next. After a failure nothing is
 * offered or taken, and it is tried again. */
int index_set_consumer_config(struct index *index, struct consumer_config *consumer_config,
                              struct error *error);
/* A reference, for the caller to release. */
struct consumer_config *index_consumer_config(struct index *index);
NEVER_NULL const struct source_observer *index_observer(struct index *index);
/* Before the watcher starts. `listener` is called with the index locked after each pass and each
 * acknowledgement, so it must be quick and not call back. */
void index_subscribe(struct index *index, void (*listener)(void *context), void *context);

/* Whether there are consumers or retention. */
bool index_is_needed(const struct index *index);
/* False if it is not known. */
bool index_digest_of(struct index *index, const struct source_file *file, struct digest *digest);
/* Waits until every large file has had a try at being read, or until `deadline`, which is
 * monotonic. They are offered with the watcher's next pass. */
void index_await_digests(struct index *index, int64_t deadline);
json_t *index_describe_digests(struct index *index);

/* Whether there are consumers, counting those that have left the settings while they were owed
 * files. */
bool index_keeps_debts(const struct index *index);
void index_list_dropped(struct index *index, struct strings *names);
/* Cancels the debts to such a one. Have the watcher make a whole pass next. */
int index_forget(struct index *index, const char *name, struct error *error);

/* Removals through the mount. */

/* Whether a consumer would be owed this file, were it completed, though the index has yet to see
 * it. */
bool index_may_owe_unseen(struct index *index, const struct source_file *file);
/* Before a regular file loses its name, so that it is held if it is owed; and if it then does not.
 */
void index_prepare_removal(struct index *index, const struct source_file *file);
void index_cancel_removal(struct index *index, const struct source_file *file);

/* Outboxes. */

bool index_has_consumers(const struct index *index);
/* ENOENT if there is no such consumer now, and EIO if the index cannot be used. */
int index_number_of(struct index *index, const char *name);
/* The user who alone may acknowledge, beside the mount's own. False if none is set. */
bool index_user_of(struct index *index, int consumer, uid_t *user);
/* What the consumer is owed under this path of its outbox, and at this path of the source. ENOENT
 * if nothing. From these two and the next on, a name that they give is never another file's. */
int index_find_shown(struct index *index, int consumer, const char *shown_path,
                     struct file_row *row);
int index_find_file(struct index *index, int consumer, const struct source_file *file,
                    struct file_row *row);
/* A consumer may be copying a file while that is compressed and removed. It can then still
 * acknowledge the name that it opened, so as not to get the copy too. The latest opens are
 * remembered. */
void index_note_open(struct index *index, int consumer, const struct file_row *row);
/* For such a name: the file that is gone, and its copy. EINPROGRESS while a file is being read
 * that may be the copy, and else ENOENT. */
int index_find_replaced(struct index *index, int consumer, const char *shown_path,
                        struct file_row *gone, struct file_row *copy);
/* Up to `most` with a serial above `after`, in that order, in one directory.
 */
int index_list(struct index *index, int consumer, const char *directory, int64_t after, size_t most,
               struct file_rows *rows);
/* As source_file_find, for a row that was listed. ENOENT unless that file is still owed. One that
 * is held has no directory. */
int index_open_owed(struct index *index, int consumer, const struct file_row *listed,
                    struct source_file *file);
/* To a row's file; for a held one, as it was. */
void index_find_way(struct index *index, const struct file_row *row, struct way *way);
/* With O_PATH, what stands for a directory of held files that the source may have lost. */
int index_open_held_directory(struct index *index, const char *path);
struct owners {
    uid_t *items; /* the caller's to free */
    size_t count, capacity;
};
/* The owners of files that are owed, perhaps to others only. */
int index_list_owners(struct index *index, int consumer, struct owners *owners);
/* As index_list, for one owner's files in any directory. Gives EAGAIN until a whole pass has ended,
 * since no one judges those files again. */
int index_list_of(struct index *index, int consumer, uid_t owner, int64_t after, size_t most,
                  struct file_rows *rows);
/* Has committed when it returns. `unlinked` says that the kernel knows that the name is gone. */
int index_acknowledge(struct index *index, int consumer, const struct file_row *row, bool unlinked);
/* What a destination has of a file. Borrows everything. */
struct stored_copy {
    const char *path; /* below the destination */
    int64_t size;
    struct digest digest; /* of the bytes there */
    bool is_converted;    /* so they do not unpack to the file's content */
};
int index_acknowledge_at(struct index *index, int consumer, const struct file_row *row,
                         const struct stored_copy *copy);

/* Adds the names of those who are owed a completed file. For one that the index has not seen as it
 * is, they are all whose `match` covers it. */
void index_list_owed(struct index *index, const struct source_file *file, struct strings *names);
/* Gives `object` a member for each consumer. */
void index_describe(struct index *index, json_t *object);

/* Archives, each of which goes by its consumer's `archive`. */

/* The path of its log. */
NEVER_NULL char *index_log_of(struct index *index, const struct file_row *row,
                              const struct source_file *file);
/* Just before it is acknowledged, which commits both. */
int index_note_archived(struct index *index, uint64_t archive, const struct file_row *row,
                        const struct manifest_entry *entry);

enum archived_state { ARCHIVED_NOT, ARCHIVED_UNLISTED, ARCHIVED };

/* Gives that state: whether the consumer has acknowledged it, and a stored manifest has its line.
 * *line stays NULL if it was acknowledged with none. */
int index_find_archived(struct index *index, const char *consumer, uint64_t archive, uint64_t id,
                        char **line, int64_t *manifest);
/* The lines for the logs below a directory that end with `name`, the latest first. */
int index_list_archived(struct index *index, uint64_t archive, const char *directory,
                        const char *name, struct strings *lines);
/* When the last file of a log was written that an archive has, of those before then; or 0. */
int64_t index_last_archived(struct index *index, const char *log, int64_t before_ns);
/* Adds the held files as archives_list_files would, each with an outbox as its destination. */
int index_describe_held(struct index *index, const char *outboxes, json_t *files);
/* 0 if the archive never got it. */
int64_t index_archived_serial(struct index *index, uint64_t archive, uint64_t id);
/* Takes an acknowledgement back. 1 if the file or a copy is still here, and else 0. */
int index_owe_again(struct index *index, const char *consumer, int64_t serial);

struct manifest_text {
    char *path;
    struct buffer text;
};

void manifest_text_free(struct manifest_text *manifest);
#define AUTO_MANIFEST_TEXT __attribute__((cleanup(manifest_text_free)))
/* Puts all lines into manifests. `folder` is for the first of a chain. */
int index_gather_manifests(struct index *index, uint64_t archive, const char *folder);
int index_read_manifest(struct index *index, uint64_t archive, int64_t number,
                        struct manifest_text *manifest);
/* 1 with one that is yet to be stored, or else 0. */
int index_next_manifest(struct index *index, uint64_t archive, struct manifest_text *manifest);
/* 1 if the archive has a manifest of that path, and else 0. */
int index_note_manifest(struct index *index, uint64_t archive, const char *path, bool is_stored);
int index_list_manifests(struct index *index, uint64_t archive, struct strings *paths);

/* Retention. */

/* For read-only queries, each of which should be short. NULL while it cannot be used, and until a
 * whole pass has ended under the settings in force. */
struct database *index_database(struct index *index);
/* The time from which its age counts. */
int64_t index_aged_from(struct index *index, const struct source_file *file);
/* On disk, of all completed files. */
int64_t index_completed_bytes(struct index *index);
enum clearance {
    CLEARANCE_REFUSED,
    CLEARANCE_IF_UNCHANGED, /* it may have other bytes than were acknowledged */
    CLEARANCE_GIVEN,
};

/* Whether the index has the file as it is, completed, and no consumer is owed it or a copy of it.
 * If so, that is durable, and its row is in `row`. `file` has a descriptor. */
enum clearance index_clearance(struct index *index, const struct source_file *file,
                               struct file_row *row);
bool index_is_cleared(struct index *index, const struct source_file *file, struct file_row *row);
/* For CLEARANCE_IF_UNCHANGED: reads the file. EBUSY if it differs, and is to be offered again, and
 * EAGAIN if it has changed too lately to tell. */
int index_check_bytes(struct index *index, const struct source_file *file,
                      const struct file_row *row, const atomic_bool *stopping);
