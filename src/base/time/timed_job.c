#include "base/time/timed_job.h"

#include <stdatomic.h>

#include "base/os/jobs.h"

struct timed_job {
    struct clock *clock;
    struct alarm alarm;
    struct jobs *runner;
    struct job job;
    atomic_bool queued;
    void (*run)(void *context);
    void *context;
};

static enum job_result run_queued(struct job *job)
{
    struct timed_job *timed_job = CONTAINER_OF(job, struct timed_job, job);
    timed_job->queued = false;
    timed_job->run(timed_job->context);
    return JOB_DONE;
}

static void ring(struct alarm *alarm)
{
    struct timed_job *timed_job = CONTAINER_OF(alarm, struct timed_job, alarm);
    if (clock_is_rehearsal(timed_job->clock))
        timed_job->run(timed_job->context);
    else if (!atomic_exchange(&timed_job->queued, true))
        jobs_add(timed_job->runner, &timed_job->job, 0);
}

struct timed_job *timed_job_new(struct clock *clock, const char *name, void (*run)(void *context),
                                void *context)
{
    struct timed_job *timed_job = NEW(struct timed_job);
    *timed_job =
        (struct timed_job){.clock = clock,
                           .alarm.ring = ring,
                           .runner = jobs_new((struct jobs_options){.name = name, .threads = 1}),
                           .job.run = run_queued,
                           .run = run,
                           .context = context};
    return timed_job;
}

void timed_job_stop(struct timed_job *timed_job)
{
    jobs_stop(timed_job->runner);
}

void timed_job_free(struct timed_job *timed_job)
{
    jobs_free(timed_job->runner);
    free(timed_job);
}

void timed_job_run_by(struct timed_job *timed_job, int64_t when)
{
    clock_ring_by(timed_job->clock, &timed_job->alarm, when);
}
