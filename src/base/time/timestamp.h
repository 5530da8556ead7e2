/* Instants as text. */
#pragma once

#include "base/json.h"
#include "base/time/zone.h"

struct timestamp {
    char text[48];
};

/* RFC 3339 with a numeric offset, and milliseconds only if there are any. */
struct timestamp timestamp_format(int64_t instant, zone_t zone);

/* ISO 8601 in its usual spellings. `zone` is for text that names none. */
bool timestamp_parse_iso(struct slice text, zone_t zone, int64_t *instant);
/* now, today, yesterday, 14:05, yesterday 14:05 or 15m ago. Days are those of `zone`'s calendar. */
bool timestamp_parse_relative(const char *text, zone_t zone, int64_t now, int64_t *instant);
/* A TIME given by a person, in either way. */
int timestamp_parse_argument(const char *text, int64_t *instant, struct error *error);

/* The same in its two parts. *zone stays as it is if the text names none. */
enum zone_meaning timestamp_read_iso(struct slice text, int64_t *wall, zone_t *zone);

/* What a time written like 2026-03-12T12:00:00.5+01:00 mostly shares with the one before it. Starts
 * zeroed. */
struct timestamp_memo {
    char minute[sizeof "2026-03-12T12:00" - 1], offset[sizeof "+01:00" - 1];
    size_t offset_size;
    int64_t wall; /* of that minute */
    zone_t zone;  /* of that offset */
};

/* A short cut to what record_time_parse gives with no pattern. False for other spellings. */
bool timestamp_parse_common(struct timestamp_memo *memo, struct slice text, zone_t zone,
                            int64_t now, int64_t *instant);

/* An RFC 3339 string in local time. NEVER gives null. */
json_t *json_time(int64_t instant);
