/* What each named sink has taken, and set aside for which cause. Any thread may call. */
#pragma once

#include "sink/notes.h"
#include "util/buffer.h"
#include "util/json.h"

/* Added if it is new. Once they run short, new causes are "other"; NULL if none is left. */
struct record_count *record_counts_find(struct scores *scores, const char *sink,
                                        struct slice cause);
/* An object with a member for each sink. */
json_t *record_counts_describe(const struct scores *scores);
