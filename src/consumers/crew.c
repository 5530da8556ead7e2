#include "consumers/crew.h"

#include "consumers/errand.h"

#include "os/log.h"
#include "os/thread.h"
#include "os/wakeup.h"
#include "time/timestamp.h"
#include "util/hash.h"

enum { COMMANDS_AT_A_TIME = 8, OFFERS_AT_A_TIME = 64, MOST_JOBS = 10000, SHORTEST_WAIT_MS = 20 };

/* A file that is under way, or waits for another try. */
struct job {
    struct hash_link link; /* by its id */
    bool running;
    unsigned failures;
    int64_t retry_at; /* monotonic, as are all times here but the error's */
    uint64_t round;   /* in which it was last found owed */
};

struct crew {
    struct crew_options options;
    char *outbox;
    int stop;
    struct carrier *carrier; /* for a destination; else NULL */
    struct log_limit failures;
    pthread_mutex_t lock; /* taken after the book's */
    pthread_cond_t changed;
    ARRAY(pthread_t) workers;
    size_t idle, running;
    bool stopping;
    /* A round goes once through all that is owed. */
    uint64_t round;
    bool in_round, wants_round, fetching;
    int64_t cursor, next_retry;
    int number;
    unsigned refusals; /* by the book, in a row */
    struct offers fetched;
    size_t taken; /* of those */
    struct hash jobs;
    unsigned failures_in_a_row;
    int64_t paused_until;

    char *last_error;
    int64_t last_error_at;
};

static bool sends(const struct crew *crew)
{
    return crew->options.consumer->kind == CONSUMER_DESTINATION;
}

static void drop_job(struct crew *crew, struct job *job)
{
    hash_remove(&crew->jobs, &job->link);
    free(job);
}

static void end_round(struct crew *crew)
{
    crew->in_round = false;
    crew->next_retry = NEVER;
    HASH_EACH (struct job, job, &crew->jobs) {
        if (!job->running && job->round != crew->round)
            drop_job(crew, job);
        else if (!job->running)
            crew->next_retry = MIN(crew->next_retry, job->retry_at);
    }
}

/* Lets go of the lock meanwhile. The book logs its own failures.
 */
static void fetch(struct crew *crew)
{
    struct offers offers = {0};
    int64_t after = crew->cursor;
    crew->fetching = true;
    mutex_unlock(&crew->lock);
    int number = book_number_of(crew->options.book, crew->options.consumer->name);
    int result = book_list(crew->options.book, number, NULL, after, OFFERS_AT_A_TIME, &offers);
    mutex_lock(&crew->lock);
    crew->fetching = false;
    crew->number = number;
    offers_free(&crew->fetched);
    crew->fetched = offers;
    crew->taken = 0;
    if (offers.count > 0)
        crew->cursor = offers.items[offers.count - 1].serial;
    else
        end_round(crew);
    crew->refusals = result < 0 ? crew->refusals + 1 : 0;
    if (result < 0)
        crew->next_retry =
            monotonic_ms() + backoff_ms(crew->refusals, SHORTEST_WAIT_MS, 5 * SECOND);
    condition_broadcast(&crew->changed);
}

/* NULL if none of those fetched is due. */
static struct job *take_fetched(struct crew *crew, struct offer *offer)
{
    while (crew->taken < crew->fetched.count) {
        struct offer *next = &crew->fetched.items[crew->taken++];
        struct job *job = hash_first(&crew->jobs, next->id);
        if (!job && crew->jobs.count < MOST_JOBS) {
            job = NEW(struct job);
            hash_insert(&crew->jobs, &job->link, next->id);
        }
        if (!job) /* its turn comes when a retry has succeeded */
            continue;
        job->round = crew->round;
        if (job->running || job->retry_at > monotonic_ms())
            continue;
        *offer = *next;
        *next = (struct offer){0};
        return job;
    }
    return NULL;
}

/* While a store fails, one file at a time tries its luck. */
static bool is_held_up(const struct crew *crew)
{
    return crew->fetching || monotonic_ms() < crew->paused_until ||
           (crew->failures_in_a_row > 0 && crew->running > 0);
}

static void rest(struct crew *crew, int64_t until)
{
    int64_t now = monotonic_ms();
    if (crew->paused_until > now)
        until = MIN(until, crew->paused_until);
    else if (!crew->in_round && crew->next_retry > now)
        until = MIN(until, crew->next_retry);
    crew->idle++;
    condition_wait_until(&crew->changed, &crew->lock, until);
    crew->idle--;
}

/* NULL when it is time to stop. */
static struct job *take_job(struct crew *crew, struct offer *offer)
{
    while (!crew->stopping) {
        int64_t until = crew->carrier ? carrier_retire(crew->carrier) : NEVER;
        crew->wants_round |= !crew->in_round && monotonic_ms() >= crew->next_retry;
        if (is_held_up(crew) || (!crew->in_round && !crew->wants_round)) {
            rest(crew, until);
            continue;
        }
        if (!crew->in_round) {
            crew->round++;
            crew->cursor = 0;
            crew->in_round = true;
            crew->wants_round = false;
        }
        struct job *job = take_fetched(crew, offer);
        if (job)
            return job;
        fetch(crew);
    }
    return NULL;
}

/* Lets go of the lock meanwhile. */
static int run_errand(struct crew *crew, const struct offer *offer, struct error *error)
{
    const struct crew_options *options = &crew->options;
    const struct errand errand = {options->book, options->consumer, crew->number,
                                  offer,         options->source,   crew->outbox};
    mutex_unlock(&crew->lock);
    int result = sends(crew)
                     ? errand_send(&errand, crew->carrier, options->terms->stall_timeout, error)
                     : errand_run_command(&errand, crew->stop, error);
    if (result == 0 && (result = book_acknowledge(options->book, errand.number, offer, false)) < 0)
        (void)FAIL_CODE(error, result, "cannot write the state");
    mutex_lock(&crew->lock);
    return result;
}

static void put_off(struct crew *crew, struct job *job)
{
    job->retry_at =
        monotonic_ms() + backoff_ms(++job->failures, SECOND, sends(crew) ? MINUTE : 5 * MINUTE);
    crew->next_retry = MIN(crew->next_retry, job->retry_at);
}

static void note_failure(struct crew *crew, struct job *job, const struct offer *offer,
                         const char *message)
{
    int64_t now = monotonic_ms();
    put_off(crew, job);
    if (sends(crew) && crew->paused_until <= now)
        crew->paused_until = now + backoff_ms(++crew->failures_in_a_row, SECOND / 4, MINUTE / 2);
    free(crew->last_error);
    crew->last_error = xasprintf("%s: %s", offer->path, message);
    crew->last_error_at = real_ms();
    log_limited(&crew->failures, "the consumer %s did not take %s, and will be tried again: %s",
                crew->options.consumer->name, offer->path, message);
}

static void hire(struct crew *crew);

static void *work(void *argument)
{
    struct crew *crew = argument;
    struct offer offer = {0};
    GUARD(&crew->lock);
    for (struct job *job; (job = take_job(crew, &offer)); offer_free(&offer)) {
        struct error error = {0};
        job->running = true;
        crew->running++;
        if (crew->taken < crew->fetched.count)
            hire(crew);
        int result = run_errand(crew, &offer, &error);
        job->running = false;
        crew->running--;

        crew->failures_in_a_row *= result < 0;
        crew->wants_round |= crew->jobs.count >= MOST_JOBS && result == 0;
        if (result == 0 || crew->stopping)
            drop_job(crew, job);
        else if (result == -ESTALE)
            put_off(crew, job); /* until the book has heard of the change */
        else
            note_failure(crew, job, &offer, error.message);
        condition_broadcast(&crew->changed);
    }
    return NULL;
}

static void hire(struct crew *crew)
{
    size_t most = sends(crew) ? (size_t)crew->options.terms->transfers : COMMANDS_AT_A_TIME;
    if (crew->idle > 0 || crew->stopping || crew->workers.count >= most)
        return;
    pthread_t worker;
    thread_start(&worker, "consumer", work, crew);
    ARRAY_PUSH(&crew->workers, worker);
}

struct crew *crew_new(const struct crew_options *options)
{
    struct crew *crew = NEW(struct crew);
    crew->options = *options;
    crew->outbox = path_join(options->outboxes, options->consumer->name);
    crew->stop = wakeup_new();
    crew->carrier = sends(crew) ? carrier_new(options->consumer->destination) : NULL;
    crew->next_retry = NEVER;
    terms_hold(options->terms);
    mutex_init(&crew->lock);
    condition_init(&crew->changed);
    return crew;
}

void crew_stop(struct crew *crew)
{
    GUARD(&crew->lock);
    crew->stopping = true;
    if (crew->carrier)
        carrier_stop(crew->carrier);
    wakeup_send(crew->stop);
    condition_broadcast(&crew->changed);
}

void crew_free(struct crew *crew)
{
    crew_stop(crew);
    for (size_t i = 0; i < crew->workers.count; i++)
        thread_join(crew->workers.items[i]);
    if (crew->carrier)
        carrier_free(crew->carrier);
    hash_free_items(&crew->jobs);
    offers_free(&crew->fetched);
    terms_release(crew->options.terms);
    close_fd(&crew->stop);
    free(crew->workers.items);
    free(crew->last_error);
    free(crew->outbox);
    free(crew);
}

const struct consumer *crew_consumer(const struct crew *crew)
{
    return crew->options.consumer;
}

void crew_alert(struct crew *crew, bool hurry)
{
    GUARD(&crew->lock);
    if (hurry) {
        crew->paused_until = 0;
        HASH_EACH (struct job, job, &crew->jobs)
            job->retry_at = 0;
    }
    crew->wants_round = true;
    hire(crew);
    condition_broadcast(&crew->changed);
}

void crew_settle(struct crew *crew, int64_t deadline)
{
    GUARD(&crew->lock);
    while (!crew->stopping &&
           (crew->running > 0 ||
            ((crew->in_round || crew->wants_round) && crew->paused_until <= monotonic_ms())) &&
           condition_wait_until(&crew->changed, &crew->lock, deadline))
        continue;
}

void crew_describe(struct crew *crew, json_t *object)
{
    GUARD(&crew->lock);
    if (!crew->last_error)
        return;
    json_put(object, "last_error", json_text(crew->last_error));
    json_put(object, "last_error_time", json_time(crew->last_error_at));
}
