#include "state/index_rows.h"

#include "base/hash.h"
#include "base/os/files.h"

struct file_row file_row_copy(const struct file_row *row)
{
    struct file_row copy = *row;
    copy.path = copy.shown = NULL;
    replace_string(&copy.path, row->path);
    replace_string(&copy.shown, row->shown);
    copy.former = strings_copy(&row->former);
    return copy;
}

void file_row_free(struct file_row *row)
{
    free(row->path);
    free(row->shown);
    strings_free(&row->former);
    *row = (struct file_row){0};
}

void file_rows_free(struct file_rows *rows)
{
    for (size_t i = 0; i < rows->count; i++)
        file_row_free(&rows->items[i]);
    free(rows->items);
    *rows = (struct file_rows){0};
}

uint64_t place_of(const char *path)
{
    const char *name = path_name(path);
    return hash_bytes(path, (size_t)(name - path)) + (hash_text(name) >> 16);
}

char *file_row_shown_path(const struct file_row *row)
{
    AUTO_FREE char *directory = path_directory(row->path);
    return path_join(directory, row->shown ? row->shown : path_name(row->path));
}

static struct digest column_digest(struct row *columns, const char *column, struct digest otherwise)
{
    const struct slice bytes = column_bytes(columns, column);
    if (bytes.size == sizeof otherwise)
        memcpy(&otherwise, bytes.data, bytes.size);
    return otherwise;
}

static struct content content_of(struct row *columns)
{
    struct content content = {.digest = column_digest(columns, "digest", (struct digest){{0}})};
    content.stored_digest = column_digest(columns, "stored_digest", content.digest);
    content.packing = (enum packing)column_integer(columns, "packing");
    content.size = column_integer(columns, "unpacked_size");
    content.lines = column_integer(columns, "lines");
    content.first_time = column_integer(columns, "first_time");
    content.last_time = column_integer(columns, "last_time");
    return content;
}

static struct file_row row_of(struct row *columns)
{
    struct file_row row = {.serial = column_integer(columns, "serial")};
    AUTO_FREE char *directory = column_text(columns, "directory");
    AUTO_FREE char *name = column_text(columns, "name");
    row.path = path_join(directory ? directory : "", name ? name : "");
    row.shown = column_text(columns, "shown");
    row.id = (uint64_t)column_integer(columns, "id");
    row.file = (uint64_t)column_integer(columns, "file");
    row.inode = (uint64_t)column_integer(columns, "inode");
    row.owner = (uid_t)column_integer(columns, "owner");
    row.size = column_integer(columns, "size");
    row.modified_ns = column_integer(columns, "modified");
    row.changed_ns = column_integer(columns, "changed");
    row.content = content_of(columns);
    row.key = (uint64_t)column_integer(columns, "key");
    row.trust = (enum trust)column_integer(columns, "trust");
    row.state = (enum file_row_state)column_integer(columns, "state");
    row.unread = column_integer(columns, "unread") != 0;
    row.marker = column_integer(columns, "marker") != 0;
    row.has_copy = column_integer(columns, "has_copy") != 0;
    row.is_rewritten = column_integer(columns, "is_rewritten") != 0;
    row.owed = (uint64_t)column_integer(columns, "owed");
    row.stamp = (uint64_t)column_integer(columns, "stamp");
    row.since = column_integer(columns, "since");
    row.expires = column_integer(columns, "expires");
    row.disk_size = column_integer(columns, "disk_size");
    row.aged_from = column_integer(columns, "aged_from");
    const struct slice former = column_bytes(columns, "former");
    for (const char *at = former.data, *end;
         (end = memchr(at, 0, former.size - (size_t)(at - former.data))); at = end + 1)
        strings_add(&row.former, at);
    return row;
}

static void add_row(struct row *columns, void *context)
{
    struct file_rows *rows = context;
    ARRAY_PUSH(rows, row_of(columns));
}

int file_rows_find(struct database *database, const char *sql, const struct parameter *parameters,
                   struct file_rows *rows)
{
    return database_query(database, sql, parameters, add_row, rows);
}

static void keep_first(struct row *columns, void *context)
{
    struct file_row *row = context;
    if (!row->serial)
        *row = row_of(columns);
}

int file_row_find(struct database *database, const char *sql, const struct parameter *parameters,
                  struct file_row *row)
{
    *row = (struct file_row){0};
    return database_query(database, sql, parameters, keep_first, row);
}

int file_row_at(struct database *database, const char *path, struct file_row *row)
{
    const char *name = path_name(path);
    const struct slice directory = {path, (size_t)(name - path) - (name > path)};
    return file_row_find(database,
                      SELECT_FILE_ROWS "INDEXED BY by_name WHERE folder = " FOLDER(?) " AND name = ? AND state < 2",
                      PARAMETERS(BYTES(directory), TEXT(name)), row);
}

int file_row_numbered(struct database *database, int64_t serial, struct file_row *row)
{
    return file_row_find(database, SELECT_FILE_ROWS "WHERE serial = ?", PARAMETERS(INTEGER(serial)),
                         row);
}

static struct parameter digest_parameter(const struct digest *digest, bool is_stored)
{
    return BYTES(is_stored ? (struct slice){(const char *)digest, sizeof *digest}
                           : (struct slice){0});
}

static int save_whole(struct database *database, const struct file_row *row)
{
    const struct content *content = &row->content;
    AUTO_FREE char *directory = path_directory(row->path);
    AUTO_BUFFER struct buffer former = {0};
    for (size_t i = 0; i < row->former.count; i++)
        buffer_add(&former, row->former.items[i], strlen(row->former.items[i]) + 1);
    int64_t folder = 0;
    int result = query_value(database, "SELECT number AS value FROM folders WHERE path = ?",
                             PARAMETERS(TEXT(directory)), &folder);
    if (result == 0 && !folder)
        result = database_run(database, "INSERT INTO folders (path) VALUES (?)",
                              PARAMETERS(TEXT(directory)));
    if (result < 0)
        return result;
    return database_run(
        database,
        "INSERT OR REPLACE INTO files (serial, folder, name, shown, id, file, inode, owner, size, "
        "modified, changed, digest, stored_digest, packing, unpacked_size, lines, first_time, "
        "last_time, key, trust, state, unread, marker, has_copy, owed, stamp, since, expires, "
        "disk_size, aged_from, former, is_rewritten) "
        "VALUES (?, coalesce(nullif(?, 0), last_insert_rowid()), ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, "
        "?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        PARAMETERS(
            INTEGER(row->serial), INTEGER(folder), TEXT(path_name(row->path)), TEXT(row->shown),
            INTEGER(row->id), INTEGER(row->file), INTEGER(row->inode), INTEGER(row->owner),
            INTEGER(row->size), INTEGER(row->modified_ns), INTEGER(row->changed_ns),
            digest_parameter(&content->digest, digest_is_known(&content->digest)),
            digest_parameter(&content->stored_digest,
                             content->packing && digest_is_known(&content->digest)),
            INTEGER(content->packing), INTEGER(content->size), INTEGER(content->lines),
            INTEGER(content->first_time), INTEGER(content->last_time), INTEGER(row->key),
            INTEGER(row->trust), INTEGER(row->state), INTEGER(row->unread), INTEGER(row->marker),
            INTEGER(row->has_copy), INTEGER(row->owed), INTEGER(row->stamp), INTEGER(row->since),
            INTEGER(row->expires), INTEGER(row->disk_size), INTEGER(row->aged_from),
            BYTES(buffer_slice(&former)), INTEGER(row->is_rewritten)));
}

/* Most changes leave alone the indexes that are in no order, and so write few pages. */
int file_row_save(struct database *database, const struct file_row *before,
                  const struct file_row *row)
{
    if (!before->serial || strcmp(before->path, row->path) != 0 || before->file != row->file ||
        before->size != row->size || before->modified_ns != row->modified_ns ||
        before->key != row->key || before->disk_size != row->disk_size ||
        before->aged_from != row->aged_from || before->former.count + row->former.count > 0 ||
        before->owner != row->owner || before->content.packing != row->content.packing ||
        memcmp(&before->content.stored_digest, &row->content.stored_digest,
               sizeof(struct digest)) != 0)
        return save_whole(database, row);
    int result = before->state == row->state
                     ? 0
                     : database_run(database, "UPDATE files SET state = ? WHERE serial = ?",
                                    PARAMETERS(INTEGER(row->state), INTEGER(row->serial)));
    if (result < 0)
        return result;
    return database_run(
        database,
        "UPDATE files SET is_rewritten = ?, shown = ?, id = ?, changed = ?, trust = ?, unread = ?, "
        "marker = ?, has_copy = ?, owed = ?, stamp = ?, since = ?, expires = ? WHERE serial = ?",
        PARAMETERS(INTEGER(row->is_rewritten), TEXT(row->shown), INTEGER(row->id),
                   INTEGER(row->changed_ns), INTEGER(row->trust), INTEGER(row->unread),
                   INTEGER(row->marker), INTEGER(row->has_copy), INTEGER(row->owed),
                   INTEGER(row->stamp), INTEGER(row->since), INTEGER(row->expires),
                   INTEGER(row->serial)));
}

void serials_free(struct serials *serials)
{
    free(serials->items);
    *serials = (struct serials){0};
}

static void add_serial(struct row *row, void *serials)
{
    ARRAY_PUSH((struct serials *)serials, column_integer(row, "value"));
}

int serials_find(struct database *database, const char *sql, const struct parameter *parameters,
                 struct serials *serials)
{
    return database_query(database, sql, parameters, add_serial, serials);
}
