/* What each named sink has taken, and set aside for which cause. It is plain data, so that it can
 * be kept in the estate. Any thread may call. */
#pragma once

#include <limits.h>
#include <stdatomic.h>

#include "util/buffer.h"
#include "util/json.h"

enum { MOST_SCORES = 4096, LONGEST_CAUSE = 200 };

struct score {
    char sink[NAME_MAX + 1];   /* empty for the top level */
    char cause[LONGEST_CAUSE]; /* empty for the sink as a whole */
    _Atomic int64_t records, late;
};

/* Starts zeroed. */
struct scores {
    _Atomic uint32_t count;
    struct score items[MOST_SCORES];
};

/* Added if it is new. Once they run short, new causes are "other"; NULL if none is left. */
struct score *scores_find(struct scores *scores, const char *sink, struct slice cause);
/* An object with a member for each sink. */
json_t *scores_describe(const struct scores *scores);
