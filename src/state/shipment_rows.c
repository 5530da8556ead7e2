#include "state/shipment_rows.h"

struct loader {
    void (*take)(const struct shipment_row *row, void *context);
    void *context;
};

static void read_row(sqlite3_stmt *row, void *context)
{
    const struct loader *loader = context;
    const struct shipment_row shipment = {
        .path = (uint64_t)sqlite3_column_int64(row, 0),
        .place = (uint64_t)sqlite3_column_int64(row, 1),
        .uid = (uid_t)sqlite3_column_int64(row, 2),
        .version = (uint64_t)sqlite3_column_int64(row, 3),
        .opened_at = sqlite3_column_int64(row, 4),
    };
    loader->take(&shipment, loader->context);
}

int shipment_rows_load(struct database *database,
                       void (*take)(const struct shipment_row *row, void *context), void *context)
{
    return database_query(database, "SELECT * FROM shipments ORDER BY opened_at", NULL, read_row,
                          &(struct loader){take, context});
}

int shipment_row_save(struct database *database, const struct shipment_row *row)
{
    return database_run(database, "INSERT OR REPLACE INTO shipments VALUES (?, ?, ?, ?, ?)",
                        PARAMETERS(INTEGER(row->path), INTEGER(row->place), INTEGER(row->uid),
                                   INTEGER(row->version), INTEGER(row->opened_at)));
}

int shipment_row_delete(struct database *database, const struct shipment_row *row)
{
    return database_run(database, "DELETE FROM shipments WHERE path = ? AND place = ? AND uid = ?",
                        PARAMETERS(INTEGER(row->path), INTEGER(row->place), INTEGER(row->uid)));
}

int shipment_rows_delete_until(struct database *database, int64_t opened_at)
{
    return database_run(database, "DELETE FROM shipments WHERE opened_at <= ?",
                        PARAMETERS(INTEGER(opened_at)));
}
