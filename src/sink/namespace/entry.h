/* What programs see in sink/: directories that last, and files that stand for streams.
 * Any thread may call. Permissions are the caller's to check. */
#pragma once

#include <sys/stat.h>

#include "base/json.h"
#include "state/sink_rows.h"

struct clock;
struct streams;
struct journals;
struct entries;
struct entry;
struct entry_handle;

/* Borrowed. */
struct entries_options {
    const struct streams *streams;
    struct journals *journals;
    struct database *database;
    struct shared_store *shared_store;
    struct clock *clock;
    struct owner source; /* of the source's root */
};

/* With the entries and handles of the last server, if the shared state is inherited. */
int entries_new(const struct entries_options *options, struct entries **entries);
/* Stop the clock first. */
void entries_free(struct entries *entries);
/* At a new mount, after recovery: puts back the files that loggers keep for themselves. */
int entries_restore_bookkeeping(struct entries *entries);
/* Gives each named sink its directory. */
void entries_name_sinks(struct entries *entries, const struct strings *names);
/* At unmount: closes every handle, and sets aside what is unfinished. */
void entries_close_all(struct entries *entries, bool writers_gone);
struct entry *entries_root(struct entries *entries);
size_t entries_count_handles(struct entries *entries);
/* Adds an object to `array` for each writer that has no journal. */
void entries_describe_writers(struct entries *entries, json_t *array);

/* After a takeover, and until entries_end_resumption. An entry's number is its inode number, and it
 * comes with a reference. Both give NULL for what the last server had already let go of. */
struct entry *entries_find_resumed(struct entries *entries, uint64_t number);
struct entry_handle *entries_take_resumed_handle(struct entries *entries, uint64_t number);
/* Closes the handles that no one has taken, and finishes what the last server was in the middle of.
 */
void entries_end_resumption(struct entries *entries);

/* A `request` is the kernel's number for it. A call that is repeated with the same one, as after a
 * takeover, succeeds and has no second effect. */

/* These three give a reference. `owner.mode` includes the file type. */
int entry_lookup(struct entry *directory, const char *name, struct entry **entry);
int entry_create(struct entry *directory, const char *name, struct owner owner, uint64_t request,
                 struct entry **entry);
int entry_create_symlink(struct entry *directory, const char *name, const char *target,
                         struct owner owner, uint64_t request, struct entry **entry);
/* Gives it a further name. Its records go by its oldest. */
int entry_link(struct entry *entry, struct entry *directory, const char *name, uint64_t request);
/* Borrowed. NULL unless entry_create_symlink has made it. */
const char *entry_target(const struct entry *entry);
void entry_hold(struct entry *entry);
void entry_release(struct entry *entry, uint64_t references);

int entry_remove(struct entry *directory, const char *name, bool is_directory);
int entry_rename(struct entry *directory, const char *name, struct entry *new_directory,
                 const char *new_name, bool may_replace);
/* `visit` must not call back. */
void entry_list(struct entry *directory,
                void (*visit)(const char *name, const struct stat *status, void *context),
                void *context);

/* Whether it is about to be renamed out of the sink, so that its name must not be cached. */
bool entry_is_leaving(const struct entry *entry);
struct stat entry_stat(struct entry *entry);
int64_t entry_birth_ns(const struct entry *entry);
int entry_set_owner(struct entry *entry, struct owner owner);
int entry_set_times(struct entry *entry, struct timespec accessed, struct timespec modified);
int entry_truncate(struct entry *entry, int64_t size);
/* Copies its own attributes, packed. */
void entry_get_attributes(struct entry *entry, struct buffer *packed);
/* For the records of a `file` that lies elsewhere, as if its owner wrote them to `path`: adds the
 * attributes of the directories, and narrows its mode by them. EACCES if that user could not. */
int entry_admit(struct entry *root, const char *path, struct stat *file, struct buffer *attributes);
/* The same with no check, for a file that the kernel has let its owner write. */
void entry_inherit(struct entry *root, const char *path, struct stat *file,
                   struct buffer *attributes);
/* A value with no data removes. `flags` are setxattr's. */
int entry_set_attribute(struct entry *entry, const char *name, struct slice value, int flags);
/* A descriptor, the entry's own, that stands for it in file locks. */
int entry_lock_anchor(struct entry *entry);
/* After a takeover: gives it that back, from a descriptor that was opened on it, which is borrowed.
 */
int entry_resume_lock_anchor(struct entry *entry, int fd);

/* `flags` are open's. */
int entry_open(struct entry *entry, int flags, uid_t user, pid_t opener,
               struct entry_handle **handle);
/* Gives a handle that has just been opened a journal, and returns a descriptor of that, which is
 * borrowed. Negative if it is to get its writes from entry_write. */
int entry_start_journal(struct entry_handle *handle, int flags);
/* For when the kernel cannot be told of it after all. */
void entry_withdraw_journal(struct entry_handle *handle);
bool entry_has_journals(const struct entry *entry);
/* Whether for so long it will neither go away by itself nor get a journal. */
bool entry_name_lasts(const struct entry *entry, int64_t duration);
/* Brings its size and time up to date with what the kernel has appended to its journals. */
void entry_observe_journals(struct entry *entry);
uint64_t entry_handle_number(const struct entry_handle *handle);
/* `process` is any number that stands for the writing process, or 0. */
int entry_write(struct entry_handle *handle, uint64_t process, struct slice bytes, int64_t offset,
                bool appends, uint64_t request);
ssize_t entry_read(struct entry_handle *handle, char *bytes, size_t size, int64_t offset);
int entry_sync(struct entry_handle *handle);
/* Whether it is a stream that is open only to read, by this thread or, as when logrotate hands it
 * to gzip, by all. */
bool entry_reads_as_empty_to(struct entry *entry, pid_t process);
/* Whether it matters if its writer has been killed. */
bool entry_is_whole(struct entry_handle *handle);
/* A process that has closed one of a handle's descriptors, or has died with it open. */
struct closing_process {
    uint64_t process; /* as for entry_write */
    pid_t pid, id;    /* of its thread, and its own; 0 if not known */
    bool killed;
};

void entry_note_close(struct entry_handle *handle, struct closing_process closer);
void entry_close(struct entry_handle *handle);
