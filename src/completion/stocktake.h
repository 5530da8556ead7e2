/* How many of the source's files are in each state. Any thread may call. */
#pragma once

#include <stdatomic.h>

#include "completion/completion.h"
#include "util/json.h"

struct stocktake;

NEVER_NULL struct stocktake *stocktake_new(struct completion *completion, int source);
void stocktake_free(struct stocktake *stocktake);
/* Cuts a count short, and those to come. */
void stocktake_stop(struct stocktake *stocktake);
/* Judges every file, unless that was costly a moment ago: then it gives the last counts, and says
 * so in *is_old. */
json_t *stocktake_describe(struct stocktake *stocktake, bool *is_old);
