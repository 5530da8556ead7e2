/* A command's rows: an aligned table for people, or with --json one object a line. */
#pragma once

#include "base/buffer.h"
#include "base/json.h"

enum { TABLE_MAX_COLUMNS = 9 };

struct table {
    /* One that starts with > is aligned right, and one with ? is left out while it has no cell. */
    const char *headings[TABLE_MAX_COLUMNS];
    struct strings cells;
    size_t widths[TABLE_MAX_COLUMNS];
    bool filled[TABLE_MAX_COLUMNS];
    bool headed;
};

/* A cell for each heading; NULL shows as a dash. */
void table_add(struct table *table, const char *const *cells);
#define TABLE_ROW(table, ...) table_add(table, (const char *const[]){__VA_ARGS__})
/* Prints what is left. A table with no rows prints nothing. */
void table_finish(struct table *table);

/* Takes over `object`. */
void print_json(json_t *object);
/* An array, from names with commas between them; or from NULL. */
json_t *names_json(const char *names);
/* Such as "in 3h 12m" or "5m ago". */
NEVER_NULL char *relative_time(int64_t instant, int64_t now);
/* The same for an RFC 3339 time; NULL for NULL. */
char *relative_timestamp(const char *timestamp, int64_t now);
