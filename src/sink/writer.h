/* One open sink file whose bytes are cut into records. Any thread may call. */
#pragma once

#include "sink/core.h"

struct writer;

/* Starts with one reference. */
struct writer *writer_new(struct sink *sink, const struct origin *origin);
/* A writer with the bytes that a crash left, to be closed. */
struct writer *writer_recover(struct sink *sink, const struct held_row *row, struct slice bytes);
void writer_hold(struct writer *writer);
void writer_release(struct writer *writer);

/* Accepts all of `bytes`, or none. Every record they complete is in its file on return. */
int writer_write(struct writer *writer, struct slice bytes);
int writer_sync(struct writer *writer);
int writer_set_owner(struct writer *writer, struct owner owner);
void writer_set_attributes(struct writer *writer, struct slice attributes);
/* Inside a transaction: gives a new writer a durable file of the spool, which closing routes. */
int writer_adopt_backlog(struct writer *writer, const char *name);
/* Its program still has it open, so an unfinished line is set aside on closing. */
void writer_cut_short(struct writer *writer);
/* Gives up the caller's reference. What cannot be written now is kept and tried again. */
int writer_close(struct writer *writer);

/* For waiting_writers: stops waiting for the rest of a record, or retries a failed close. `early`
 * says that the writer's time is not up, but someone has asked for a flush. */
int writer_stop_waiting(struct writer *writer, bool early);
