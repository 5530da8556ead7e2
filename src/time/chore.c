#include "time/chore.h"

#include <stdatomic.h>

#include "os/jobs.h"

struct chore {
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
    struct chore *chore = CONTAINER_OF(job, struct chore, job);
    chore->queued = false;
    chore->run(chore->context);
    return JOB_DONE;
}

static void ring(struct alarm *alarm)
{
    struct chore *chore = CONTAINER_OF(alarm, struct chore, alarm);
    if (clock_is_rehearsal(chore->clock))
        chore->run(chore->context);
    else if (!atomic_exchange(&chore->queued, true))
        jobs_add(chore->runner, &chore->job, 0);
}

struct chore *chore_new(struct clock *clock, const char *name, void (*run)(void *context),
                        void *context)
{
    struct chore *chore = NEW(struct chore);
    *chore = (struct chore){.clock = clock,
                            .alarm.ring = ring,
                            .runner = jobs_new((struct jobs_options){.name = name, .threads = 1}),
                            .job.run = run_queued,
                            .run = run,
                            .context = context};
    return chore;
}

void chore_stop(struct chore *chore)
{
    jobs_stop(chore->runner);
}

void chore_free(struct chore *chore)
{
    jobs_free(chore->runner);
    free(chore);
}

void chore_run_by(struct chore *chore, int64_t when)
{
    clock_ring_by(chore->clock, &chore->alarm, when);
}
