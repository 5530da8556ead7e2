/* How many of the source's files are in each state. Any thread may call. */
#pragma once

#include <stdatomic.h>

#include "base/json.h"
#include "files/completion/completion.h"

struct state_counts;

NEVER_NULL struct state_counts *state_counts_new(struct completion *completion, int source);
void state_counts_free(struct state_counts *state_counts);
/* Cuts a count short, and those to come. */
void state_counts_stop(struct state_counts *state_counts);
/* Judges every file, unless that was costly a moment ago: then it gives the last counts, and says
 * so in *is_old. */
json_t *state_counts_describe(struct state_counts *state_counts, bool *is_old);
