/* The times that records carry, as programs write them. */
#pragma once

#include "base/time/zone.h"

enum { LONGEST_TIME = 100 }; /* bytes */

/* By `pattern` or, if that is NULL, in any spelling that leaves no doubt. `zone` is for a time that
 * names none. A missing year is the latest that is not over 31 days after `now`. A failure is
 * worded to follow "its time". */
int record_time_parse(struct slice text, const char *pattern, zone_t zone, int64_t now,
                      int64_t *instant, struct error *error);

/* What is asked, and the answer. */
struct time_reading {
    zone_t zone;
    int64_t now, instant;
    bool used_zone, used_now; /* whether any answer so far has depended on them */
};

/* The same, with no cause. */
bool record_time_read(struct time_reading *reading, struct slice text, const char *pattern);
/* The words that `text` starts with, by a pattern. */
bool record_time_read_start(struct time_reading *reading, struct slice text, const char *pattern);
