/* What each user last opened under each name in the view of completed files. */
#pragma once

#include <sys/types.h>

#include "state/database.h"

struct shipment_row {
    uint64_t path;  /* a hash of the path below the source */
    uint64_t place; /* a hash of the name and its directory's inode */
    uid_t uid;
    uint64_t version; /* source_file_version; 0 once someone else has removed that file */
    int64_t opened_at;
};

/* Oldest first. */
int shipment_rows_load(struct database *database,
                       void (*take)(const struct shipment_row *row, void *context), void *context);
int shipment_row_save(struct database *database, const struct shipment_row *row);
int shipment_row_delete(struct database *database, const struct shipment_row *row);
int shipment_rows_delete_until(struct database *database, int64_t opened_at);
