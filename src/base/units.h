/* Counts, durations and sizes, as people write and read them. */
#pragma once

#include <stdint.h>

#include "base/error.h"

#define KIB INT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

/* Each reads -1 as -1, for keys where that means "off". */
int units_parse_count(const char *text, int64_t *count, struct error *error);
/* 90, 90s, 15m, 1h30m or ${1 * HOURS}, to milliseconds. A bare number is seconds. */
int units_parse_duration(const char *text, int64_t *duration, struct error *error);
/* 64KiB or 10GB, to bytes. A bare number is MB, and every unit is a power of 1024. */
int units_parse_size(const char *text, int64_t *size, struct error *error);
/* HH:mm:ss or HH:mm, to milliseconds. */
int units_parse_time_of_day(const char *text, int64_t *time, struct error *error);

struct readable {
    char text[32];
};

struct readable readable_size(int64_t size);
/* The two largest units, such as "3h 12m". */
struct readable readable_duration(int64_t duration);
