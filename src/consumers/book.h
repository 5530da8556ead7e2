/* The book: every completed file of the source, the name that consumers get it under, and who is
 * still owed it. It is a database of its own, made once there are consumers or retention. The
 * watcher keeps it up to date, so a caller who must see what has just happened waits for that
 * first. Any thread may call.
 *
 * A consumer goes by a number, which its name keeps for good. */
#pragma once

#include "completion/observer.h"
#include "consumers/terms.h"
#include "events/bus.h"
#include "state/offer_rows.h"
#include "time/clock.h"
#include "util/json.h"

enum { MOST_CONSUMER_NUMBERS = 1000 };

struct book;

/* Borrowed. */
struct book_options {
    const char *state_path;
    int source;
    struct clock *clock;
    struct bus *bus;
    /* Asks for a whole pass of the watcher. */
    void (*refresh)(void *context);
    void *context;
};

NEVER_NULL struct book *book_new(const struct book_options *options);
/* After the clock has stopped: `refresh` is not called any more. */
void book_stop(struct book *book);
/* Stop the watcher first. */
void book_free(struct book *book);
/* Takes over the reference. Have the watcher make a whole pass next. After a failure nothing is
 * offered or taken, and it is tried again. */
int book_set_terms(struct book *book, struct terms *terms, struct error *error);
/* A reference, for the caller to release. */
struct terms *book_terms(struct book *book);
NEVER_NULL const struct source_observer *book_observer(struct book *book);
/* Before the watcher starts. `listener` is called with the book locked after each pass and each
 * acknowledgement, so it must be quick and not call back. */
void book_subscribe(struct book *book, void (*listener)(void *context), void *context);

/* Whether there are consumers or retention. */
bool book_is_needed(const struct book *book);
/* False if it is not known. */
bool book_digest_of(struct book *book, const struct source_file *file, struct digest *digest);
/* Waits until every large file has had a try at being read, or until `deadline`, which is
 * monotonic. They are offered with the watcher's next pass. */
void book_await_digests(struct book *book, int64_t deadline);
json_t *book_describe_digests(struct book *book);

/* Outboxes. */

bool book_has_consumers(const struct book *book);
/* ENOENT if there is no such consumer now, and EIO if the book cannot be used. */
int book_number_of(struct book *book, const char *name);
/* The user who alone may acknowledge, beside the mount's own. False if none is set. */
bool book_user_of(struct book *book, int consumer, uid_t *user);
/* What the consumer is owed under this path of its outbox, and at this path of the source. ENOENT
 * if nothing. From these two and the next on, a name that they give is never another file's. */
int book_find_shown(struct book *book, int consumer, const char *shown_path, struct offer *offer);
int book_find_file(struct book *book, int consumer, const struct source_file *file,
                   struct offer *offer);
/* A consumer may be copying a file while that is compressed and removed. It can then still
 * acknowledge the name that it opened, so as not to get the copy too. The latest opens are
 * remembered. */
void book_note_open(struct book *book, int consumer, const struct offer *offer);
/* For such a name: the file that is gone, and its copy. EINPROGRESS while a file is being read
 * that may be the copy, and else ENOENT. */
int book_find_replaced(struct book *book, int consumer, const char *shown_path, struct offer *gone,
                       struct offer *copy);
/* Up to `most` with a serial above `after`, in that order, in one directory.
 */
int book_list(struct book *book, int consumer, const char *directory, int64_t after, size_t most,
              struct offers *offers);
struct owners {
    uid_t *items; /* the caller's to free */
    size_t count, capacity;
};
/* The owners of files that are owed, perhaps to others only. */
int book_list_owners(struct book *book, int consumer, struct owners *owners);
/* As book_list, for one owner's files in any directory. Gives EAGAIN until a whole pass has ended,
 * since no one judges those files again. */
int book_list_of(struct book *book, int consumer, uid_t owner, int64_t after, size_t most,
                 struct offers *offers);
/* Has committed when it returns. `unlinked` says that the kernel knows that the name is gone. */
int book_acknowledge(struct book *book, int consumer, const struct offer *offer, bool unlinked);
/* The same for a destination, which has the file at `place`. */
int book_acknowledge_at(struct book *book, int consumer, const struct offer *offer,
                        const char *place);
/* Durably notes where a file is about to be sent. Gives the path and size of an earlier attempt, if
 * that had another path; then notes nothing unless `anew`. */
int book_note_attempt(struct book *book, int consumer, const struct offer *offer, bool anew,
                      char **earlier, int64_t *earlier_size);

/* Adds the names of those who are owed a completed file. For one that the book has not seen as it
 * is, they are all whose `match` covers it. */
void book_list_owed(struct book *book, const struct source_file *file, struct strings *names);
/* Gives `object` a member for each consumer. */
void book_describe(struct book *book, json_t *object);

/* Retention. */

/* For read-only queries, each of which should be short. NULL while it cannot be used, and until a
 * whole pass has ended under the terms in force. */
struct database *book_database(struct book *book);
/* Of all completed files. */
int64_t book_completed_bytes(struct book *book);
enum clearance {
    CLEARANCE_REFUSED,
    CLEARANCE_IF_UNCHANGED, /* it may have other bytes than were acknowledged */
    CLEARANCE_GIVEN,
};

/* Whether the book has the file as it is, completed, and no consumer is owed it or a copy of it.
 * If so, that is durable, and its row is in `offer`. `file` has a descriptor. */
enum clearance book_clearance(struct book *book, const struct source_file *file,
                              struct offer *offer);
bool book_is_cleared(struct book *book, const struct source_file *file, struct offer *offer);
/* For CLEARANCE_IF_UNCHANGED: reads the file. EBUSY if it differs, and is to be offered again, and
 * EAGAIN if it has changed too lately to tell. */
int book_check_bytes(struct book *book, const struct source_file *file, const struct offer *offer,
                     const atomic_bool *stopping);
