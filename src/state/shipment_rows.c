#include "state/shipment_rows.h"

struct loader {
    void (*take)(const struct shipment_row *row, void *context);
    void *context;
};

static void read_row(struct row *row, void *context)
{
    const struct loader *loader = context;
    const struct shipment_row shipment = {
        .path = (uint64_t)column_integer(row, "path"),
        .place = (uint64_t)column_integer(row, "place"),
        .uid = (uid_t)column_integer(row, "uid"),
        .version = (uint64_t)column_integer(row, "version"),
        .opened_at = column_integer(row, "opened_at"),
    };
    loader->take(&shipment, loader->context);
}

int shipment_rows_load(struct database *database,
                       void (*take)(const struct shipment_row *row, void *context), void *context)
{
    return database_query(
        database, "SELECT path, place, uid, version, opened_at FROM shipments ORDER BY opened_at",
        NULL, read_row, &(struct loader){take, context});
}

int shipment_row_save(struct database *database, const struct shipment_row *row)
{
    return database_run(database,
                        "INSERT OR REPLACE INTO shipments (path, place, uid, version, opened_at) "
                        "VALUES (?, ?, ?, ?, ?)",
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
