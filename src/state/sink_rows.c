#include "state/sink_rows.h"

struct loader {
    union {
        void (*output)(struct output_row *row, void *context);
        void (*marker)(const struct marker_row *row, void *context);
        void (*held)(const struct held_row *row, void *context);
        void (*directory)(const struct directory_row *row, void *context);
    } take;
    void *context;
};

static struct owner column_owner(sqlite3_stmt *row, int first)
{
    return (struct owner){(uid_t)sqlite3_column_int64(row, first),
                          (gid_t)sqlite3_column_int64(row, first + 1),
                          (mode_t)sqlite3_column_int64(row, first + 2)};
}

int output_row_save(struct database *database, const struct output_row *row)
{
    return database_run(
        database,
        "INSERT OR REPLACE INTO outputs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        PARAMETERS(INTEGER(row->id), INTEGER(row->stage), TEXT(row->directory),
                   TEXT(row->temporary), INTEGER(row->identity), TEXT(row->destination),
                   TEXT(row->final_directory), TEXT(row->name), TEXT(row->other_name),
                   INTEGER(row->compression), INTEGER(row->framed), INTEGER(row->kept),
                   INTEGER(row->tail), TEXT(row->error_directory), TEXT(row->claimed_name),
                   TEXT(row->start_pattern)));
}

int output_row_delete(struct database *database, int64_t id)
{
    return database_run(database, "DELETE FROM outputs WHERE id = ?", PARAMETERS(INTEGER(id)));
}

static void read_output(sqlite3_stmt *row, void *context)
{
    const struct loader *loader = context;
    struct output_row output = {
        .id = sqlite3_column_int64(row, 0),
        .stage = (enum output_stage)sqlite3_column_int(row, 1),
        .directory = column_text(row, 2),
        .temporary = column_text(row, 3),
        .identity = (uint64_t)sqlite3_column_int64(row, 4),
        .destination = column_text(row, 5),
        .final_directory = column_text(row, 6),
        .name = column_text(row, 7),
        .other_name = column_text(row, 8),
        .compression = sqlite3_column_int(row, 9),
        .framed = sqlite3_column_int(row, 10) != 0,
        .kept = sqlite3_column_int64(row, 11),
        .tail = (enum output_tail)sqlite3_column_int(row, 12),
        .error_directory = column_text(row, 13),
        .claimed_name = column_text(row, 14),
        .start_pattern = column_text(row, 15),
    };
    loader->take.output(&output, loader->context);
}

int output_rows_load(struct database *database, void (*take)(struct output_row *row, void *context),
                     void *context)
{
    return database_query(database, "SELECT * FROM outputs ORDER BY id", NULL, read_output,
                          &(struct loader){.take.output = take, .context = context});
}

static void read_integer(sqlite3_stmt *row, void *context)
{
    *(int64_t *)context = sqlite3_column_int64(row, 0);
}

int output_rows_last_id(struct database *database, int64_t *id)
{
    return database_query(database, "SELECT seq FROM sqlite_sequence WHERE name = 'outputs'", NULL,
                          read_integer, id);
}

void output_row_free(struct output_row *row)
{
    char *strings[] = {row->directory,       row->temporary,    row->destination,
                       row->final_directory, row->name,         row->other_name,
                       row->error_directory, row->claimed_name, row->start_pattern};
    for (size_t i = 0; i < COUNT_OF(strings); i++)
        free(strings[i]);
    *row = (struct output_row){0};
}

int marker_row_save(struct database *database, const struct marker_row *row)
{
    return database_run(database, "INSERT OR REPLACE INTO markers VALUES (?, ?, ?, ?)",
                        PARAMETERS(TEXT(row->destination), TEXT(row->directory), TEXT(row->name),
                                   INTEGER(row->deadline)));
}

int marker_row_delete(struct database *database, const struct marker_row *row)
{
    return database_run(database, "DELETE FROM markers WHERE destination = ? AND directory = ?",
                        PARAMETERS(TEXT(row->destination), TEXT(row->directory)));
}

static void read_marker(sqlite3_stmt *row, void *context)
{
    const struct loader *loader = context;
    AUTO_FREE char *destination = column_text(row, 0);
    AUTO_FREE char *directory = column_text(row, 1);
    AUTO_FREE char *name = column_text(row, 2);
    loader->take.marker(
        &(struct marker_row){destination, directory, name, sqlite3_column_int64(row, 3)},
        loader->context);
}

int marker_rows_load(struct database *database,
                     void (*take)(const struct marker_row *row, void *context), void *context)
{
    return database_query(database, "SELECT * FROM markers", NULL, read_marker,
                          &(struct loader){.take.marker = take, .context = context});
}

static int drop_held_bytes(struct database *database, int64_t id, size_t from)
{
    return database_run(database, "DELETE FROM held_bytes WHERE held = ? AND position >= ?",
                        PARAMETERS(INTEGER(id), INTEGER(from)));
}

int held_row_save(struct database *database, const struct held_row *row, size_t kept,
                  struct slice more)
{
    int result = database_run(
        database, "INSERT OR REPLACE INTO held VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        PARAMETERS(INTEGER(row->id), TEXT(row->path), INTEGER(row->writer), INTEGER(row->owner.uid),
                   INTEGER(row->owner.gid), INTEGER(row->owner.mode), BYTES(row->header),
                   BYTES(row->attributes), INTEGER(row->flags), TEXT(row->backlog),
                   INTEGER(row->position), INTEGER(row->backlog_size)));
    if (result == 0)
        result = drop_held_bytes(database, row->id, kept);
    return result < 0 ? result
                      : database_run(database, "INSERT INTO held_bytes VALUES (?, ?, ?)",
                                     PARAMETERS(INTEGER(row->id), INTEGER(kept), BYTES(more)));
}

int held_row_delete(struct database *database, int64_t id)
{
    int result = database_run(database, "DELETE FROM held WHERE id = ?", PARAMETERS(INTEGER(id)));
    return result < 0 ? result : drop_held_bytes(database, id, 0);
}

static void read_held(sqlite3_stmt *row, void *context)
{
    const struct loader *loader = context;
    AUTO_FREE char *path = column_text(row, 1);
    AUTO_FREE char *backlog = column_text(row, 9);
    struct held_row held = {
        .id = sqlite3_column_int64(row, 0),
        .path = path,
        .writer = (uid_t)sqlite3_column_int64(row, 2),
        .owner = column_owner(row, 3),
        .header = column_bytes(row, 6),
        .attributes = column_bytes(row, 7),
        .flags = (unsigned)sqlite3_column_int(row, 8),
        .backlog = backlog,
        .position = sqlite3_column_int64(row, 10),
        .backlog_size = sqlite3_column_int64(row, 11),
    };
    loader->take.held(&held, loader->context);
}

int held_rows_load(struct database *database,
                   void (*take)(const struct held_row *row, void *context), void *context)
{
    return database_query(database, "SELECT * FROM held ORDER BY id", NULL, read_held,
                          &(struct loader){.take.held = take, .context = context});
}

static void read_bytes(sqlite3_stmt *row, void *context)
{
    struct slice bytes = column_bytes(row, 0);
    buffer_add(context, bytes.data, bytes.size);
}

int held_row_bytes(struct database *database, int64_t id, struct buffer *bytes)
{
    return database_query(database, "SELECT bytes FROM held_bytes WHERE held = ? ORDER BY position",
                          PARAMETERS(INTEGER(id)), read_bytes, bytes);
}

int directory_row_save(struct database *database, const struct directory_row *row)
{
    return database_run(database, "INSERT OR REPLACE INTO sink_directories VALUES (?, ?, ?, ?, ?)",
                        PARAMETERS(TEXT(row->path), INTEGER(row->owner.uid),
                                   INTEGER(row->owner.gid), INTEGER(row->owner.mode),
                                   BYTES(row->attributes)));
}

int directory_row_delete(struct database *database, const char *path)
{
    return database_run(database, "DELETE FROM sink_directories WHERE path = ?",
                        PARAMETERS(TEXT(path)));
}

static void read_directory(sqlite3_stmt *row, void *context)
{
    const struct loader *loader = context;
    AUTO_FREE char *path = column_text(row, 0);
    loader->take.directory(
        &(struct directory_row){path, column_owner(row, 1), column_bytes(row, 4)}, loader->context);
}

int directory_rows_load(struct database *database,
                        void (*take)(const struct directory_row *row, void *context), void *context)
{
    return database_query(database, "SELECT * FROM sink_directories ORDER BY path", NULL,
                          read_directory,
                          &(struct loader){.take.directory = take, .context = context});
}

int header_row_save(struct database *database, const char *path, struct slice header)
{
    int result =
        database_run(database, "INSERT OR REPLACE INTO headers (path, header) VALUES (?, ?)",
                     PARAMETERS(TEXT(path), BYTES(header)));
    if (result < 0)
        return result;
    return database_run(
        database, "DELETE FROM headers WHERE id <= (SELECT max(id) FROM headers) - 100000", NULL);
}

int header_row_load(struct database *database, const char *path, struct buffer *header)
{
    return database_query(database, "SELECT header FROM headers WHERE path = ?",
                          PARAMETERS(TEXT(path)), read_bytes, header);
}

int census_save(struct database *database, enum census census)
{
    return database_run(database, "INSERT OR REPLACE INTO facts VALUES (?, ?)",
                        PARAMETERS(TEXT("census"), INTEGER(census)));
}

int census_load(struct database *database, enum census *census)
{
    int64_t value = CENSUS_UNKNOWN;
    int result = database_query(database, "SELECT value FROM facts WHERE name = ?",
                                PARAMETERS(TEXT("census")), read_integer, &value);
    *census = (enum census)value;
    return result;
}
