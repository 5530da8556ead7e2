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

static struct owner column_owner(struct row *row)
{
    return (struct owner){(uid_t)column_integer(row, "uid"), (gid_t)column_integer(row, "gid"),
                          (mode_t)column_integer(row, "mode")};
}

int output_row_save(struct database *database, const struct output_row *row)
{
    return database_run(
        database,
        "INSERT OR REPLACE INTO outputs (id, stage, directory, temporary, identity, destination, "
        "final_directory, name, other_name, compression, framed, kept, unconfirmed, "
        "error_directory, claimed_name, start_pattern, label, link) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        PARAMETERS(INTEGER(row->id), INTEGER(row->stage), TEXT(row->directory),
                   TEXT(row->temporary), INTEGER(row->identity), TEXT(row->destination),
                   TEXT(row->final_directory), TEXT(row->name), TEXT(row->other_name),
                   INTEGER(row->compression), INTEGER(row->framed), INTEGER(row->kept),
                   INTEGER(row->tail), TEXT(row->error_directory), TEXT(row->claimed_name),
                   TEXT(row->start_pattern), BYTES(buffer_slice(&row->label)), TEXT(row->link)));
}

int output_row_delete(struct database *database, int64_t id)
{
    return database_run(database, "DELETE FROM outputs WHERE id = ?", PARAMETERS(INTEGER(id)));
}

static void read_output(struct row *row, void *context)
{
    const struct loader *loader = context;
    struct output_row output = {
        .id = column_integer(row, "id"),
        .stage = (enum output_phase)column_integer(row, "stage"),
        .directory = column_text(row, "directory"),
        .temporary = column_text(row, "temporary"),
        .identity = (uint64_t)column_integer(row, "identity"),
        .destination = column_text(row, "destination"),
        .final_directory = column_text(row, "final_directory"),
        .name = column_text(row, "name"),
        .other_name = column_text(row, "other_name"),
        .compression = (int)column_integer(row, "compression"),
        .framed = column_integer(row, "framed") != 0,
        .kept = column_integer(row, "kept"),
        .tail = (enum output_tail)column_integer(row, "unconfirmed"),
        .error_directory = column_text(row, "error_directory"),
        .claimed_name = column_text(row, "claimed_name"),
        .start_pattern = column_text(row, "start_pattern"),
        .link = column_text(row, "link"),
    };
    const struct slice label = column_bytes(row, "label");
    if (label.size > 0)
        buffer_add(&output.label, label.data, label.size);
    loader->take.output(&output, loader->context);
}

int output_rows_load(struct database *database, void (*take)(struct output_row *row, void *context),
                     void *context)
{
    return database_query(
        database,
        "SELECT id, stage, directory, temporary, identity, destination, final_directory, name, "
        "other_name, compression, framed, kept, unconfirmed, error_directory, claimed_name, "
        "start_pattern, label, link FROM outputs ORDER BY id",
        NULL, read_output, &(struct loader){.take.output = take, .context = context});
}

int output_rows_disown_tails(struct database *database)
{
    return database_run(database, "UPDATE outputs SET unconfirmed = ? WHERE unconfirmed = ?",
                        PARAMETERS(INTEGER(TAIL_REPEATED), INTEGER(TAIL_UNCONFIRMED)));
}

int output_rows_last_id(struct database *database, int64_t *id)
{
    return query_value(database, "SELECT seq AS value FROM sqlite_sequence WHERE name = 'outputs'",
                       NULL, id);
}

void output_row_free(struct output_row *row)
{
    char *strings[] = {
        row->directory,  row->temporary,       row->destination,  row->final_directory, row->name,
        row->other_name, row->error_directory, row->claimed_name, row->start_pattern,   row->link};
    for (size_t i = 0; i < COUNT_OF(strings); i++)
        free(strings[i]);
    buffer_free(&row->label);
    *row = (struct output_row){0};
}

int marker_row_save(struct database *database, const struct marker_row *row)
{
    return database_run(database,
                        "INSERT OR REPLACE INTO markers (destination, directory, name, deadline) "
                        "VALUES (?, ?, ?, ?)",
                        PARAMETERS(TEXT(row->destination), TEXT(row->directory), TEXT(row->name),
                                   INTEGER(row->deadline)));
}

int marker_row_delete(struct database *database, const struct marker_row *row)
{
    return database_run(database, "DELETE FROM markers WHERE destination = ? AND directory = ?",
                        PARAMETERS(TEXT(row->destination), TEXT(row->directory)));
}

static void read_marker(struct row *row, void *context)
{
    const struct loader *loader = context;
    AUTO_FREE char *destination = column_text(row, "destination");
    AUTO_FREE char *directory = column_text(row, "directory");
    AUTO_FREE char *name = column_text(row, "name");
    loader->take.marker(
        &(struct marker_row){destination, directory, name, column_integer(row, "deadline")},
        loader->context);
}

int marker_rows_load(struct database *database,
                     void (*take)(const struct marker_row *row, void *context), void *context)
{
    return database_query(database, "SELECT destination, directory, name, deadline FROM markers",
                          NULL, read_marker,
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
        database,
        "INSERT OR REPLACE INTO held (id, path, writer, uid, gid, mode, header, attributes, flags, "
        "backlog, position, backlog_size) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        PARAMETERS(INTEGER(row->id), TEXT(row->path), INTEGER(row->writer), INTEGER(row->owner.uid),
                   INTEGER(row->owner.gid), INTEGER(row->owner.mode), BYTES(row->header),
                   BYTES(row->attributes), INTEGER(row->flags), TEXT(row->input),
                   INTEGER(row->position), INTEGER(row->input_size)));
    if (result < 0)
        return result;
    result = drop_held_bytes(database, row->id, kept);
    if (result < 0)
        return result;
    return database_run(database, "INSERT INTO held_bytes (held, position, bytes) VALUES (?, ?, ?)",
                        PARAMETERS(INTEGER(row->id), INTEGER(kept), BYTES(more)));
}

int held_row_begin_block(struct database *database, int64_t id, int64_t end)
{
    return database_run(database, "UPDATE held SET block_end = ? WHERE id = ?",
                        PARAMETERS(INTEGER(end), INTEGER(id)));
}

int held_row_delete(struct database *database, int64_t id)
{
    int result = database_run(database, "DELETE FROM held WHERE id = ?", PARAMETERS(INTEGER(id)));
    return result < 0 ? result : drop_held_bytes(database, id, 0);
}

static void read_held(struct row *row, void *context)
{
    const struct loader *loader = context;
    AUTO_FREE char *path = column_text(row, "path");
    AUTO_FREE char *input = column_text(row, "backlog");
    struct held_row held = {
        .id = column_integer(row, "id"),
        .path = path,
        .writer = (uid_t)column_integer(row, "writer"),
        .owner = column_owner(row),
        .header = column_bytes(row, "header"),
        .attributes = column_bytes(row, "attributes"),
        .flags = (unsigned)column_integer(row, "flags"),
        .input = input,
        .position = column_integer(row, "position"),
        .input_size = column_integer(row, "backlog_size"),
        .block_end = column_integer(row, "block_end"),
    };
    loader->take.held(&held, loader->context);
}

int held_rows_load(struct database *database,
                   void (*take)(const struct held_row *row, void *context), void *context)
{
    return database_query(database,
                          "SELECT id, path, writer, uid, gid, mode, header, attributes, flags, "
                          "backlog, position, backlog_size, block_end FROM held ORDER BY id",
                          NULL, read_held, &(struct loader){.take.held = take, .context = context});
}

static void read_bytes(struct row *row, void *context)
{
    struct slice bytes = column_bytes(row, "bytes");
    buffer_add(context, bytes.data, bytes.size);
}

int held_row_bytes(struct database *database, int64_t id, struct buffer *bytes)
{
    return database_query(database, "SELECT bytes FROM held_bytes WHERE held = ? ORDER BY position",
                          PARAMETERS(INTEGER(id)), read_bytes, bytes);
}

int directory_row_save(struct database *database, const struct directory_row *row)
{
    return database_run(database,
                        "INSERT OR REPLACE INTO sink_directories (path, uid, gid, mode, "
                        "attributes) VALUES (?, ?, ?, ?, ?)",
                        PARAMETERS(TEXT(row->path), INTEGER(row->owner.uid),
                                   INTEGER(row->owner.gid), INTEGER(row->owner.mode),
                                   BYTES(row->attributes)));
}

int directory_row_delete(struct database *database, const char *path)
{
    return database_run(database, "DELETE FROM sink_directories WHERE path = ?",
                        PARAMETERS(TEXT(path)));
}

static void read_directory(struct row *row, void *context)
{
    const struct loader *loader = context;
    AUTO_FREE char *path = column_text(row, "path");
    loader->take.directory(
        &(struct directory_row){path, column_owner(row), column_bytes(row, "attributes")},
        loader->context);
}

int directory_rows_load(struct database *database,
                        void (*take)(const struct directory_row *row, void *context), void *context)
{
    return database_query(
        database, "SELECT path, uid, gid, mode, attributes FROM sink_directories ORDER BY path",
        NULL, read_directory, &(struct loader){.take.directory = take, .context = context});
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
    return database_query(database, "SELECT header AS bytes FROM headers WHERE path = ?",
                          PARAMETERS(TEXT(path)), read_bytes, header);
}

int census_save(struct database *database, enum census census)
{
    return database_run(database, "INSERT OR REPLACE INTO facts (name, value) VALUES (?, ?)",
                        PARAMETERS(TEXT("census"), INTEGER(census)));
}

int census_note_source(struct database *database, uint64_t source)
{
    int64_t last = 0;
    int result = query_value(database, "SELECT value FROM facts WHERE name = ?",
                             PARAMETERS(TEXT("source_id")), &last);
    if (result < 0 || (uint64_t)last == source)
        return result;
    if (last != 0 && (result = census_save(database, CENSUS_UNKNOWN)) < 0)
        return result;
    return database_run(database, "INSERT OR REPLACE INTO facts (name, value) VALUES (?, ?)",
                        PARAMETERS(TEXT("source_id"), INTEGER(source)));
}

int census_load(struct database *database, enum census *census)
{
    int64_t value = CENSUS_UNKNOWN;
    int result = query_value(database, "SELECT value FROM facts WHERE name = ?",
                             PARAMETERS(TEXT("census")), &value);
    *census = (enum census)value;
    return result;
}
