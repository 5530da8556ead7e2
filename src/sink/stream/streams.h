/* A mount's writers and its backlog, through which bytes become records. Any thread may call. */
#pragma once

#include "base/hash.h"
#include "sink/stream/backlog.h"
#include "sink/stream/whole_file.h"

/* Read-only once made. */
struct streams {
    struct routes *routes;
    struct writers *writers;
    struct backlog *backlog;
};

struct writer_list {
    struct writer **items; /* the caller's to free */
    size_t count, capacity;
};

struct streams streams_make(struct routes *routes);
void streams_destroy(const struct streams *streams);
/* Goes on with the inputs that the last mount or server left. Its writers that have journals go
 * into `journaled` for the taking. The others go into `writers`, by number, or with NULL are
 * closed. */
int streams_recover(const struct streams *streams, struct writer_list *journaled,
                    struct hash *writers);
/* Closes those that no one has taken. */
void resumed_writers_close(struct hash *writers);
/* Routes all that can be routed now. */
int streams_flush(const struct streams *streams, enum occasion occasion);

/* For one whose writers are done: publishes it as `origin` now is, or has it cut into records, or
 * sets it aside; and frees it. */
void streams_finish_file(const struct streams *streams, struct whole_file *file,
                         const struct origin *origin);
