/* An alarm whose work may wait for the disk, and so runs on a thread of its own. A rehearsal clock
 * waits for it. */
#pragma once

#include "time/clock.h"

struct chore;

NEVER_NULL struct chore *chore_new(struct clock *clock, const char *name,
                                   void (*run)(void *context), void *context);
/* Stop the clock first. Waits for a run that is due. */
void chore_free(struct chore *chore);
/* Makes it run no later than `when`. */
void chore_run_by(struct chore *chore, int64_t when);
/* After the clock has stopped: waits for a run that is due. */
void chore_stop(struct chore *chore);
