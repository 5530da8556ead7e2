/* A dry run says where records would go, and writes nothing. */
#pragma once

#include "sink/route/router.h"
#include "sink/stream/splitter.h"

/* Starts zeroed but for `now`, `show` and a configured router, which is the caller's to free. */
struct dry_run {
    struct router router;
    struct splitter splitter;
    int64_t now;
    int64_t lines;                         /* before the record that is shown */
    void (*show)(struct dry_run *dry_run); /* for each record, which is in router.route */
};

/* Takes the records that are complete off `input`. */
void dry_run_cut(struct dry_run *dry_run, struct buffer *input, enum stream_end end);
/* For a file that is complete. `name` and `was_whole` are as for stays_whole. */
int dry_run_file(struct dry_run *dry_run, int fd, const char *name, bool was_whole);
/* In words: what has happened to the record that is shown. */
const char *dry_run_reason(const struct dry_run *dry_run);
const char *dry_run_outcome(const struct dry_run *dry_run);
