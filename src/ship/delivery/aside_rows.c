#include "ship/delivery/aside_rows.h"

#include "base/attributes.h"
#include "base/os/files.h"
#include "base/text.h"
#include "ship/delivery/destination.h"

enum { MOST_ROWS = 10000 };

int aside_row_save(struct database *database, const struct output_row *row, const char *path)
{
    int result = database_run(
        database,
        "INSERT OR REPLACE INTO delivered_aside (id, destination, path, label) VALUES (?, ?, ?, ?)",
        PARAMETERS(INTEGER(row->id), TEXT(row->destination), TEXT(path),
                   BYTES(buffer_slice(&row->label))));
    if (result == 0)
        result = database_run(database,
                              "DELETE FROM delivered_aside WHERE id <= "
                              "(SELECT id FROM delivered_aside ORDER BY id DESC LIMIT 1 OFFSET ?)",
                              PARAMETERS(INTEGER(MOST_ROWS)));
    return result < 0 ? result : database_sync(database);
}

int aside_row_delete(struct database *database, int64_t id)
{
    return database_run(database, "DELETE FROM delivered_aside WHERE id = ?",
                        PARAMETERS(INTEGER(id)));
}

static void read_row(struct row *row, void *context)
{
    struct aside_rows *rows = context;
    const struct aside_row made = {column_integer(row, "id"), column_text(row, "destination"),
                                   column_text(row, "path")};
    ARRAY_PUSH(rows, made);
}

int aside_rows_load(struct database *database, struct aside_rows *rows)
{
    return database_query(
        database, "SELECT id, destination, path FROM delivered_aside ORDER BY destination, id",
        (const struct parameter[]){{0}}, read_row, rows);
}

void aside_rows_free(struct aside_rows *rows)
{
    for (size_t i = 0; i < rows->count; i++) {
        free(rows->items[i].destination);
        free(rows->items[i].path);
    }
    free(rows->items);
}

static json_t *describe_label(struct slice label)
{
    json_t *object = json_object();
    const char *name = NULL;
    for (struct slice value; attributes_next(&label, &name, &value);) {
        AUTO_FREE char *key = text_valid_utf8(name, ESCAPE_BACKSLASH);
        AUTO_FREE char *text = xmemdup(value.data, value.size);
        json_put(object, key, json_text(text));
    }
    return object;
}

static char *join_columns(struct row *row, const char *directory_column, const char *name_column)
{
    AUTO_FREE char *directory = column_text(row, directory_column);
    AUTO_FREE char *name = column_text(row, name_column);
    return name ? path_join(directory ? directory : "", name) : NULL;
}

static void describe_row(struct row *row, void *array)
{
    AUTO_FREE char *destination = column_text(row, "destination");
    AUTO_FREE char *below = join_columns(row, "final_directory", "name");
    AUTO_FREE char *path = destination_join(destination, below ? below : "");
    AUTO_FREE char *spooled = join_columns(row, "directory", "temporary");
    json_push(array,
              json_pack("{so so sb so}", "path", json_text(path), "label",
                        describe_label(column_bytes(row, "label")), "open",
                        column_integer(row, "stage") == PHASE_OPEN, "spooled", json_text(spooled)));
}

int aside_rows_describe(struct database *database, json_t *array)
{
    return database_query(
        database,
        "SELECT id, destination, final_directory, name, label, stage, directory, temporary "
        "FROM outputs WHERE destination IS NOT NULL AND length(label) > 0 "
        "AND id NOT IN (SELECT id FROM delivered_aside) UNION ALL "
        "SELECT id, destination, NULL, path, label, ?, NULL, NULL FROM delivered_aside ORDER BY id",
        PARAMETERS(INTEGER(PHASE_QUEUED)), describe_row, array);
}
