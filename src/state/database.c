/* Queries and transactions. */
#include "state/database_private.h"

#include "base/os/thread.h"
#include "base/text.h"

struct row {
    sqlite3_stmt *statement;
    int position; /* of the column read last */
};

static int failure(struct database *database, int code)
{
    if (database->is_stand_in && (code & 0xff) == SQLITE_READONLY)
        return -ENOSPC;
    int cause = sqlite3_system_errno(database->handle);
    log_limited(&database->failures, "%s: %s", database->path, sqlite3_errmsg(database->handle));
    return sqlite_errno(code, cause);
}

static int prepare(struct database *database, const char *sql, sqlite3_stmt **statement)
{
    for (size_t i = 0; i < database->prepared.count; i++) {
        *statement = database->prepared.items[i].statement;
        if (database->prepared.items[i].sql == sql)
            return SQLITE_OK;
    }
    int code =
        sqlite3_prepare_v3(database->handle, sql, -1, SQLITE_PREPARE_PERSISTENT, statement, NULL);
    if (code == SQLITE_OK)
        ARRAY_PUSH(&database->prepared, (struct prepared){sql, *statement});
    return code;
}

static int bind(sqlite3_stmt *statement, const struct parameter *parameters)
{
    int code = SQLITE_OK;
    for (int i = 0; code == SQLITE_OK && parameters && parameters[i].kind != PARAMETER_END; i++) {
        const struct parameter *parameter = &parameters[i];
        code = parameter->kind == PARAMETER_INTEGER
                   ? sqlite3_bind_int64(statement, i + 1, parameter->integer)
                   : sqlite3_bind_blob64(statement, i + 1, parameter->bytes.data,
                                         parameter->bytes.size, SQLITE_STATIC);
    }
    return code;
}

int database_query(struct database *database, const char *sql, const struct parameter *parameters,
                   row_reader *reader, void *context)
{
    GUARD(&database->lock);
    sqlite3_stmt *statement = NULL;
    int code = prepare(database, sql, &statement);
    if (code == SQLITE_OK)
        code = bind(statement, parameters);
    while (code == SQLITE_OK || code == SQLITE_ROW) {
        code = sqlite3_step(statement);
        if (code == SQLITE_ROW && reader)
            reader(&(struct row){statement, -1}, context);
    }
    int result = code == SQLITE_DONE ? 0 : failure(database, code);
    (void)sqlite3_reset(statement); /* only repeats the step's result */
    if (result == -ENOSPC && !database->is_stand_in)
        wal_start_over(database->wal); /* so that the next try has all of the log's room */
    return result;
}

int database_run(struct database *database, const char *sql, const struct parameter *parameters)
{
    return database_query(database, sql, parameters, NULL, NULL);
}

static void read_value(struct row *row, void *value)
{
    *(int64_t *)value = column_integer(row, "value");
}

int query_value(struct database *database, const char *sql, const struct parameter *parameters,
                int64_t *value)
{
    return database_query(database, sql, parameters, read_value, value);
}

int database_begin(struct database *database)
{
    mutex_lock(&database->lock);
    return database_run(database, "BEGIN IMMEDIATE", NULL);
}

int database_end(struct database *database, int result)
{
    ASSERT_HELD(&database->lock);
    if (result == 0)
        result = database_run(database, "COMMIT", NULL);
    /* After some failures SQLite has rolled back by itself. */
    if (!sqlite3_get_autocommit(database->handle))
        (void)database_run(database, "ROLLBACK", NULL);
    mutex_unlock(&database->lock);
    return result;
}

int database_transact(struct database *database, int (*run)(void *context), void *context)
{
    int result = database_begin(database);
    return database_end(database, result < 0 ? result : run(context));
}

bool database_is_in_transaction(struct database *database)
{
    GUARD(&database->lock);
    return !sqlite3_get_autocommit(database->handle);
}

uint64_t database_mark(const struct database *database)
{
    return database->is_stand_in ? UINT64_MAX : wal_commits(database->wal);
}

int database_sync_to(struct database *database, uint64_t mark)
{
    return database->is_stand_in ? 0
                                 : wal_sync(database->wal, MIN(mark, wal_commits(database->wal)));
}

int database_sync(struct database *database)
{
    return database_sync_to(database, UINT64_MAX);
}

void database_await_room(struct database *database)
{
    if (!database->is_stand_in)
        wal_await_room(database->wal);
}

bool database_is_short_of_room(const struct database *database)
{
    return database->is_stand_in || reserve_is_disk_short(database->reserve);
}

/* Where a query has the column. Readers mostly ask in order, so the search starts after the last.
 */
static int position_of(struct row *row, const char *column)
{
    int count = sqlite3_column_count(row->statement);
    for (int tried = 0; tried < count; tried++) {
        row->position = (row->position + 1) % count;
        const char *name = sqlite3_column_name(row->statement, row->position);
        if (name && text_equals(name, column))
            return row->position;
    }
    assertion_failed(column, __FILE__, __LINE__);
}

int64_t column_integer(struct row *row, const char *column)
{
    return sqlite3_column_int64(row->statement, position_of(row, column));
}

static struct slice bytes_at(sqlite3_stmt *statement, int position)
{
    const char *data = sqlite3_column_blob(statement, position);
    return (struct slice){data ? data : "", (size_t)sqlite3_column_bytes(statement, position)};
}

struct slice column_bytes(struct row *row, const char *column)
{
    return bytes_at(row->statement, position_of(row, column));
}

char *column_text(struct row *row, const char *column)
{
    int position = position_of(row, column);
    if (sqlite3_column_type(row->statement, position) == SQLITE_NULL)
        return NULL;
    struct slice bytes = bytes_at(row->statement, position);
    return xmemdup(bytes.data, bytes.size);
}

void database_forget_prepared(struct database *database)
{
    for (size_t i = 0; i < database->prepared.count; i++)
        (void)sqlite3_finalize(database->prepared.items[i].statement);
    database->prepared.count = 0;
}

void database_close(struct database *database)
{
    if (!database)
        return;
    wal_close(database->wal);
    database_forget_prepared(database);
    int code = sqlite3_close(database->handle);
    if (code != SQLITE_OK)
        (void)failure(database, code);
    reserve_free(database->reserve);
    free(database->prepared.items);
    free(database->path);
    free(database);
}
