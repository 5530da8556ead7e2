/* Parsing by Java's DateTimeFormatter patterns, with English names in any letter case. */
#pragma once

#include "base/time/calendar.h"
#include "base/time/zone.h"

enum date_field {
    DATE_YEAR,
    DATE_WEEK_YEAR,
    DATE_MONTH,
    DATE_DAY,
    DATE_DAY_OF_YEAR,
    DATE_WEEK,
    DATE_WEEKDAY,       /* by name; Monday is 0 */
    DATE_LOCAL_WEEKDAY, /* by number; the week's start day is 1 */
    DATE_HOUR,
    DATE_HALF_DAY_HOUR,
    DATE_PM,
    DATE_MINUTE,
    DATE_SECOND,
    DATE_MILLISECOND,
    DATE_ZONE,
    DATE_FIELD_COUNT,
};

struct date_fields {
    unsigned present; /* a bit for each enum date_field */
    int value[DATE_FIELD_COUNT];
    zone_t zone;
    struct slice zone_name; /* set instead of `zone` */
};

static inline bool date_has(const struct date_fields *fields, enum date_field field)
{
    return (fields->present >> field & 1) != 0;
}

/* Checks that `pattern` is understood and names a date, and marks the fields it holds. */
int date_pattern_check(const char *pattern, struct date_fields *fields, struct error *error);
/* The same for one that is only written by, and so need name no date. */
int date_pattern_check_letters(const char *pattern, struct date_fields *fields,
                               struct error *error);
/* The pattern "epoch" reads seconds or milliseconds since 1970, as a time in UTC. */
bool date_pattern_is_epoch(const char *pattern);
/* For what that has read: the same instant, as clocks show it in `zone`. */
void date_move_to_zone(struct date_fields *fields, zone_t zone);
/* Reads all of `text` by a checked pattern. */
bool date_pattern_parse(const char *pattern, struct slice text, struct date_fields *fields);
/* The same for as much as it takes. Returns how many bytes; 0 if it does not fit. */
size_t date_pattern_parse_start(const char *pattern, struct slice text, struct date_fields *fields);

bool date_has_year(const struct date_fields *fields);
/* The day that the fields name, in `year` if they hold none. A missing day is the first of the
 * month or week. False if there is no such day. */
bool date_resolve_day(const struct date_fields *fields, int year, struct week_rule rule,
                      int64_t *day);
int64_t date_time_of_day(const struct date_fields *fields);
/* The fields' own zone at that wall time, or else `home`. */
enum zone_meaning date_zone(const struct date_fields *fields, int64_t wall, zone_t home,
                            zone_t *zone);
