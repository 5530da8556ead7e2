/* What each named sink has taken, and set aside for which cause. Any thread may call. */
#pragma once

#include "base/buffer.h"
#include "base/json.h"
#include "state/shared_layouts.h"

/* Added if it is new. Once they run short, new causes are "other"; NULL if none is left. */
struct record_count *record_counts_find(struct record_counts *record_counts, const char *sink,
                                        struct slice cause);
/* An object with a member for each sink. */
json_t *record_counts_describe(const struct record_counts *record_counts);
