/* Opening a database: checking it, and bringing it to the present format. */
#include "state/database_private.h"

#include "base/os/files.h"
#include "base/text.h"
#include "state/schema.h"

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

int database_refuse(struct database *database, struct error *error)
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

int database_inspect(struct database *database, int *format, struct error *error)
{
    AUTO_FREE char *application = ask(database, "PRAGMA application_id");
    AUTO_FREE char *version_text = application ? ask(database, "PRAGMA user_version") : NULL;
    if (!version_text)
        return database_refuse(database, error);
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
        return database_refuse(database, error);
    if (!text_equals(soundness, "ok"))
        return refuse_damaged(database, soundness, error);
    bool empty = version == 0 && text_equals(tables, "0");
    if (!empty && (version < 1 || strtol(application, NULL, 10) != SCHEMA_APPLICATION_ID))
        return refuse_damaged(database, "it is not settlefs's", error);
    return 0;
}

/* For the steps of a schema, since SQL's own functions misread what is not UTF-8. */
static void split_path(sqlite3_context *context, int count UNUSED, sqlite3_value **values)
{
    AUTO_FREE char *path =
        xmemdup(sqlite3_value_blob(values[0]), (size_t)sqlite3_value_bytes(values[0]));
    AUTO_FREE char *part =
        sqlite3_user_data(context) ? xstrdup(path_name(path)) : path_directory(path);
    sqlite3_result_blob64(context, part, strlen(part), SQLITE_TRANSIENT);
}

static int migrate(struct database *database, int version, struct error *error)
{
    if (sqlite3_create_function(database->handle, "directory_of", 1, SQLITE_UTF8, NULL, split_path,
                                NULL, NULL) != SQLITE_OK ||
        sqlite3_create_function(database->handle, "name_of", 1, SQLITE_UTF8, database, split_path,
                                NULL, NULL) != SQLITE_OK)
        return database_refuse(database, error);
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
        return database_refuse(database, error);
    int result = reserve_start(database->reserve);
    if (result < 0)
        return FAIL_CODE(error, result, "cannot open the state database %s", database->path);
    return wal_open(database->path, database->reserve, &database->wal, error);
}

int database_connect(struct database *database, struct error *error)
{
    /* Made here, since SQLite would let everyone read it. */
    int fd = checked_fd(open(database->path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
    if (fd < 0)
        return FAIL_CODE(error, fd, "cannot open the state database %s", database->path);
    close_fd(&fd);
    if (!(database->reserve = reserve_new(database->path)))
        return FAIL(error, -EIO, "cannot start SQLite for %s", database->path);
    /* No checkpoint on closing until the file is known to be sound. */
    if (sqlite3_open_v2(database->path, &database->handle,
                        SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX,
                        reserve_vfs(database->reserve)) != SQLITE_OK ||
        sqlite3_db_config(database->handle, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL) !=
            SQLITE_OK ||
        sqlite3_busy_timeout(database->handle, 5000) != SQLITE_OK)
        return database_refuse(database, error);
    int version = 0;
    int result = database_inspect(database, &version, error);
    if (result < 0)
        return result;
    if (sqlite3_db_config(database->handle, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, NULL) != SQLITE_OK)
        return database_refuse(database, error);
    return migrate(database, version, error);
}

/* SQLite would take one lock of the whole process for each allocation, to keep statistics. */
static void configure_sqlite(void)
{
    (void)sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0); /* too late if a plug-in has used it */
}

struct database *database_new(const char *path)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, configure_sqlite);
    struct database *made = NEW(struct database);
    mutex_init_recursive(&made->lock, LOCK_DATABASE);
    made->schema = &state_schema;
    made->path = xstrdup(path);
    return made;
}

int database_hand_over(struct database *made, int result, struct database **database)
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
    int result = database_connect(made, error);
    if (result == 0)
        wal_follow(made->wal, made->handle, &made->lock);
    return database_hand_over(made, result, database);
}

int database_open(const char *path, struct database **database, struct error *error)
{
    return open_file(path, &state_schema, false, database, error);
}

int database_reopen(const char *path, struct database **database, struct error *error)
{
    return open_file(path, &state_schema, true, database, error);
}

int database_open_index(const char *path, bool is_trusted, struct database **database,
                        struct error *error)
{
    return open_file(path, &index_schema, is_trusted, database, error);
}
