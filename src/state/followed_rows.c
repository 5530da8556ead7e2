#include "state/followed_rows.h"

#include "base/hash.h"

#define SELECT_FOLLOWED                                                                            \
    "SELECT followed.id AS id, identity, version, path, followed.log AS log, owner, modified, "    \
    "followed.reach AS reach, is_packed, gone, text_id, texts.log AS text_log, head, "             \
    "texts.reach AS text_reach, routed, header, flags "                                            \
    "FROM followed JOIN texts ON texts.id = text_id "

void followed_row_free(struct followed_row *row)
{
    free(row->path);
    free(row->log);
    free(row->text.log);
    buffer_free(&row->text.head);
    buffer_free(&row->text.header);
    *row = (struct followed_row){0};
}

void followed_rows_free(struct followed_rows *rows)
{
    for (size_t i = 0; i < rows->count; i++)
        followed_row_free(&rows->items[i]);
    free(rows->items);
}

/* One that is damaged fits no file. */
static struct position column_position(struct row *row, const char *column)
{
    AUTO_FREE char *text = column_text(row, column);
    struct position position;
    return text && position_parse(text, &position) ? position : (struct position){.offset = 1};
}

static struct buffer column_buffer(struct row *row, const char *column)
{
    const struct slice bytes = column_bytes(row, column);
    struct buffer buffer = {0};
    if (bytes.size > 0)
        buffer_add(&buffer, bytes.data, bytes.size);
    return buffer;
}

static void read_one(struct row *row, void *context)
{
    *(struct followed_row *)context =
        (struct followed_row){.id = column_integer(row, "id"),
                              .identity = (uint64_t)column_integer(row, "identity"),
                              .version = (uint64_t)column_integer(row, "version"),
                              .path = column_text(row, "path"),
                              .log = column_text(row, "log"),
                              .owner = (uid_t)column_integer(row, "owner"),
                              .modified_ns = column_integer(row, "modified"),
                              .end = column_position(row, "reach"),
                              .is_packed = column_integer(row, "is_packed") != 0,
                              .gone_ns = column_integer(row, "gone"),
                              .text = {.id = column_integer(row, "text_id"),
                                       .log = column_text(row, "text_log"),
                                       .head = column_buffer(row, "head"),
                                       .end = column_position(row, "text_reach"),
                                       .routed = column_integer(row, "routed"),
                                       .header = column_buffer(row, "header"),
                                       .flags = (unsigned)column_integer(row, "flags")}};
}

static void read_another(struct row *row, void *context)
{
    struct followed_rows *rows = context;
    struct followed_row found;
    read_one(row, &found);
    ARRAY_PUSH(rows, found);
}

static uint64_t key_of(const char *consumer, struct slice head)
{
    const char *line_end = memchr(head.data, '\n', head.size);
    return hash_mix(hash_text(consumer),
                    hash_bytes(head.data, line_end ? (size_t)(line_end - head.data) : head.size));
}

int followed_row_find(struct database *database, const char *consumer, uint64_t identity,
                      struct followed_row *row)
{
    return database_query(database, SELECT_FOLLOWED "WHERE identity = ? AND consumer = ? LIMIT 1",
                          PARAMETERS(INTEGER(identity), TEXT(consumer)), read_one, row);
}

int followed_rows_alike(struct database *database, const char *consumer, struct slice head,
                        struct followed_rows *rows)
{
    return database_query(database,
                          SELECT_FOLLOWED
                          "WHERE key = ?1 AND consumer = ?2 AND substr(head, 1, length(?3)) = "
                          "substr(?3, 1, length(head)) ORDER BY routed DESC, followed.id DESC",
                          PARAMETERS(INTEGER(key_of(consumer, head)), TEXT(consumer), BYTES(head)),
                          read_another, rows);
}

int followed_rows_present(struct database *database, const char *consumer, int64_t after,
                          struct followed_rows *rows)
{
    return database_query(database,
                          SELECT_FOLLOWED "WHERE followed.id > ? AND consumer = ? AND NOT gone "
                                          "ORDER BY followed.id LIMIT 256",
                          PARAMETERS(INTEGER(after), TEXT(consumer)), read_another, rows);
}

static int find_new_id(struct database *database, int64_t *id)
{
    return *id ? 0 : query_value(database, "SELECT last_insert_rowid() AS value", NULL, id);
}

static int save_both(struct database *database, const char *consumer, struct followed_row *row)
{
    struct text_row *text = &row->text;
    const struct slice head = buffer_slice(&text->head);
    const struct position_text text_end = position_format(&text->end);
    const struct position_text end = position_format(&row->end);
    int result = database_run(
        database,
        "INSERT INTO texts (id, key, log, head, reach) VALUES (nullif(?1, 0), ?2, ?3, ?4, ?5) "
        "ON CONFLICT (id) DO UPDATE SET key = ?2, head = ?4, reach = ?5",
        PARAMETERS(INTEGER(text->id), INTEGER(key_of(consumer, head)), TEXT(text->log), BYTES(head),
                   TEXT(text_end.text)));
    if (result < 0 || (result = find_new_id(database, &text->id)) < 0)
        return result;
    result = database_run(
        database,
        "INSERT OR REPLACE INTO followed (id, consumer, identity, version, path, log, owner, "
        "modified, reach, is_packed, gone, text_id) VALUES (nullif(?, 0), ?, ?, ?, ?, ?, ?, ?, ?, "
        "?, 0, ?)",
        PARAMETERS(INTEGER(row->id), TEXT(consumer), INTEGER(row->identity), INTEGER(row->version),
                   TEXT(row->path), TEXT(row->log), INTEGER(row->owner), INTEGER(row->modified_ns),
                   TEXT(end.text), INTEGER(row->is_packed), INTEGER(text->id)));
    return result < 0 ? result : find_new_id(database, &row->id);
}

int followed_row_save(struct database *database, const char *consumer, struct followed_row *row)
{
    int result = database_begin(database);
    return database_end(database, result < 0 ? result : save_both(database, consumer, row));
}

int followed_row_note_gone(struct database *database, int64_t id, uint64_t identity,
                           int64_t gone_ns)
{
    return database_run(database, "UPDATE followed SET identity = ?, gone = ? WHERE id = ?",
                        PARAMETERS(INTEGER(identity), INTEGER(gone_ns), INTEGER(id)));
}

int followed_rows_forget(struct database *database, const char *consumer, int64_t gone_ns)
{
    int result =
        database_run(database, "DELETE FROM followed WHERE consumer = ? AND gone AND gone < ?",
                     PARAMETERS(TEXT(consumer), INTEGER(gone_ns)));
    return result < 0 ? result
                      : database_run(database,
                                     "DELETE FROM texts WHERE NOT EXISTS (SELECT 1 FROM followed "
                                     "WHERE text_id = texts.id)",
                                     NULL);
}

int text_row_save_routed(struct database *database, int64_t id, int64_t routed, struct slice header,
                         unsigned flags)
{
    return database_run(database, "UPDATE texts SET routed = ?, header = ?, flags = ? WHERE id = ?",
                        PARAMETERS(INTEGER(routed), BYTES(header), INTEGER(flags), INTEGER(id)));
}
