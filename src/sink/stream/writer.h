/* One open sink file whose bytes are cut into records. Any thread may call. */
#pragma once

#include "sink/route/routes.h"

/* What the writers of a mount share. */
struct writers;
struct writer;

/* Borrowed from its writer. */
struct writer_backlog {
    struct origin origin;
    const char *name; /* NULL if there is none */
    int64_t size;
};

NEVER_NULL struct writers *writers_new(struct routes *routes);
/* Stop the clock first. */
void writers_free(struct writers *writers);
/* Writes the whole lines that wait for the rest of their record, and retries failed closes. */
int writers_flush(struct writers *writers);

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

/* Inside a transaction: makes a file of the spool a new writer's backlog. */
int writer_adopt_backlog(struct writer *writer, const char *name, int64_t size);
struct writer_backlog writer_backlog(const struct writer *writer);
/* Routes the next block of that file, which is durable. `done` says that it was the last. */
int writer_route_backlog(struct writer *writer, int fd, bool *done);
/* Once that file is gone: deletes the row. */
int writer_end_backlog(struct writer *writer);
