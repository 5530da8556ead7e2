/* The door of this folder, in which bytes become records or stay whole. Any thread may call. */
#pragma once

#include "sink/stream/backlogs.h"
#include "util/hash.h"

/* Read-only once made. */
struct streams {
    struct routes *routes;
    struct writers *writers;
    struct backlogs *backlogs;
    const char *spool;
};

struct writer_list {
    struct writer **items; /* the caller's to free */
    size_t count, capacity;
};

struct streams streams_make(struct routes *routes, const char *spool);
void streams_destroy(const struct streams *streams);
/* Goes on with the backlogs that the last mount or server left. Its writers that have journals go
 * into `journaled` for the taking. The others go into `writers`, by number, or with NULL are
 * closed. */
int streams_recover(const struct streams *streams, struct writer_list *journaled,
                    struct hash *writers);
/* Closes those that no one has taken. */
void resumed_writers_close(struct hash *writers);
/* Routes all that can be routed now. */
int streams_flush(const struct streams *streams, enum occasion occasion);

/* Whether what is written to this path in the sink is never cut. */
bool streams_keep_whole(const struct streams *streams, const char *path);
/* A number for a sink file, under which all that is written to it is synced, and forgotten. */
uint64_t streams_new_file(const struct streams *streams);
int streams_sync_file(const struct streams *streams, uint64_t file);
void streams_forget_file(const struct streams *streams, uint64_t file);
/* Has the database synced shortly. */
void streams_sync_state_soon(const struct streams *streams);
