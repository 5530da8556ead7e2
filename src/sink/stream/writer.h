/* One open sink file whose bytes are cut into records. Any thread may call. */
#pragma once

#include "sink/stream/input.h"
#include "sink/stream/splitter.h"
#include "sink/stream/timeouts.h"

/* What the writers of a mount share. */
struct writers;
struct writer;

NEVER_NULL struct writers *writers_new(struct routes *routes);
/* Stop the clock first. */
void writers_free(struct writers *writers);
/* Writes the whole lines that wait for the rest of their record, and retries failed closes. */
int writers_flush(struct writers *writers, enum occasion occasion);

NEVER_NULL struct writer *writer_new(struct writers *writers, const struct origin *origin);
/* One with what a crash left, to be closed or to have its input routed; or one that goes on with a
 * followed input. */
NEVER_NULL struct writer *writer_recover(struct writers *writers, const struct held_row *row,
                                         struct slice bytes);
/* One that the shared store has. `has_row` says that the database has it too. */
NEVER_NULL struct writer *writer_resume(struct writers *writers, uint64_t number, bool has_row);
uint64_t writer_number(const struct writer *writer);
/* Both are borrowed. The second is NULL if it has none. */
struct origin writer_origin(const struct writer *writer);
struct input *writer_input(const struct writer *writer);
/* Gives it up with no more writing. */
void writer_release(struct writer *writer);

/* Accepts all of `bytes`, or none. Every record they complete is in its file on return.
 * `transaction` is committed with them, and is of no use after a failure. */
int writer_write(struct writer *writer, struct slice bytes, struct transaction *transaction);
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

/* A writer with an input takes no writes. It goes through the calls below in their order, and is
 * then released and not closed. */

/* Gives a new writer `input`, also on failure, and commits its row. `also` may be NULL, and runs in
 * the same transaction. */
int writer_start_input(struct writer *writer, struct input *input, int (*also)(void *context),
                       void *context);
/* Instead, for a writer that was recovered or resumed with a journal. Takes over `file`. */
void writer_resume_journal(struct writer *writer, struct journal_file *file, bool power_was_cut);

/* The bytes before `end`, and after those of the arrival before, had been written by `time`. */
struct arrival {
    int64_t end, time;
};

/* Routes the records of a growing input that an arrival completes; or with NULL, the next block of
 * a complete one, which is open. */
int writer_route_input(struct writer *writer, const struct arrival *arrival);
/* The same for a followed one, with the bytes that come after those it has seen. */
int writer_route_bytes(struct writer *writer, struct slice bytes, enum stream_end end);
/* For a growing input that others may truncate. The first goes on from `position`, where a record
 * starts, and forgets an unfinished one. The second makes the position durable, and the third notes
 * durably that the file's first bytes are gone. */
int writer_move_input(struct writer *writer, int64_t position);
int writer_sync_position(struct writer *writer);
int writer_forget_start(struct writer *writer);
/* A growing input has ended, so its unfinished record is routed too. May be repeated. */
int writer_finish_input(struct writer *writer);
/* As input_remove. */
int writer_remove_input(struct writer *writer, int64_t size);
/* Once the file is gone: deletes the row. */
int writer_end_input(struct writer *writer);

struct input_progress {
    int64_t routed;     /* the end of the last record that is in its file */
    int64_t seen;       /* what is between the two is an unfinished record */
    size_t place_count; /* that the last block went to */
    int64_t patience;   /* for the rest of that record, if it has whole lines; or 0 */
    bool is_done, is_packed, is_patient;
};

struct input_progress writer_progress(struct writer *writer);
