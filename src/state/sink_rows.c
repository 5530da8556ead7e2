#include "state/sink_rows.h"

#include "base/os/files.h"
#include "base/os/rights.h"
#include "base/text.h"
#include "base/units.h"

struct loader {
    union {
        void (*output)(struct output_row *row, void *context);
        void (*marker)(const struct marker_row *row, void *context);
        void (*held)(const struct held_row *row, void *context);
        void (*directory)(const struct directory_row *row, void *context);
        void (*bookkeeping)(const struct bookkeeping_row *row, void *context);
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
        "error_directory, claimed_name, start_pattern, label, link, record_rules, sequence, "
        "number) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        PARAMETERS(INTEGER(row->id), INTEGER(row->stage), TEXT(row->directory),
                   TEXT(row->temporary), INTEGER(row->identity), TEXT(row->destination),
                   TEXT(row->final_directory), TEXT(row->name), TEXT(row->other_name),
                   INTEGER(row->compression), INTEGER(row->framed), INTEGER(row->kept),
                   INTEGER(row->tail), TEXT(row->error_directory), TEXT(row->claimed_name),
                   TEXT(row->start_pattern), BYTES(buffer_slice(&row->label)), TEXT(row->link),
                   BYTES(buffer_slice(&row->record_rules)), INTEGER(row->sequence),
                   INTEGER(row->number)));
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
        .sequence = column_integer(row, "sequence"),
        .number = column_integer(row, "number"),
    };
    const struct slice label = column_bytes(row, "label");
    if (label.size > 0)
        buffer_add(&output.label, label.data, label.size);
    const struct slice rules = column_bytes(row, "record_rules");
    if (rules.size > 0)
        buffer_add(&output.record_rules, rules.data, rules.size);
    loader->take.output(&output, loader->context);
}

int output_rows_load(struct database *database, void (*take)(struct output_row *row, void *context),
                     void *context)
{
    return database_query(
        database,
        "SELECT id, stage, directory, temporary, identity, destination, final_directory, name, "
        "other_name, compression, framed, kept, unconfirmed, error_directory, claimed_name, "
        "start_pattern, label, link, record_rules, sequence, number FROM outputs ORDER BY id",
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
    buffer_free(&row->record_rules);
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
        "backlog, position, backlog_size, routed_text) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, "
        "?)",
        PARAMETERS(INTEGER(row->id), TEXT(row->path), INTEGER(row->writer), INTEGER(row->owner.uid),
                   INTEGER(row->owner.gid), INTEGER(row->owner.mode), BYTES(row->header),
                   BYTES(row->attributes), INTEGER(row->flags), TEXT(row->input),
                   INTEGER(row->position), INTEGER(row->input_size), INTEGER(row->routed_text)));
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
        .routed_text = column_integer(row, "routed_text"),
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
    return database_query(
        database,
        "SELECT routed_text, id, path, writer, uid, gid, mode, header, attributes, flags, "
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

int bookkeeping_row_save(struct database *database, const struct bookkeeping_row *row)
{
    return database_run(database,
                        "INSERT OR REPLACE INTO sink_bookkeeping (path, uid, gid, mode, bytes) "
                        "VALUES (?, ?, ?, ?, ?)",
                        PARAMETERS(TEXT(row->path), INTEGER(row->owner.uid),
                                   INTEGER(row->owner.gid), INTEGER(row->owner.mode),
                                   BYTES(row->bytes)));
}

int bookkeeping_row_delete(struct database *database, const char *path)
{
    return database_run(database, "DELETE FROM sink_bookkeeping WHERE path = ?",
                        PARAMETERS(TEXT(path)));
}

static void read_bookkeeping(struct row *row, void *context)
{
    const struct loader *loader = context;
    AUTO_FREE char *path = column_text(row, "path");
    loader->take.bookkeeping(
        &(struct bookkeeping_row){path, column_owner(row), column_bytes(row, "bytes")},
        loader->context);
}

int bookkeeping_rows_load(struct database *database,
                          void (*take)(const struct bookkeeping_row *row, void *context),
                          void *context)
{
    return database_query(database, "SELECT path, uid, gid, mode, bytes FROM sink_bookkeeping",
                          NULL, read_bookkeeping,
                          &(struct loader){.take.bookkeeping = take, .context = context});
}

/* A header's key is /OWNER/PATH. One that an earlier release stored has the path alone. */

#define HEADERS_FOR_A_USER (4 * MIB)
#define HEADERS_FOR_ROOT (64 * MIB)
#define HEADERS_BETWEEN_TRIMS (MIB / 2) /* since a trim goes through all of that user's */

enum { HEADER_ROW_COST = 32 };

struct header_update {
    struct database *database;
    uid_t owner;
    const char *path;
    struct slice header;
};

static int trim_headers(struct database *database, uid_t owner)
{
    AUTO_FREE char *first = xasprintf("/%u/", owner);
    AUTO_FREE char *end = xasprintf("/%u%c", owner, '/' + 1);
    return database_run(
        database,
        "DELETE FROM headers WHERE id IN (SELECT id FROM (SELECT id, sum(? + 2 * length(path) + "
        "ifnull(length(header), 0)) OVER (ORDER BY id DESC) AS total FROM headers "
        "WHERE path >= ? AND path < ?) WHERE total > ?)",
        PARAMETERS(INTEGER(HEADER_ROW_COST), TEXT(first), TEXT(end),
                   INTEGER(rights_is_trusted(owner) ? HEADERS_FOR_ROOT : HEADERS_FOR_A_USER)));
}

static int save_header(void *context)
{
    const struct header_update *update = context;
    struct database *database = update->database;
    AUTO_FREE char *key = xasprintf("/%u/%s", update->owner, update->path);
    AUTO_FREE char *fact = xasprintf("headers_added/%u", update->owner);
    const size_t cost = HEADER_ROW_COST + 2 * strlen(key) + update->header.size;
    int64_t added = 0;
    int result =
        database_run(database, "INSERT OR REPLACE INTO headers (path, header) VALUES (?, ?)",
                     PARAMETERS(TEXT(key), BYTES(update->header)));
    if (result < 0 || (result = query_value(database, "SELECT value FROM facts WHERE name = ?",
                                            PARAMETERS(TEXT(fact)), &added)) < 0)
        return result;
    added += (int64_t)cost;
    const bool is_due = added >= HEADERS_BETWEEN_TRIMS;
    if (is_due && (result = trim_headers(database, update->owner)) < 0)
        return result;
    return database_run(database, "INSERT OR REPLACE INTO facts (name, value) VALUES (?, ?)",
                        PARAMETERS(TEXT(fact), INTEGER(is_due ? 0 : added)));
}

int header_row_save(struct database *database, uid_t owner, const char *path, struct slice header)
{
    return database_transact(database, save_header,
                             &(struct header_update){database, owner, path, header});
}

/* One with no owner counts for root, and for the only user who may write its directory. */
int header_row_load(struct database *database, uid_t owner, const char *path, struct buffer *header)
{
    AUTO_FREE char *key = xasprintf("/%u/%s", owner, path);
    AUTO_FREE char *directory = path_directory(path);
    return database_query(
        database,
        "SELECT header AS bytes FROM headers WHERE path = ? OR (path = ? AND (? OR EXISTS "
        "(SELECT 1 FROM sink_directories WHERE path = ? AND uid = ? AND mode & ? = 0))) "
        "ORDER BY id DESC LIMIT 1",
        PARAMETERS(TEXT(key), TEXT(path), INTEGER(rights_is_trusted(owner)), TEXT(directory),
                   INTEGER(owner), INTEGER(S_IWGRP | S_IWOTH)),
        read_bytes, header);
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

int underneath_fact_load(struct database *database, uint64_t *identity)
{
    int64_t value = 0;
    int result = query_value(database, "SELECT value FROM facts WHERE name = ?",
                             PARAMETERS(TEXT("underneath_id")), &value);
    *identity = (uint64_t)value;
    return result;
}

int underneath_fact_save(struct database *database, uint64_t identity)
{
    return database_run(database, "INSERT OR REPLACE INTO facts (name, value) VALUES (?, ?)",
                        PARAMETERS(TEXT("underneath_id"), INTEGER(identity)));
}
