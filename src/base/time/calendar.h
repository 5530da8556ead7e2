/* The Gregorian calendar, with no time zone. Days count from 1970-01-01. */
#pragma once

#include "base/duration.h"
#include "base/heap.h"
#include <stdbool.h>
#include <stdint.h>

struct civil_time {
    int year, month, day, hour, minute, second, millisecond;
};

/* Weekdays count from Monday, which is 0. */
struct week_rule {
    int start_day;
    int minimal_days; /* days of the new year that week 1 must hold */
};

#define ISO_WEEKS ((struct week_rule){0, 4})

static inline int64_t floor_div(int64_t value, int64_t divisor)
{
    return value / divisor - (value % divisor < 0);
}

/* A time as people see it: in whole seconds, and never too early. */
static inline int64_t round_up_to_second(int64_t time)
{
    return time > NEVER - SECOND ? NEVER : -floor_div(-time, SECOND) * SECOND;
}

static inline int64_t floor_mod(int64_t value, int64_t divisor)
{
    return value - floor_div(value, divisor) * divisor;
}

bool calendar_date_exists(int year, int month, int day);
/* A month past 12 runs on into the following years. */
int64_t calendar_day(int year, int month, int day);
int calendar_weekday(int64_t day);
/* The first day of week 1. */
int64_t calendar_week_one(int year, struct week_rule rule);

/* A wall time is what a clock on the wall shows, in milliseconds, counted as if it were UTC. */
struct civil_time calendar_split(int64_t wall);
