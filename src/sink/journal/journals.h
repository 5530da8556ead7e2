/* Journals: the kernel appends a writer's bytes to a file with no request to the server, which
 * routes them from there and frees what it has routed. Any thread may call.
 *
 * An orphan is a journal whose writer opened it under an earlier mount. It is routed like the
 * others, until that writer closes. So is a file in the sink underneath, until it has been closed
 * and quiet for a minute. */
#pragma once

#include "sink/journal/folders.h"
#include "sink/stream/streams.h"

struct journals;
struct journal;

/* All is borrowed. */
NEVER_NULL struct journals *journals_new(const struct streams *streams, int state, int source,
                                         const char *sink_name);
NEVER_NULL const struct journal_folders *journals_folders(const struct journals *journals);
/* Takes over writers that were recovered or resumed, as orphans, and finds the journals that have
 * no row. Empties the list. */
void journals_recover(struct journals *journals, struct writer_list *writers, bool power_was_cut);
/* After a takeover: gives the journal of the writer with that number to its handle. NULL if none.
 */
struct journal *journals_claim(struct journals *journals, uint64_t number, pid_t opener);
/* Nothing is routed before the first of these, or after the second. */
void journals_start(struct journals *journals);
void journals_stop(struct journals *journals);
void journals_free(struct journals *journals);
/* After a reload. */
void journals_find_areas(struct journals *journals);

struct journal_wish {
    const struct origin *origin;
    pid_t opener;
    int64_t size;  /* of the sink file */
    bool is_first; /* no one is writing records to it, so it may turn out to be a whole file */
};

/* NULL wherever a promise could not be kept. */
struct journal *journal_open(struct journals *journals, const struct journal_wish *wish);
/* Routes a file of the sink underneath from now on; or if it does already, takes the owner and
 * attributes of `origin`. Takes over `fd`. One thread calls at a time. ENFILE for too many. */
int journals_follow(struct journals *journals, int fd, uint64_t identity,
                    const struct origin *origin);
/* Only the second of those. False if it is not routed. */
bool journals_renew_followed(struct journals *journals, uint64_t identity,
                             const struct origin *origin);

struct followed_file {
    const struct journal_file *file;
    const char *name; /* its first, in the sink */
    int64_t seen;
    bool is_failing;
};

/* `visit` must not call back. */
void journals_list_followed(struct journals *journals,
                            void (*visit)(const struct followed_file *file, void *context),
                            void *context);
/* Both are borrowed until it is closed or abandoned. */
struct writer *journal_writer(const struct journal *journal);
int journal_descriptor(const struct journal *journal);
/* Whether its first bytes held a NUL. It then becomes one output, once it is closed. */
bool journal_is_whole(struct journal *journal);
/* Commits what is in no output yet, to be made durable with the outputs. */
int journal_store(struct journal *journal);
/* Its writer has closed it. With a `cause`, a whole file is set aside. */
void journal_close(struct journal *journal, const char *cause);
/* At unmount: makes it an orphan. */
void journal_abandon(struct journal *journal);

/* Which journals a call is about. Zeroed, it is all that are not failing. */
struct journal_choice {
    uint64_t file;    /* those of this sink file */
    const char *path; /* those whose records could show up here in the source */
    bool retry;       /* failing ones too, which are tried again at once */
};

bool journals_exist(const struct journals *journals);
/* Waits until all that they hold now is routed, or has failed. See base/waiter.h. */
bool journals_await(struct journals *journals, struct journal_choice choice, struct waiter *waiter);
/* The same on the calling thread. */
void journals_settle(struct journals *journals, struct journal_choice choice);
/* Why one of a sink file's, or with 0 any, cannot be routed; or 0. */
int journals_failure(struct journals *journals, uint64_t file);
/* Adds an object for each to `array`. */
void journals_describe(struct journals *journals, json_t *array);
/* The same object for a writer with no journal. */
json_t *describe_writer(const char *name, uid_t user, pid_t opener);
