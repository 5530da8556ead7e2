/* Finding the time in a line or a field, many millions of times. */
#pragma once

#include "base/time/record_time.h"

/* What was read lately. It serves one zone and one `now`, and changes no answer. */
struct time_memo;

NEVER_NULL struct time_memo *time_memo_new(void);
void time_memo_free(struct time_memo *memo);

/* The first time in a line that has a date, hours and minutes; else a number at its start that is
 * a time of the last ten years. Here and below, `memo` may be NULL. */
bool line_time_find(struct time_reading *reading, struct time_memo *memo, struct slice line);
/* The first that fits `pattern`, in whole words. */
bool line_time_find_by(struct time_reading *reading, struct slice line, const char *pattern);
/* As record_time_read with no pattern. */
bool field_time_read(struct time_reading *reading, struct time_memo *memo, struct slice text);
