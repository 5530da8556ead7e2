/* The records of one write, grouped by where they go. Starts zeroed, and is used again. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"

enum { BATCH_BUCKETS = 256, NO_INDEX = -1 };

/* One record, or several that lie together and are a line each. */
struct batch_record {
    const char *data; /* borrowed until the batch is cleared */
    uint32_t size, count;
    int32_t next; /* in its group */
};

/* Where a record goes. */
struct placement {
    struct slice place;  /* directory, prefix, suffix and any link, each ending in a NUL */
    uint64_t place_hash; /* hash_bytes of it; or 0, to have that worked out */
    struct slice header; /* that heads the file; or empty */
    uint64_t header_hash;
    struct slice label; /* of the file, if it is diverted */
    uint64_t label_hash;
    bool set_aside;     /* to the error directory */
    bool diverted;      /* there, or to the late directory */
    bool extends;       /* its window can put off the deadline of a file that is open */
    int64_t deadline;   /* of its window */
    int64_t closes;     /* the same, or later for a late record that is accepted */
    uint64_t oversized; /* which record too large to hold it is a fragment of; or 0 */
};

struct group {
    struct placement placement; /* its slices are in `text`, and have no data here */
    size_t text_at;
    uint64_t hash;
    int32_t next_in_bucket;
    int32_t first, last;
    bool ends; /* its oversized record is now complete */
};

struct batch {
    ARRAY(struct batch_record) records;
    ARRAY(struct group) groups;
    struct buffer text;
    int32_t buckets[BATCH_BUCKETS]; /* one more than a group's index */
    size_t last_group;
    bool irregular; /* some record is not exactly one line */
};

/* With no count for NO_INDEX. */
static inline struct batch_record batch_record_at(const struct batch *batch, int32_t index)
{
    return index == NO_INDEX ? (struct batch_record){0} : batch->records.items[index];
}

void batch_clear(struct batch *batch);
void batch_free(struct batch *batch);
size_t batch_footprint(const struct batch *batch);
/* Makes the records that follow go there. */
void batch_place(struct batch *batch, const struct placement *placement);
/* `ends` an oversized record. */
void batch_add(struct batch *batch, struct slice record, bool ends);
/* Adds the whole lines of `text` to the group of the last record, and takes them off it. Returns
 * how many. */
int64_t batch_add_lines(struct batch *batch, struct slice *text);
/* Moves a group's records to the last placement. Returns how many. */
int64_t batch_move(struct batch *batch, size_t group);
int64_t batch_count(const struct batch *batch, const struct group *group);
const char *group_place(const struct batch *batch, const struct group *group);
struct slice group_header(const struct batch *batch, const struct group *group);
struct slice group_label(const struct batch *batch, const struct group *group);
const char *place_prefix(const char *place);
const char *place_suffix(const char *place);
/* Only of a place that has one: see `has_link` in policy.h. */
const char *place_link(const char *place);
