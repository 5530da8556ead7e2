/* Says where records would go, and writes nothing. */
#pragma once

#include "sink/route/router.h"
#include "sink/stream/splitter.h"

/* Starts zeroed but for `now`, `show` and a configured router, which is the caller's to free. */
struct trial {
    struct router router;
    struct splitter splitter;
    int64_t now;
    int64_t lines;                     /* before the record that is shown */
    void (*show)(struct trial *trial); /* for each record, which is in router.route */
};

/* Takes the records that are complete off `input`. */
void trial_cut(struct trial *trial, struct buffer *input, enum stream_end end);
/* For a file that is complete. `name` and `was_whole` are as for stays_whole. */
int trial_file(struct trial *trial, int fd, const char *name, bool was_whole);
/* In words: what has happened to the record that is shown. */
const char *trial_reason(const struct trial *trial);
const char *trial_outcome(const struct trial *trial);
