#include "state/database.h"

#include <unistd.h>

#include "os/files.h"
#include "os/log.h"
#include "os/thread.h"
#include "state/schema.h"
#include "state/wal.h"
#include "util/text.h"

struct prepared {
    const char *sql;
    sqlite3_stmt *statement;
};

struct row {
    sqlite3_stmt *statement;
    int position; /* of the column read last */
};

struct database {
    pthread_mutex_t lock; /* recursive, for transactions */
    const struct schema *schema;
    sqlite3 *handle;
    char *path;
    _Atomic bool is_stand_in; /* while true, there is no log */
    bool is_trusted;          /* an earlier server of this mount has checked it */
    struct wal *wal;
    ARRAY(struct prepared) prepared;
    struct log_limit failures;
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

static int keep_first_cell(void *context, int count, char **cells, char **names UNUSED)
{
    char **first = context;
    if (!*first && count > 0 && cells[0])
        *first = xstrdup(cells[0]);
    return 0;
}

/* For setting up: the first cell of the answer, or NULL. */
static char *ask(struct database *database, const char *sql)
{
    char *answer = NULL;
    if (sqlite3_exec(database->handle, sql, keep_first_cell, &answer, NULL) != SQLITE_OK)
        replace_string(&answer, NULL);
    return answer;
}

static int refuse_damaged(struct database *database, const char *cause, struct error *error)
{
    return FAIL(error, -EUCLEAN,
                "the state database %s is damaged (%s). It was left untouched: restore it, or move "
                "its folder away to start afresh",
                database->path, cause);
}

static int refuse_unusable(struct database *database, struct error *error)
{
    int code = sqlite3_errcode(database->handle);
    const char *cause = sqlite3_errmsg(database->handle);
    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB)
        return refuse_damaged(database, cause, error);
    int system = sqlite3_system_errno(database->handle);
    /* When SQLite cannot create a file, it tries to read it, and reports that failure. */
    bool full = code == SQLITE_CANTOPEN && system == ENOENT;
    return FAIL(error, full ? -ENOSPC : sqlite_errno(code, system),
                "cannot use the state database %s: %s%s%s", database->path, cause,
                system ? ": " : "", system ? error_text(-system) : "");
}

/* Reads only. The format is 0 for an empty database. */
static int inspect(struct database *database, int *format, struct error *error)
{
    AUTO_FREE char *application = ask(database, "PRAGMA application_id");
    AUTO_FREE char *version_text = application ? ask(database, "PRAGMA user_version") : NULL;
    if (!version_text)
        return refuse_unusable(database, error);
    int version = (int)strtol(version_text, NULL, 10);
    if (version > database->schema->version)
        return FAIL(error, -EPROTO,
                    "the state database %s has format %d, which is newer than this settlefs knows "
                    "(%d). It was left untouched: upgrade settlefs",
                    database->path, version, database->schema->version);
    *format = version;
    if (database->is_trusted)
        return 0;
    AUTO_FREE char *tables = ask(database, "SELECT count(*) FROM sqlite_master");
    AUTO_FREE char *soundness = tables ? ask(database, "PRAGMA quick_check(1)") : NULL;
    if (!soundness)
        return refuse_unusable(database, error);
    if (!text_equals(soundness, "ok"))
        return refuse_damaged(database, soundness, error);
    bool empty = version == 0 && text_equals(tables, "0");
    if (!empty && (version < 1 || strtol(application, NULL, 10) != SCHEMA_APPLICATION_ID))
        return refuse_damaged(database, "it is not settlefs's", error);
    return 0;
}

static int migrate(struct database *database, int version, struct error *error)
{
    AUTO_BUFFER struct buffer script = {0};
    buffer_add_text(
        &script,
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY;"
        "PRAGMA journal_size_limit = 8388608;");
    bool is_current = database->is_trusted && version == database->schema->version;
    if (!is_current)
        buffer_add_text(&script, "BEGIN IMMEDIATE;");
    for (; version < database->schema->version; version++)
        buffer_add_text(&script, database->schema->steps[version]);
    /* Also when nothing has changed: this first commit makes and syncs the log. */
    if (!is_current)
        buffer_printf(&script, "PRAGMA application_id = %d; PRAGMA user_version = %d; COMMIT;",
                      SCHEMA_APPLICATION_ID, database->schema->version);
    if (sqlite3_exec(database->handle, buffer_text(&script), NULL, NULL, NULL) != SQLITE_OK)
        return refuse_unusable(database, error);
    return wal_open(database->path, &database->wal, error);
}

static int connect_to(struct database *database, struct error *error)
{
    /* Made here, since SQLite would let everyone read it. */
    int fd = checked_fd(open(database->path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
    if (fd < 0)
        return FAIL_CODE(error, fd, "cannot open the state database %s", database->path);
    close_fd(&fd);
    /* No checkpoint on closing until the file is known to be sound. */
    if (sqlite3_open_v2(database->path, &database->handle,
                        SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL) != SQLITE_OK ||
        sqlite3_db_config(database->handle, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL) !=
            SQLITE_OK ||
        sqlite3_busy_timeout(database->handle, 5000) != SQLITE_OK)
        return refuse_unusable(database, error);
    int version = 0;
    int result = inspect(database, &version, error);
    if (result < 0)
        return result;
    if (sqlite3_db_config(database->handle, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, NULL) != SQLITE_OK)
        return refuse_unusable(database, error);
    return migrate(database, version, error);
}

static struct database *database_new(const char *path)
{
    struct database *made = NEW(struct database);
    made->lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    made->schema = &state_schema;
    made->path = xstrdup(path);
    return made;
}

static int hand_over(struct database *made, int result, struct database **database)
{
    if (result < 0)
        database_close(made);
    else
        *database = made;
    return result;
}

static int open_file(const char *path, const struct schema *schema, bool is_trusted,
                     struct database **database, struct error *error)
{
    struct database *made = database_new(path);
    made->schema = schema;
    made->is_trusted = is_trusted;
    int result = connect_to(made, error);
    if (result == 0)
        wal_follow(made->wal, made->handle, &made->lock);
    return hand_over(made, result, database);
}

int database_open(const char *path, struct database **database, struct error *error)
{
    return open_file(path, &state_schema, false, database, error);
}

int database_reopen(const char *path, struct database **database, struct error *error)
{
    return open_file(path, &state_schema, true, database, error);
}

int database_open_book(const char *path, bool is_trusted, struct database **database,
                       struct error *error)
{
    return open_file(path, &book_schema, is_trusted, database, error);
}

/* Needs no room: the index of a log stays in memory, and with no log none is made. */
static int connect_to_read(struct database *database, int *format, struct error *error)
{
    AUTO_FREE char *log_path = xasprintf("%s-wal", database->path);
    AUTO_BUFFER struct buffer uri = {0};
    buffer_add_text(&uri, "file:");
    for (const char *c = database->path; *c; c++)
        buffer_printf(&uri, "%%%02x", (unsigned char)*c);
    if (access(log_path, F_OK) < 0 && errno == ENOENT)
        buffer_add_text(&uri, "?immutable=1");
    if (sqlite3_open_v2(buffer_text(&uri), &database->handle,
                        SQLITE_OPEN_READWRITE | SQLITE_OPEN_URI, NULL) != SQLITE_OK ||
        sqlite3_db_config(database->handle, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL) !=
            SQLITE_OK ||
        sqlite3_exec(database->handle, "PRAGMA locking_mode = EXCLUSIVE", NULL, NULL, NULL) !=
            SQLITE_OK)
        return refuse_unusable(database, error);
    return inspect(database, format, error);
}

static int copy_stored(struct database *copy, int *format, struct error *error)
{
    if (access(copy->path, F_OK) < 0 && errno == ENOENT)
        return 0;
    struct database *stored = database_new(copy->path);
    int result = connect_to_read(stored, format, error);
    if (result == 0 && *format > 0) {
        sqlite3_backup *backup = sqlite3_backup_init(copy->handle, "main", stored->handle, "main");
        int code = backup ? sqlite3_backup_step(backup, -1) : SQLITE_ERROR;
        if (sqlite3_backup_finish(backup) != SQLITE_OK || code != SQLITE_DONE)
            result = refuse_unusable(copy, error);
    }
    database_close(stored);
    return result;
}

static int fill_stand_in(struct database *database, struct error *error)
{
    if (sqlite3_open_v2(":memory:", &database->handle, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX,
                        NULL) != SQLITE_OK)
        return refuse_unusable(database, error);
    int version = 0;
    int result = copy_stored(database, &version, error);
    if (result < 0)
        return result;
    AUTO_BUFFER struct buffer script = {0};
    buffer_add_text(&script, "PRAGMA temp_store = MEMORY;");
    for (; version < database->schema->version; version++)
        buffer_add_text(&script, database->schema->steps[version]);
    buffer_add_text(&script, "PRAGMA query_only = 1;");
    if (sqlite3_exec(database->handle, buffer_text(&script), NULL, NULL, NULL) != SQLITE_OK)
        return refuse_unusable(database, error);
    return 0;
}

int database_open_stand_in(const char *path, struct database **database, struct error *error)
{
    struct database *made = database_new(path);
    made->is_stand_in = true;
    return hand_over(made, fill_stand_in(made, error), database);
}

static void forget_prepared(struct database *database)
{
    for (size_t i = 0; i < database->prepared.count; i++)
        (void)sqlite3_finalize(database->prepared.items[i].statement);
    database->prepared.count = 0;
}

int database_leave_stand_in(struct database *database, struct error *error)
{
    if (!database->is_stand_in)
        return 0;
    struct database *real = database_new(database->path);
    int result = connect_to(real, error);
    if (result < 0) {
        database_close(real);
        return result;
    }
    GUARD(&database->lock);
    forget_prepared(database);
    sqlite3 *copy = database->handle;
    database->handle = real->handle;
    database->wal = real->wal;
    wal_follow(database->wal, database->handle, &database->lock);
    database->is_stand_in = false;
    real->handle = copy;
    real->wal = NULL;
    database_close(real);
    return 0;
}

void database_close(struct database *database)
{
    if (!database)
        return;
    wal_close(database->wal);
    forget_prepared(database);
    int code = sqlite3_close(database->handle);
    if (code != SQLITE_OK)
        (void)failure(database, code);
    free(database->prepared.items);
    free(database->path);
    free(database);
}
