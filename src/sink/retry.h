/* How the sink's jobs fail. Their keys keep them in order, and a failed job that kept its key would
 * hold up all behind it, so it is tried again without one. */
#pragma once

#include "base/duration.h"
#include "base/os/jobs.h"
#include "base/os/latch.h"
#include "base/os/now.h"

#define FIRST_RETRY (SECOND / 4)

static inline struct jobs *sink_jobs_new(const char *name, size_t threads, bool background)
{
    return jobs_new((struct jobs_options){.name = name,
                                          .threads = threads,
                                          .background = background,
                                          .first_retry = FIRST_RETRY,
                                          .longest_retry = MINUTE});
}

/* The result for a job of the runner `from` that has failed, and belongs in `to` now. */
static inline enum job_result job_fail(struct job *job, const struct jobs *from, struct jobs *to)
{
    if (!job->key && from == to)
        return JOB_FAILED;
    job->key = 0;
    jobs_add(to, job, FIRST_RETRY);
    return JOB_DONE;
}

/* Waits for a latch that failed jobs must be tried again for. Their back-offs are ended more than
 * once, since that of a job which has only just failed may not have begun. */
static inline void hurry_until(struct latch *latch, struct jobs *const *runners, size_t count)
{
    GUARD(&latch->lock);
    while (!latch->open) {
        for (size_t i = 0; i < count; i++)
            jobs_hurry(runners[i]);
        (void)condition_wait_until(&latch->opened, &latch->lock, monotonic_ms() + SECOND);
    }
}
