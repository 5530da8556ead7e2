/* Brings one queued file to its final remote name: whole, once, and over nothing. It may be
 * repeated after a failure or a crash. */
#pragma once

#include <stdatomic.h>

#include "delivery/rclone.h"
#include "state/sink_rows.h"

enum rename_support { RENAME_UNKNOWN, RENAME_REAL, RENAME_NEEDLESS };

struct upload {
    struct rclone *rclone;
    const char *remote;        /* the destination, as rclone spells it */
    struct database *database; /* NULL if the row is not stored, and has claimed its name */
    const char *spool;
    struct output_row *row;
    int64_t size;
    bool fresh;                  /* no try has been made, by this mount or another */
    _Atomic int *rename_support; /* of its destination, filled in when first needed */
};

/* `path` is where it is, below the destination. */
int upload_run(const struct upload *upload, char **path, struct error *error);
/* Whether its destination has a file of that size at `path`. */
int upload_is_there(const struct upload *upload, const char *path, int64_t size, bool *is_there,
                    struct error *error);
