/* Brings one file to its final remote name: whole, once, and over nobody's file. It may be
 * repeated after a failure or a crash. */
#pragma once

#include "delivery/contact.h"
#include "state/sink_rows.h"

struct upload {
    struct contact *contact;
    struct database *database; /* NULL if the row is not stored, and has claimed its name */
    struct output_row *row;
    struct cargo cargo;
    bool fresh; /* no try has been made, by this mount or another */
};

/* `path` is where it is, below the destination. */
int upload_run(const struct upload *upload, char **path, struct error *error);
/* 1 if an earlier try is at `path`, when the file had `size` bytes; else 0. */
int upload_is_there(const struct upload *upload, const char *path, int64_t size,
                    struct error *error);
