#include "state/file_rows.h"

struct loader {
    void (*take)(const struct file_row *row, void *context);
    void *context;
};

static void read_row(sqlite3_stmt *row, void *context)
{
    const struct loader *loader = context;
    struct file_row file = {
        .id = {(uint64_t)sqlite3_column_int64(row, 0), (uint64_t)sqlite3_column_int64(row, 1),
               sqlite3_column_int64(row, 2)},
        .generation = (uint64_t)sqlite3_column_int64(row, 3),
        .offset = sqlite3_column_int64(row, 4),
        .fingerprint = {(uint32_t)sqlite3_column_int64(row, 5),
                        (uint32_t)sqlite3_column_int64(row, 6)},
        .read_at = sqlite3_column_int64(row, 7),
        .size = sqlite3_column_int64(row, 8),
        .modified_ns = sqlite3_column_int64(row, 9),
        .changed_ns = sqlite3_column_int64(row, 10),
        .override = (enum override)sqlite3_column_int(row, 11),
        .published_size = sqlite3_column_int64(row, 12),
        .handled = (uint64_t)sqlite3_column_int64(row, 13),
        .place = (uint64_t)sqlite3_column_int64(row, 14),
        .stamp = (uint32_t)sqlite3_column_int64(row, 15),
        .content = (uint32_t)sqlite3_column_int64(row, 16),
    };
    loader->take(&file, loader->context);
}

int file_rows_load(struct database *database,
                   void (*take)(const struct file_row *row, void *context), void *context)
{
    return database_query(database, "SELECT * FROM files", NULL, read_row,
                          &(struct loader){take, context});
}

int file_row_save(struct database *database, const struct file_row *row)
{
    return database_run(
        database,
        "INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        PARAMETERS(INTEGER(row->id.device), INTEGER(row->id.inode), INTEGER(row->id.birth_ns),
                   INTEGER(row->generation), INTEGER(row->offset),
                   INTEGER(row->fingerprint.samples), INTEGER(row->fingerprint.tail),
                   INTEGER(row->read_at), INTEGER(row->size), INTEGER(row->modified_ns),
                   INTEGER(row->changed_ns), INTEGER(row->override), INTEGER(row->published_size),
                   INTEGER(row->handled), INTEGER(row->place), INTEGER(row->stamp),
                   INTEGER(row->content)));
}

int file_row_delete(struct database *database, struct file_id id)
{
    return database_run(database, "DELETE FROM files WHERE device = ? AND inode = ? AND birth = ?",
                        PARAMETERS(INTEGER(id.device), INTEGER(id.inode), INTEGER(id.birth_ns)));
}
