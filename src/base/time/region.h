/* The zones of the tz database. The C library can have only one at a time, so their files are read
 * here. A region lasts as long as the process, and any thread may use it. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"

enum { MOST_REGIONS = 2048 };

/* What a zone's clocks go by at some instant. */
struct local_type {
    int64_t offset; /* milliseconds east of UTC */
    const char *abbreviation;
};

/* Where the database would keep a zone of that name. */
char *region_path(const char *name);
/* Its number, below MOST_REGIONS; negative if there is none of that name. */
int region_find(struct slice name);
const char *region_name(int number);
struct local_type region_type_at(int number, int64_t instant);
