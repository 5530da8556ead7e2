/* The records of one write, grouped by where they go. Starts zeroed, and is used again. */
#pragma once

#include "sink/route/router.h"

enum { BATCH_BUCKETS = 256, NO_INDEX = -1 };

struct batch_record {
    const char *data; /* borrowed until the batch is cleared */
    uint32_t size;
    int32_t next; /* in its group */
};

struct group {
    uint64_t hash;
    int32_t next_in_bucket;
    int32_t first, last;
    size_t place_at, place_size, header_size; /* in `text`; the header follows the place */
    uint64_t header_hash;
    enum outcome outcome;
    bool diverted, windowed;
    int64_t deadline, closes;
    uint64_t oversized;          /* which record too large to hold its fragments are of; or 0 */
    bool ends;                   /* that record is now complete */
    struct partition *partition; /* while it is being appended */
};

struct batch {
    ARRAY(struct batch_record) records;
    ARRAY(struct group) groups;
    struct buffer text;
    int32_t buckets[BATCH_BUCKETS]; /* one more than a group's index */
    size_t last_group;
    bool irregular; /* some record is not exactly one line */
};

void batch_clear(struct batch *batch);
void batch_free(struct batch *batch);
size_t batch_footprint(const struct batch *batch);
/* Adds the record that `router` has just routed. `oversized` tells the fragments of one record
 * from those of any other. */
void batch_add(struct batch *batch, struct router *router, const struct cut *cut,
               uint64_t oversized);
/* Adds the whole lines of `text` to the group of the last record, and takes them off it. Returns
 * how many. */
int64_t batch_add_lines(struct batch *batch, struct slice *text);
/* Moves a group's records to where `router` has just set a record aside. Returns how many. */
int64_t batch_set_aside(struct batch *batch, size_t group, struct router *router);
const char *group_place(const struct batch *batch, const struct group *group);
struct slice group_header(const struct batch *batch, const struct group *group);
