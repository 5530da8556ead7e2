/* An alarm whose work may wait for the disk, and so runs on a thread of its own. A rehearsal clock
 * waits for it. */
#pragma once

#include "base/time/clock.h"

struct timed_job;

NEVER_NULL struct timed_job *timed_job_new(struct clock *clock, const char *name,
                                           void (*run)(void *context), void *context);
/* Stop the clock first. Waits for a run that is due. */
void timed_job_free(struct timed_job *timed_job);
/* Makes it run no later than `when`. */
void timed_job_run_by(struct timed_job *timed_job, int64_t when);
/* After the clock has stopped: waits for a run that is due. */
void timed_job_stop(struct timed_job *timed_job);
