/* The times that records carry, as programs write them. */
#pragma once

#include "base/time/zone.h"

enum { LONGEST_TIME = 100 }; /* bytes */

/* By `pattern` or, if that is NULL, in any spelling that leaves no doubt. `zone` is for a time that
 * names none. A missing year is the latest that is not over 31 days after `now`. A failure is
 * worded to follow "its time". */
int record_time_parse(struct slice text, const char *pattern, zone_t zone, int64_t now,
                      int64_t *instant, struct error *error);
/* The first such time in a line, of those that have hours, minutes and seconds. */
bool record_time_find(struct slice line, zone_t zone, int64_t now, int64_t *instant);
