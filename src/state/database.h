/* The state folder's SQLite database. Any thread may call; calls take turns.
 * Room is kept for it, so it can be written on a full disk. A commit survives kill -9 at once, and
 * power loss after database_sync. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

struct database;

/* Leaves a damaged, foreign or newer database as it is. */
int database_open(const char *path, struct database **database, struct error *error);
/* The same for one that the last server had open, with no check of its pages and no sync. */
int database_reopen(const char *path, struct database **database, struct error *error);
/* The same two for consumers.db. */
int database_open_index(const char *path, bool is_trusted, struct database **database,
                        struct error *error);
/* For when database_open gave ENOSPC: a copy in memory, in today's format. It can be read, and
 * every write fails with ENOSPC, so nothing is taken that could be lost. */
int database_open_stand_in(const char *path, struct database **database, struct error *error);
/* Puts the real database in a stand-in's place. Does nothing to a real one. One caller at a time.
 */
int database_leave_stand_in(struct database *database, struct error *error);
void database_close(struct database *database);

/* A statement's parameter. */
struct parameter {
    enum { PARAMETER_END, PARAMETER_INTEGER, PARAMETER_BYTES } kind;
    int64_t integer;
    struct slice bytes; /* no data is NULL */
};

static inline struct parameter bytes_parameter(struct slice bytes)
{
    return (struct parameter){.kind = PARAMETER_BYTES, .bytes = bytes};
}

/* Paths need not be UTF-8, so text is stored as bytes. */
static inline struct parameter text_parameter(const char *text)
{
    return bytes_parameter(text ? slice_of(text) : (struct slice){0});
}

struct row;
typedef void row_reader(struct row *row, void *context);

#define INTEGER(value) ((struct parameter){.kind = PARAMETER_INTEGER, .integer = (int64_t)(value)})
#define BYTES bytes_parameter
#define TEXT text_parameter
#define PARAMETERS(...) ((const struct parameter[]){__VA_ARGS__, {0}})

/* `sql` must be a literal: it is prepared once, and known again by its address. */
int database_query(struct database *database, const char *sql, const struct parameter *parameters,
                   row_reader *reader, void *context);
int database_run(struct database *database, const char *sql, const struct parameter *parameters);

/* For a query with a column `value`. Leaves *value alone if there is no row. */
int query_value(struct database *database, const char *sql, const struct parameter *parameters,
                int64_t *value);
/* Keeps other threads out until database_end, which must follow whatever this returns. */
int database_begin(struct database *database);
/* Commits if `result` is 0, or else rolls back. Returns the first failure. */
int database_end(struct database *database, int result);
/* Both, around one function. */
int database_transact(struct database *database, int (*run)(void *context), void *context);
bool database_is_in_transaction(struct database *database);
/* Costs nothing if nothing was committed since the last one. Concurrent callers share a sync, and
 * commits go on meanwhile. */
int database_sync(struct database *database);
/* The same for only the commits that came before a mark was taken. */
uint64_t database_mark(const struct database *database);
int database_sync_to(struct database *database, uint64_t mark);

/* For a writer that begins each transaction as soon as the last has ended, under which the log
 * could never start over. */
void database_await_room(struct database *database);

/* Whether transactions should be small, since they may have only the reserve to fit in. */
bool database_is_short_of_room(const struct database *database);

/* The query must have a column of that name. */
int64_t column_integer(struct row *row, const char *column);
struct slice column_bytes(struct row *row, const char *column);
/* A copy; NULL for NULL. */
char *column_text(struct row *row, const char *column);
