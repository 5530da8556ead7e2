/* Time zones: the process's one local zone, a fixed offset, or a region such as Europe/Paris. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <stdint.h>

/* Milliseconds east of UTC, ZONE_LOCAL, or just above that a region. */
typedef int64_t zone_t;
#define ZONE_LOCAL INT64_MIN
#define ZONE_UTC INT64_C(0)

/* Accepts the names of the tz database. */
int zone_check_name(const char *name, struct error *error);
/* Makes `name` the local zone. Call before any thread starts. */
int zone_set_local(const char *name);

/* "local", an offset or a region. */
int zone_parse(const char *text, zone_t *zone, struct error *error);
/* Of the abbreviation or region that `text` may start with. */
size_t zone_name_length(struct slice text);
bool zone_find_region(struct slice name, zone_t *zone);
/* Reads Z, UTC, GMT, +hh, +hhmm, +hh:mm or UTC+h. Returns the bytes used, or 0. */
size_t zone_parse_offset(struct slice text, zone_t *zone);

int64_t zone_offset(zone_t zone, int64_t instant);
/* A wall time that is skipped moves forward by the gap; one that occurs twice means the first. */
int64_t zone_instant(zone_t zone, int64_t wall);
/* The same, but of two it means the one nearer `near`. */
int64_t zone_instant_near(zone_t zone, int64_t wall, int64_t near);

enum zone_meaning { ZONE_KNOWN, ZONE_UNKNOWN, ZONE_AMBIGUOUS };

/* What a region's name or an abbreviation such as CEST means around that wall time. `home` and the
 * local zone have the first say. */
enum zone_meaning zone_of_name(struct slice name, int64_t wall, zone_t home, zone_t *zone);
/* NULL for a fixed offset. */
const char *zone_abbreviation(zone_t zone, int64_t instant);
/* NULL unless it is a region. */
const char *zone_region_name(zone_t zone);
/* The first instant in (from, until) with another offset than `from`; else `until`. */
int64_t zone_next_change(zone_t zone, int64_t from, int64_t until);
