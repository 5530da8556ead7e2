#include "base/os/jobs.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/duration.h"
#include "base/hash.h"
#include "base/os/now.h"
#include "base/os/thread.h"

#define FIRST_PAUSE (SECOND / 4)
#define LONGEST_PAUSE (30 * SECOND)

enum { BACKGROUND_NICENESS = 12 };

/* Exists while a job holds the key: from when it is first ready until it is done. */
struct key {
    struct hash_link link;
    struct list behind;
};

/* Exists while one of its jobs is ready. */
struct owner {
    struct hash_link link; /* by uid */
    struct list_link turn;
    struct job *ready; /* a skew heap */
};

struct jobs {
    struct jobs_options options;
    struct mutex lock; /* for what follows, and options.threads */
    pthread_cond_t has_work, progressed;
    ARRAY(pthread_t) threads;
    ARRAY(uid_t) served; /* the owner of each job that is running */
    struct hash keys, owners;
    struct list turns; /* of the owners */
    struct heap delayed;
    size_t unfinished, ready, running, retrying;
    size_t awaited;                /* of those ready or running */
    uint64_t last_number, hurried; /* the second is the first as of the last jobs_hurry */
    unsigned outages;              /* in a row */
    int64_t paused_until;
    bool stopping, cancelled;
};

static bool goes_before(const struct job *a, const struct job *b)
{
    if (a->is_retry != b->is_retry)
        return b->is_retry;
    /* Retries go round, or the same one would probe a target for ever. */
    return a->order != b->order && !a->is_retry ? a->order < b->order : a->number < b->number;
}

static struct job *merge(struct job *a, struct job *b)
{
    struct job *root = NULL;
    struct job **slot = &root;
    while (a && b) {
        struct job *first = goes_before(a, b) ? a : b;
        b = first == a ? b : a;
        a = first->right;
        first->right = first->left;
        *slot = first;
        slot = &first->left;
    }
    *slot = a ? a : b;
    return root;
}

static bool is_awaited(const struct jobs *jobs, const struct job *job)
{
    return job->failures == 0 || job->number <= jobs->hurried;
}

static void make_ready(struct jobs *jobs, struct job *job)
{
    struct owner *owner = hash_first(&jobs->owners, job->owner);
    if (!owner) {
        owner = NEW(struct owner);
        hash_insert(&jobs->owners, &owner->link, job->owner);
        list_append(&jobs->turns, &owner->turn);
    }
    job->number = ++jobs->last_number;
    job->left = job->right = NULL;
    owner->ready = merge(owner->ready, job);
    jobs->ready++;
    jobs->awaited += is_awaited(jobs, job);
}

static void admit(struct jobs *jobs, struct job *job)
{
    struct key *key = job->key ? hash_first(&jobs->keys, job->key) : NULL;
    if (key) {
        list_append(&key->behind, &job->behind_key);
        return;
    }
    if (job->key)
        hash_insert(&jobs->keys, &NEW(struct key)->link, job->key);
    make_ready(jobs, job);
}

static void pass_key_on(struct jobs *jobs, uint64_t number)
{
    struct key *key = hash_first(&jobs->keys, number);
    struct job *next = LIST_FIRST(&key->behind, struct job, behind_key);
    if (next) {
        list_remove(&key->behind, &next->behind_key);
        make_ready(jobs, next);
        return;
    }
    hash_remove(&jobs->keys, &key->link);
    free(key);
}

static void end_delay(struct jobs *jobs, struct job *job)
{
    if (job->is_retry) /* it has kept its key */
        make_ready(jobs, job);
    else
        admit(jobs, job);
}

static void end_delays(struct jobs *jobs, int64_t until)
{
    for (struct deadline *due; (due = heap_pop_due(&jobs->delayed, until));)
        end_delay(jobs, CONTAINER_OF(due, struct job, delay));
}

static size_t most_running(const struct jobs *jobs)
{
    return jobs->outages > 0 ? 1 : jobs->options.threads;
}

static size_t place_among_served(const struct jobs *jobs, uid_t owner)
{
    size_t at = 0;
    while (at < jobs->served.count && jobs->served.items[at] != owner)
        at++;
    return at;
}

/* NULL if no job may start now. */
static struct owner *next_owner(const struct jobs *jobs, int64_t now)
{
    const bool is_full = jobs->running >= most_running(jobs);
    if (jobs->cancelled || now < jobs->paused_until ||
        (is_full && (!jobs->options.serves_every_owner || jobs->outages > 0 ||
                     jobs->running >= 2 * jobs->options.threads)))
        return NULL;
    bool may_retry = jobs->retrying == 0 || jobs->retrying + 1 < jobs->options.threads;
    LIST_EACH (struct owner, owner, &jobs->turns, turn)
        if ((may_retry || owner->ready->failures == 0) &&
            (!is_full || place_among_served(jobs, owner->ready->owner) == jobs->served.count))
            return owner;
    return NULL;
}

static struct job *take_turn(struct jobs *jobs, struct owner *owner)
{
    struct job *job = owner->ready;
    owner->ready = merge(job->left, job->right);
    jobs->ready--;
    list_remove(&jobs->turns, &owner->turn);
    if (owner->ready) {
        list_append(&jobs->turns, &owner->turn);
    } else {
        hash_remove(&jobs->owners, &owner->link);
        free(owner);
    }
    return job;
}

/* Jobs that were running together meet the same outage, which counts once. */
static void note_target(struct jobs *jobs, bool is_down)
{
    int64_t now = monotonic_ms();
    if (!is_down) {
        jobs->outages = 0;
        jobs->paused_until = 0;
    } else if (jobs->paused_until <= now) {
        jobs->paused_until = now + backoff_ms(++jobs->outages, FIRST_PAUSE, LONGEST_PAUSE);
    }
}

static void requeue(struct jobs *jobs, struct job *job, enum job_result result)
{
    const struct jobs_options *options = &jobs->options;
    job->is_retry = result != JOB_AGAIN;
    job->failures = result == JOB_FAILED ? job->failures + 1 : 0;
    if (result == JOB_FAILED)
        heap_set(&jobs->delayed, &job->delay,
                 monotonic_ms() +
                     backoff_ms(job->failures, options->first_retry, options->longest_retry));
    else
        make_ready(jobs, job);
}

static void *work(void *argument);

/* Has a thread see to what is ready, or watch the time for what is not. */
static void call_thread(struct jobs *jobs)
{
    if (jobs->ready + jobs->delayed.count == 0)
        return;
    if (jobs->threads.count > jobs->running) {
        condition_signal(&jobs->has_work);
    } else if (!jobs->stopping && !jobs->cancelled &&
               (jobs->running < most_running(jobs) || next_owner(jobs, monotonic_ms()))) {
        pthread_t thread;
        if (jobs->threads.count == 0)
            thread_start(&thread, jobs->options.name, work, jobs);
        else if (thread_try_start(&thread, jobs->options.name, work, jobs) < 0)
            return; /* those that there are get to it */
        ARRAY_PUSH(&jobs->threads, thread);
    }
}

/* Lets go of the lock meanwhile. */
static void run_job(struct jobs *jobs, struct job *job)
{
    const struct job before = *job;
    jobs->running++;
    ARRAY_PUSH(&jobs->served, before.owner);
    jobs->retrying += before.failures > 0;
    call_thread(jobs);
    mutex_unlock(&jobs->lock);
    enum job_result result = job->run(job);
    mutex_lock(&jobs->lock);
    jobs->running--;
    const size_t place = place_among_served(jobs, before.owner);
    jobs->served.items[place] = jobs->served.items[--jobs->served.count];
    jobs->retrying -= before.failures > 0;
    jobs->awaited -= is_awaited(jobs, &before);
    note_target(jobs, result == JOB_TARGET_DOWN);
    if (result != JOB_DONE)
        requeue(jobs, job, result);
    else if (before.key)
        pass_key_on(jobs, before.key);
    jobs->unfinished -= result == JOB_DONE;
    if (jobs->awaited == 0 || jobs->running == 0)
        condition_broadcast(&jobs->progressed);
}

/* A thread starts with the priority of the one that added a job. Where a change is refused, it
 * keeps that. SCHED_IDLE could starve it. */
static void set_priority(bool background)
{
    if (!background && sched_getscheduler(0) != SCHED_BATCH)
        return;
    int policy = background ? SCHED_BATCH : sched_getscheduler(getpid());
    int niceness = background ? BACKGROUND_NICENESS : getpriority(PRIO_PROCESS, (id_t)getpid());
    (void)sched_setscheduler(0, policy, &(struct sched_param){0});
    (void)setpriority(PRIO_PROCESS, (id_t)gettid(), niceness);
}

static void *work(void *argument)
{
    struct jobs *jobs = argument;
    set_priority(jobs->options.background);
    GUARD(&jobs->lock);
    for (;;) {
        int64_t now = monotonic_ms();
        if (!jobs->stopping && !jobs->cancelled)
            end_delays(jobs, now);
        struct owner *owner = next_owner(jobs, now);
        if (owner) {
            run_job(jobs, take_turn(jobs, owner));
        } else if (jobs->stopping && jobs->running == 0) {
            /* Not sooner: a running job may be using a child that ends with this thread. */
            condition_broadcast(&jobs->has_work);
            return NULL;
        } else {
            int64_t until = jobs->ready > 0 && now < jobs->paused_until
                                ? jobs->paused_until
                                : heap_earliest(&jobs->delayed);
            condition_wait_until(&jobs->has_work, &jobs->lock,
                                 jobs->stopping || jobs->cancelled ? NEVER : until);
        }
    }
}

struct jobs *jobs_new(struct jobs_options options)
{
    struct jobs *jobs = NEW(struct jobs);
    ASSERT(options.threads > 0);
    jobs->options = options;
    jobs->options.first_retry = options.first_retry ? options.first_retry : SECOND;
    jobs->options.longest_retry = options.longest_retry ? options.longest_retry : MINUTE;
    mutex_init(&jobs->lock, LOCK_JOBS);
    condition_init(&jobs->has_work);
    condition_init(&jobs->progressed);
    return jobs;
}

void jobs_cancel(struct jobs *jobs)
{
    GUARD(&jobs->lock);
    jobs->cancelled = true;
    condition_broadcast(&jobs->progressed);
}

void jobs_stop(struct jobs *jobs)
{
    mutex_lock(&jobs->lock);
    size_t count = jobs->stopping ? 0 : jobs->threads.count;
    jobs->stopping = true;
    condition_broadcast(&jobs->has_work);
    mutex_unlock(&jobs->lock);
    for (size_t i = 0; i < count; i++)
        thread_join(jobs->threads.items[i]);
    if (count > 0 || jobs->threads.count == 0)
        jobs_cancel(jobs);
}

void jobs_free(struct jobs *jobs)
{
    if (!jobs)
        return;
    jobs_stop(jobs);
    hash_free_items(&jobs->keys);
    hash_free_items(&jobs->owners);
    heap_free(&jobs->delayed);
    free(jobs->threads.items);
    free(jobs->served.items);
    free(jobs);
}

void jobs_set_threads(struct jobs *jobs, size_t threads)
{
    ASSERT(threads > 0);
    GUARD(&jobs->lock);
    jobs->options.threads = threads;
    call_thread(jobs);
}

size_t jobs_count_running(struct jobs *jobs)
{
    GUARD(&jobs->lock);
    return jobs->running;
}

void jobs_add(struct jobs *jobs, struct job *job, int64_t delay)
{
    GUARD(&jobs->lock);
    jobs->unfinished++;
    if (jobs->cancelled) /* its owner may have freed the others */
        return;
    job->failures = 0;
    job->is_retry = false;
    if (delay > 0)
        heap_set(&jobs->delayed, &job->delay, monotonic_ms() + delay);
    else
        admit(jobs, job);
    call_thread(jobs);
}

void jobs_hurry(struct jobs *jobs)
{
    GUARD(&jobs->lock);
    if (jobs->cancelled)
        return;
    end_delays(jobs, NEVER);
    jobs->paused_until = 0;
    jobs->hurried = jobs->last_number;
    jobs->awaited = jobs->ready + jobs->running;
    call_thread(jobs);
}

void jobs_hurry_one(struct jobs *jobs, struct job *job)
{
    GUARD(&jobs->lock);
    if (jobs->cancelled || !job->delay.position)
        return;
    heap_set(&jobs->delayed, &job->delay, NEVER);
    end_delay(jobs, job);
    call_thread(jobs);
}

static bool is_idle(const struct jobs *jobs)
{
    return jobs->unfinished == 0;
}

static bool has_tried_all(const struct jobs *jobs)
{
    return jobs->awaited == 0 || (jobs->running == 0 && monotonic_ms() < jobs->paused_until);
}

static bool await(struct jobs *jobs, bool (*holds)(const struct jobs *jobs), int64_t deadline)
{
    GUARD(&jobs->lock);
    while (!holds(jobs))
        if (jobs->cancelled || !condition_wait_until(&jobs->progressed, &jobs->lock, deadline))
            return holds(jobs);
    return true;
}

bool jobs_await_idle(struct jobs *jobs, int64_t deadline)
{
    return await(jobs, is_idle, deadline);
}

bool jobs_await_tried(struct jobs *jobs, int64_t deadline)
{
    return await(jobs, has_tried_all, deadline);
}
