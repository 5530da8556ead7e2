/* The database as its own files see it, and no other. They call in this order: stand_in.c,
 * opening.c, database.c. */
#pragma once

#include "base/os/log.h"
#include "base/os/thread.h"
#include "state/database.h"
#include "state/wal.h"

struct prepared {
    const char *sql;
    sqlite3_stmt *statement;
};

struct database {
    struct mutex lock; /* recursive, for transactions */
    const struct schema *schema;
    sqlite3 *handle;
    char *path;
    _Atomic bool is_stand_in; /* while true, there is no log */
    bool is_trusted;          /* an earlier server of this mount has checked it */
    struct reserve *reserve;
    struct wal *wal;
    ARRAY(struct prepared) prepared;
    struct log_limit failures;
};

/* database.c */
void database_forget_prepared(struct database *database);

/* opening.c */
int database_refuse(struct database *database, struct error *error);
/* Reads only. The format is 0 for an empty database. */
int database_inspect(struct database *database, int *format, struct error *error);
int database_connect(struct database *database, struct error *error);
struct database *database_new(const char *path);
int database_hand_over(struct database *made, int result, struct database **database);
