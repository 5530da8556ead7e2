/* The files that the sink has set aside at destinations. A store keeps no attributes, so their
 * labels stay in the state, for the latest 10,000. Any thread may call. */
#pragma once

#include "base/json.h"
#include "state/sink_rows.h"

struct aside_row {
    int64_t id;
    char *destination, *path;
};

struct aside_rows {
    struct aside_row *items;
    size_t count, capacity;
};

/* Durably notes that an output with a label has arrived at `path`. */
int aside_row_save(struct database *database, const struct output_row *row, const char *path);
int aside_row_delete(struct database *database, int64_t id);
/* Those of one destination follow each other. */
int aside_rows_load(struct database *database, struct aside_rows *rows);
void aside_rows_free(struct aside_rows *rows);
/* Appends the path and label of each, and of those still in the spool, with `open` and `spooled`,
 * their path there. */
int aside_rows_describe(struct database *database, json_t *array);
