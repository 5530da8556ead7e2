/* The copy in memory that stands in for the database on a full disk. */
#include "state/database_private.h"

#include <unistd.h>

#include "base/os/thread.h"
#include "state/schema.h"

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
        return database_refuse(database, error);
    return database_inspect(database, format, error);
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
            result = database_refuse(copy, error);
    }
    database_close(stored);
    return result;
}

static int fill_stand_in(struct database *database, struct error *error)
{
    if (sqlite3_open_v2(":memory:", &database->handle, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX,
                        NULL) != SQLITE_OK)
        return database_refuse(database, error);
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
        return database_refuse(database, error);
    return 0;
}

int database_open_stand_in(const char *path, struct database **database, struct error *error)
{
    struct database *made = database_new(path);
    made->is_stand_in = true;
    return database_hand_over(made, fill_stand_in(made, error), database);
}

int database_leave_stand_in(struct database *database, struct error *error)
{
    if (!database->is_stand_in)
        return 0;
    struct database *real = database_new(database->path);
    int result = database_connect(real, error);
    if (result < 0) {
        database_close(real);
        return result;
    }
    GUARD(&database->lock);
    database_forget_prepared(database);
    sqlite3 *copy = database->handle;
    database->handle = real->handle;
    database->reserve = real->reserve;
    database->wal = real->wal;
    wal_follow(database->wal, database->handle, &database->lock);
    database->is_stand_in = false;
    real->handle = copy;
    real->reserve = NULL;
    real->wal = NULL;
    database_close(real);
    return 0;
}
