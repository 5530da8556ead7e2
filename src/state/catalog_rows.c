#include "state/catalog_rows.h"

struct loader {
    void (*take)(const struct catalog_row *row, void *context);
    void *context;
};

static void read_row(struct row *row, void *context)
{
    const struct loader *loader = context;
    struct catalog_row file = {
        .id = {(uint64_t)column_integer(row, "device"), (uint64_t)column_integer(row, "inode"),
               column_integer(row, "birth")},
        .generation = (uint64_t)column_integer(row, "generation"),
        .offset = column_integer(row, "read_offset"),
        .fingerprint = {(uint32_t)column_integer(row, "samples"),
                        (uint32_t)column_integer(row, "tail")},
        .read_at = column_integer(row, "read_at"),
        .size = column_integer(row, "size"),
        .modified_ns = column_integer(row, "modified"),
        .changed_ns = column_integer(row, "changed"),
        .override = (enum override)column_integer(row, "override"),
        .published_size = column_integer(row, "published_size"),
        .handled = (uint64_t)column_integer(row, "handled"),
        .place = (uint64_t)column_integer(row, "place"),
        .stamp = (uint32_t)column_integer(row, "stamp"),
        .content = (uint32_t)column_integer(row, "content"),
    };
    loader->take(&file, loader->context);
}

int catalog_rows_load(struct database *database,
                      void (*take)(const struct catalog_row *row, void *context), void *context)
{
    return database_query(
        database,
        "SELECT device, inode, birth, generation, read_offset, samples, tail, read_at, size, "
        "modified, changed, override, published_size, handled, place, stamp, content FROM files",
        NULL, read_row, &(struct loader){take, context});
}

int catalog_row_save(struct database *database, const struct catalog_row *row)
{
    return database_run(
        database,
        "INSERT OR REPLACE INTO files (device, inode, birth, generation, read_offset, samples, "
        "tail, read_at, size, modified, changed, override, published_size, handled, place, stamp, "
        "content) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        PARAMETERS(INTEGER(row->id.device), INTEGER(row->id.inode), INTEGER(row->id.birth_ns),
                   INTEGER(row->generation), INTEGER(row->offset),
                   INTEGER(row->fingerprint.samples), INTEGER(row->fingerprint.tail),
                   INTEGER(row->read_at), INTEGER(row->size), INTEGER(row->modified_ns),
                   INTEGER(row->changed_ns), INTEGER(row->override), INTEGER(row->published_size),
                   INTEGER(row->handled), INTEGER(row->place), INTEGER(row->stamp),
                   INTEGER(row->content)));
}

int catalog_row_delete(struct database *database, struct file_id id)
{
    return database_run(database, "DELETE FROM files WHERE device = ? AND inode = ? AND birth = ?",
                        PARAMETERS(INTEGER(id.device), INTEGER(id.inode), INTEGER(id.birth_ns)));
}
