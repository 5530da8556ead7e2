/* Time zones: the process's one local zone, or a fixed offset. */
#pragma once

#include "util/buffer.h"
#include "util/error.h"

#include <stdint.h>

/* Milliseconds east of UTC, or ZONE_LOCAL. */
typedef int64_t zone_t;
#define ZONE_LOCAL INT64_MIN
#define ZONE_UTC INT64_C(0)

/* Accepts the names of the tz database. */
int zone_check_name(const char *name, struct error *error);
/* Makes `name` the local zone. Call before any thread starts. */
int zone_set_local(const char *name);

/* Reads Z, UTC, GMT, +hh, +hhmm, +hh:mm or UTC+h. Returns the bytes used, or 0. */
size_t zone_parse_offset(struct slice text, zone_t *zone);

int64_t zone_offset(zone_t zone, int64_t instant);
/* A wall time that is skipped moves forward by the gap; one that occurs twice means the first. */
int64_t zone_instant(zone_t zone, int64_t wall);
/* The instant at which the local zone showed `wall` under an abbreviation such as CEST. */
bool zone_instant_abbreviated(struct slice abbreviation, int64_t wall, int64_t *instant);
/* The first instant in (from, until) with another offset than `from`; else `until`. */
int64_t zone_next_change(zone_t zone, int64_t from, int64_t until);
