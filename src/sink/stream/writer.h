/* One open sink file whose bytes are cut into records. Any thread may call. */
#pragma once

#include "sink/route/routes.h"
#include "sink/stream/journal_file.h"
#include "sink/stream/reminders.h"
#include "sink/stream/unpacker.h"

/* What the writers of a mount share. */
struct writers;
struct writer;

/* Borrowed from its writer. */
struct writer_backlog {
    struct origin origin;
    const char *name; /* NULL if there is none */
    int64_t size;
    bool is_journal; /* then `size` is where it started, or negative if that was in mid-stream */
};

NEVER_NULL struct writers *writers_new(struct routes *routes);
/* Stop the clock first. */
void writers_free(struct writers *writers);
/* Writes the whole lines that wait for the rest of their record, and retries failed closes. */
int writers_flush(struct writers *writers, enum occasion occasion);

NEVER_NULL struct writer *writer_new(struct writers *writers, const struct origin *origin);
/* One with what a crash left, to be closed or to have its backlog routed. */
NEVER_NULL struct writer *writer_recover(struct writers *writers, const struct held_row *row,
                                         struct slice bytes);
/* One that the ledger has. `has_row` says that the database has it too. */
NEVER_NULL struct writer *writer_resume(struct writers *writers, uint64_t number, bool has_row);
uint64_t writer_number(const struct writer *writer);
/* Gives it up with no more writing. */
void writer_release(struct writer *writer);

/* Accepts all of `bytes`, or none. Every record they complete is in its file on return. `change`
 * is committed with them, and is of no use after a failure. */
int writer_write(struct writer *writer, struct slice bytes, struct change *change);
/* Commits what it holds, to be made durable with its outputs. */
int writer_store(struct writer *writer);
int writer_set_owner(struct writer *writer, struct owner owner);
void writer_set_attributes(struct writer *writer, struct slice attributes);
/* Its program still has it open, so an unfinished line is set aside on closing. */
void writer_cut_short(struct writer *writer);
/* Releases it too. What cannot be written now is logged, kept, and tried again. */
void writer_close(struct writer *writer);

/* For a new writer: the header of the rows to come. Unless it `is_sure`, the first may replace it.
 */
void writer_set_header(struct writer *writer, struct slice header, bool is_sure);
/* Inside a transaction: makes a file a new writer's backlog. See backlog_file.h. */
int writer_adopt_backlog(struct writer *writer, const char *name, int64_t size);
struct writer_backlog writer_backlog(const struct writer *writer);
/* Routes the next block of that file, which is durable. `done` says that it was the last. */
int writer_route_backlog(struct writer *writer, struct unpacker *file, bool *done);
bool writer_has_begun_backlog(struct writer *writer);
/* Once that file is gone: deletes the row. */
int writer_end_backlog(struct writer *writer);

/* A writer with a journal takes no writes and holds no bytes: its unfinished record stays in the
 * journal. It is ended by the last of these calls, and not closed. */

/* Takes over `file` if it succeeds. `is_first` says that nothing was written to the name before. */
int writer_start_journal(struct writer *writer, struct journal_file *file, bool is_first);
/* For a writer that was recovered or resumed. Takes over `file`. */
void writer_resume_journal(struct writer *writer, struct journal_file *file, bool power_was_cut);

struct journal_progress {
    int64_t routed; /* the end of the last record that is in its file */
    int64_t seen;   /* what is between the two is an unfinished record */
    size_t places;  /* that the last block went to */
};

struct journal_progress writer_journal_progress(struct writer *writer);
/* Routes the records that end before `until`, as having arrived at that time. */
int writer_route_journal(struct writer *writer, int64_t until, int64_t arrived);
/* Routes the unfinished record too. May be repeated. */
int writer_finish_journal(struct writer *writer);
/* Removes the journal, which is `size` bytes long and no longer needed, and then the row. */
int writer_end_journal(struct writer *writer, int64_t size);
