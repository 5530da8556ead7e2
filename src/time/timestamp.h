/* Instants as text. */
#pragma once

#include "time/zone.h"
#include "util/json.h"

struct timestamp {
    char text[48];
};

/* RFC 3339 with a numeric offset, and milliseconds only if there are any. */
struct timestamp timestamp_format(int64_t instant, zone_t zone);

/* ISO 8601 in its usual spellings. `zone` is for text that names none. */
bool timestamp_parse_iso(struct slice text, zone_t zone, int64_t *instant);
/* A TIME given by a person. */
int timestamp_parse_argument(const char *text, int64_t *instant, struct error *error);

/* A record's time, by `pattern` or, if that is NULL, in any spelling that leaves no doubt about
 * day and month. A missing year is the latest that is not over 31 days after `now`. */
bool timestamp_parse_record(struct slice text, const char *pattern, zone_t zone, int64_t now,
                            int64_t *instant);
/* An RFC 3339 string in local time. NEVER gives null. */
json_t *json_time(int64_t instant);
