/* Who writes what. */
#pragma once

#include "state/sink_rows.h"

/* Borrows everything. */
struct origin {
    const char *path; /* in the sink */
    uid_t user;
    struct owner owner; /* of the file, had it been a real one */
    bool appends;
    struct slice attributes; /* its own first, then its directories' from the nearest */
    uint64_t file;           /* a number for that file, from routes_new_number; or 0 */
};
