/* Writing a time by one of Java's patterns, in English and with ISO weeks. */
#pragma once

#include "base/time/zone.h"

/* Appends it. `pattern` has passed date_pattern_check_letters. */
void date_format(const char *pattern, int64_t instant, zone_t zone, struct buffer *out);
