/* The runner of background work. Its threads start when they are needed, last until it stops, and
 * do not wake while there is nothing to do. Any thread may call, also from within a job. Its lock
 * is not held while a job runs. Deadlines are monotonic.
 *
 * Of the jobs that are ready, owners take turns. Of one owner's, those that have not failed go
 * first, then the smaller `order`, then the one that has waited longer. Retries leave one thread
 * free, if there are several, so that slow failures hold up no new job. */
#pragma once

#include <sys/types.h>

#include "base/heap.h"
#include "base/list.h"

enum job_result {
    JOB_DONE,   /* the runner touches it no more, so it may have freed or added itself */
    JOB_AGAIN,  /* a slice of long work is over: it queues again, by its `order` as it is now */
    JOB_FAILED, /* it is tried again after a back-off of its own, and others go on */
    JOB_TARGET_DOWN, /* no job can succeed: all pause, and then one at a time tries */
};

/* Part of the caller's own struct. Starts zeroed but for the first four members, and is in at most
 * one runner at a time. */
struct job {
    enum job_result (*run)(struct job *job);
    uint64_t key; /* unless 0, jobs with the same key run one at a time, each until it is done */
    uid_t owner;
    int64_t order;
    unsigned failures; /* JOB_FAILED in a row, for `run` to read */

    /* The runner's. */
    struct list_link behind_key;
    struct deadline delay;
    struct job *left, *right;
    uint64_t number;
    bool is_retry;
};

struct jobs_options {
    const char *name; /* of its threads; borrowed */
    size_t threads;   /* the most jobs at a time */
    bool background;  /* for work that keeps a processor busy: it gives way to all other threads */
    /* For jobs that may hang: an owner with none running gets one beyond `threads`, up to twice
     * that. */
    bool serves_every_owner;
    /* A failed job's back-off doubles from the one to the other. 0 for a second and a minute. */
    int64_t first_retry, longest_retry;
};

struct jobs;

NEVER_NULL struct jobs *jobs_new(struct jobs_options options);
/* Starts no more jobs. Does not wait. */
void jobs_cancel(struct jobs *jobs);
/* Runs what is ready, unless cancelled or paused, and waits for that. What is delayed, fails, or is
 * added after it has returned, is not run. Not from within a job. */
void jobs_stop(struct jobs *jobs);
/* Stops it first. Jobs that are left stay the caller's. Takes NULL. */
void jobs_free(struct jobs *jobs);
/* Jobs that are running go on. */
void jobs_set_threads(struct jobs *jobs, size_t threads);
size_t jobs_count_running(struct jobs *jobs);

/* A job with a `delay` takes its place among those of its key when that is over. */
void jobs_add(struct jobs *jobs, struct job *job, int64_t delay);
/* Ends every delay, back-off and pause. */
void jobs_hurry(struct jobs *jobs);
/* Ends this job's delay or back-off, if it is in one. */
void jobs_hurry_one(struct jobs *jobs, struct job *job);

/* Waits until every job is done. False if `deadline` came first, or the runner has stopped. */
bool jobs_await_idle(struct jobs *jobs, int64_t deadline);
/* Waits until every job that can run has had a try since it was added or hurried, or the target is
 * found to be down. False likewise. */
bool jobs_await_tried(struct jobs *jobs, int64_t deadline);
