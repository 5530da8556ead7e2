#include "sink/output/closer.h"

#include "base/hash.h"
#include "base/os/latch.h"
#include "base/os/log.h"
#include "base/os/thread.h"
#include "base/time/timestamp.h"
#include "sink/output/publish.h"
#include "sink/retry.h"

enum {
    MOST_CLOSING = 1024,
    STATE_SYNC_DELAY_MS = 100,
    LARGE_FILE = 1024 * 1024,
};

/* Apart, so that no file waits behind a slower kind of work. */
enum queue { SYNCS, SMALL_COPIES, LARGE_COPIES, QUEUE_COUNT };

struct closing {
    struct hash_link link; /* by its output's key */
    struct closer *closer;
    struct output *output;
    struct job job;
    uint64_t line_key;
    struct publication publication;
    char *path;
    struct extent extent;
    bool whole;
    /* Under the closer's lock. */
    struct list_link in_all;       /* or in `failed` */
    struct list_link in_directory; /* likewise only until it fails */
    uint64_t turn;
    int failure; /* of the last try */
};

struct ticket {
    struct list_link link;
    uint64_t turn; /* it waits for those up to this one */
    struct waiter *waiter;
};

/* Closing outputs, and those who wait for them, both by turn. */
struct line {
    struct hash_link link; /* by the hash of a directory */
    struct list closings, tickets;
};

struct closer {
    const struct store *store;
    struct contributions *contributions;
    struct jobs *queues[QUEUE_COUNT];
    struct job state_sync;
    atomic_bool state_sync_due;
    atomic_size_t busy;

    struct log_limit failures;
    struct mutex lock;
    pthread_cond_t progressed;
    struct hash closings, directories;
    struct line all;
    struct list failed;
    struct list room_tickets, pace_tickets; /* for few to be left, and for any one to end */
    uint64_t turns;
};

static void join_lines(struct closer *closer, struct closing *closing)
{
    ASSERT_HELD(&closer->lock);
    struct line *line = hash_first(&closer->directories, closing->line_key);
    if (!line) {
        line = NEW(struct line);
        hash_insert(&closer->directories, &line->link, closing->line_key);
    }
    closing->turn = ++closer->turns;
    list_append(&line->closings, &closing->in_directory);
    list_append(&closer->all.closings, &closing->in_all);
    closer->busy++;
}

/* Wakes those whose wait ends before `next`. */
static void wake(struct list *tickets, const struct closing *next)
{
    LIST_EACH (struct ticket, ticket, tickets, link) {
        if (next && ticket->turn >= next->turn)
            return;
        list_remove(tickets, &ticket->link);
        ticket->waiter->wake(ticket->waiter);
        free(ticket);
    }
}

static void leave_lines(struct closer *closer, struct closing *closing)
{
    ASSERT_HELD(&closer->lock);
    if (closing->turn == 0) {
        list_remove(&closer->failed, &closing->in_all);
        return;
    }
    struct line *line = hash_first(&closer->directories, closing->line_key);
    closing->turn = 0;
    list_remove(&line->closings, &closing->in_directory);
    list_remove(&closer->all.closings, &closing->in_all);
    wake(&closer->pace_tickets, NULL);
    if (--closer->busy <= MOST_CLOSING)
        wake(&closer->room_tickets, NULL);
    wake(&line->tickets, LIST_FIRST(&line->closings, struct closing, in_directory));
    wake(&closer->all.tickets, LIST_FIRST(&closer->all.closings, struct closing, in_all));
    if (line->closings.count == 0) {
        hash_remove(&closer->directories, &line->link);
        free(line);
    }
}

static bool needs_copy(const struct output *output)
{
    return output_state(output) == OUTPUT_COPYING || output_state(output) == OUTPUT_RESCUING;
}

static struct jobs *runner_for(const struct closing *closing)
{
    return closing->closer->queues[!needs_copy(closing->output)        ? SYNCS
                                   : closing->extent.size < LARGE_FILE ? SMALL_COPIES
                                                                       : LARGE_COPIES];
}

static void enqueue(struct closing *closing)
{
    jobs_add(runner_for(closing), &closing->job, 0);
}

static void free_closing(struct closing *closing)
{
    output_release(closing->output);
    free(closing->publication.path);
    free(closing->path);
    free(closing);
}

static enum job_result note_failure(struct closing *closing, const struct jobs *runner, int failure)
{
    struct closer *closer = closing->closer;
    log_limited(&closer->failures, "cannot finish %s, and will try again: %s", closing->path,
                error_text(failure));
    GUARD(&closer->lock);
    closing->failure = failure;
    leave_lines(closer, closing);
    list_append(&closer->failed, &closing->in_all);
    condition_broadcast(&closer->progressed);
    return job_fail(&closing->job, runner, runner_for(closing));
}

static void note_done(struct closing *closing)
{
    struct closer *closer = closing->closer;
    AUTO_TRANSACTION struct transaction transaction = {0};
    transaction_count(&transaction, COUNT_LOST, closing->publication.lost);
    transaction_count(&transaction, COUNT_PUBLISHED, closing->publication.path != NULL);
    contributions_forget_output(closer->contributions, closing->output, &transaction);
    output_forget(&transaction, output_key(closing->output));
    shared_store_commit(closer->store->shared_store, &transaction);
    output_leave_marker(closing->output, true);
    mutex_lock(&closer->lock);
    hash_remove(&closer->closings, &closing->link);
    leave_lines(closer, closing);
    condition_broadcast(&closer->progressed);
    mutex_unlock(&closer->lock);
    free_closing(closing);
}

static enum job_result run(struct job *job)
{
    struct closing *closing = CONTAINER_OF(job, struct closing, job);
    struct output *output = closing->output;
    const struct jobs *runner = runner_for(closing);
    do {
        int result = publish_step(output, &closing->publication);
        if (result < 0)
            return note_failure(closing, runner, result);
    } while (output_state(output) != OUTPUT_DONE && !needs_copy(output));
    if (!needs_copy(output)) {
        note_done(closing);
        return JOB_DONE;
    }
    GUARD(&closing->closer->lock);
    condition_broadcast(&closing->closer->progressed);
    enqueue(closing);
    return JOB_DONE;
}

char *shown_path(const struct output_row *row)
{
    if (!row->destination || !row->framed)
        return path_join(row->directory, row->temporary);
    AUTO_FREE char *directory = path_join(row->destination, row->final_directory);
    return path_join(directory, row->name);
}

/* One directory's files share a key, so that they appear in the order written. Remote ones are sent
 * side by side, so only those of one name do. */
static uint64_t key_of(const struct output_row *row)
{
    uint64_t key = hash_text(row->final_directory);
    return row->destination ? hash_mix(key, hash_text(row->name)) : key;
}

void closer_add(struct closer *closer, struct output *output, struct extent extent)
{
    const struct output_row *row = output_row(output);
    struct closing *closing = NEW(struct closing);

    *closing =
        (struct closing){.closer = closer,
                         .output = output,
                         .job = {.run = run, .key = key_of(row), .owner = output_spender(output)},
                         .line_key = key_of(row),
                         .path = shown_path(row),
                         .extent = extent,
                         .publication.records = extent.records,
                         .whole = !row->framed};
    shared_store_delete(closer->store->shared_store,
                        shared_key_of(SHARED_PARTITION, output_key(output)));
    GUARD(&closer->lock);
    if (output_state(output) == OUTPUT_OPEN)
        output_enter(output, OUTPUT_SYNCING);
    hash_insert(&closer->closings, &closing->link, output_key(output));
    join_lines(closer, closing);
    enqueue(closing);
}

static enum job_result sync_state(struct job *job)
{
    struct closer *closer = CONTAINER_OF(job, struct closer, state_sync);
    closer->state_sync_due = false;
    int result = database_sync(closer->store->database);
    if (result < 0)
        log_limited(&closer->failures, "cannot sync the state database: %s", error_text(result));
    return JOB_DONE; /* the next new file asks again */
}

void closer_sync_state_soon(struct closer *closer)
{
    if (!atomic_exchange(&closer->state_sync_due, true))
        jobs_add(closer->queues[SYNCS], &closer->state_sync, STATE_SYNC_DELAY_MS);
}

struct closer *closer_new(const struct store *store, struct contributions *contributions)
{
    struct closer *closer = NEW(struct closer);
    closer->store = store;
    closer->contributions = contributions;
    closer->queues[SYNCS] = sink_jobs_new("close", 8, false);
    closer->queues[SMALL_COPIES] = sink_jobs_new("compress", 2, false);
    closer->queues[LARGE_COPIES] = sink_jobs_new("compress", 2, true);
    closer->state_sync.run = sync_state;
    mutex_init(&closer->lock, LOCK_CLOSER);
    condition_init(&closer->progressed);
    return closer;
}

void closer_free(struct closer *closer)
{
    /* All stop before any is freed, since they hand work to each other. */
    for (size_t i = 0; i < QUEUE_COUNT; i++)
        jobs_stop(closer->queues[i]);
    for (size_t i = 0; i < QUEUE_COUNT; i++)
        jobs_free(closer->queues[i]);
    mutex_lock(&closer->lock);
    HASH_EACH (struct closing, closing, &closer->closings) {
        leave_lines(closer, closing);
        free_closing(closing);
    }
    mutex_unlock(&closer->lock);
    hash_free(&closer->closings);
    hash_free(&closer->directories);
    free(closer);
}

bool closer_is_busy(const struct closer *closer)
{
    return closer->busy > 0;
}

static bool take_ticket(struct closer *closer, struct list *tickets, struct waiter *waiter)
{
    ASSERT_HELD(&closer->lock);
    struct ticket *ticket = NEW(struct ticket);
    *ticket = (struct ticket){.turn = closer->turns, .waiter = waiter};
    list_append(tickets, &ticket->link);
    return true;
}

bool closer_await(struct closer *closer, const char *directory, struct waiter *waiter)
{
    GUARD(&closer->lock);
    struct line *line =
        directory ? hash_first(&closer->directories, hash_text(directory)) : &closer->all;
    return line && line->closings.count > 0 && take_ticket(closer, &line->tickets, waiter);
}

bool closer_await_room(struct closer *closer, uint64_t contributor, struct waiter *waiter)
{
    enum contributor_condition condition =
        closer->busy <= MOST_CLOSING ? CONTRIBUTOR_FEW_CLOSING
                                     : contributions_condition(closer->contributions, contributor);
    if (condition == CONTRIBUTOR_FEW_CLOSING)
        return false;
    GUARD(&closer->lock);
    return closer->busy > MOST_CLOSING &&
           take_ticket(closer,
                       condition == CONTRIBUTOR_EMPTY ? &closer->pace_tickets
                                                      : &closer->room_tickets,
                       waiter);
}

static bool is_durable(const struct output *output)
{
    enum output_state state = output_state(output);
    return state == OUTPUT_COPYING || state == OUTPUT_COPIED || state == OUTPUT_DONE;
}

int closer_await_durable(struct closer *closer, struct output *output)
{
    GUARD(&closer->lock);
    for (;; condition_wait(&closer->progressed, &closer->lock)) {
        const struct closing *closing = hash_first(&closer->closings, output_key(output));
        if (!closing || is_durable(output))
            return 0;
        if (closing->turn == 0)
            return closing->failure;
    }
}

void closer_await_whole_files(struct closer *closer)
{
    AUTO_OUTPUT_LIST struct output_list whole = {0};
    mutex_lock(&closer->lock);
    LIST_EACH (struct closing, closing, &closer->all.closings, in_all)
        if (closing->whole)
            ARRAY_PUSH(&whole, output_hold(closing->output));
    mutex_unlock(&closer->lock);
    for (size_t i = 0; i < whole.count; i++)
        (void)closer_await_durable(closer, whole.items[i]); /* it may be another program's */
}

int closer_flush(struct closer *closer, struct error *error)
{
    struct latch latch;
    mutex_lock(&closer->lock);
    LIST_EACH (struct closing, closing, &closer->failed, in_all) {
        leave_lines(closer, closing);
        join_lines(closer, closing);
    }
    mutex_unlock(&closer->lock);
    if (closer_await(closer, NULL, latch_arm(&latch)))
        hurry_until(&latch, closer->queues, QUEUE_COUNT);
    GUARD(&closer->lock);
    const struct closing *failed = LIST_FIRST(&closer->failed, struct closing, in_all);
    return failed ? FAIL_CODE(error, failed->failure, "cannot finish %s", failed->path) : 0;
}

json_t *describe_output(const char *path, struct extent extent, int64_t closes, int failure)
{
    json_t *object = json_object();
    json_put(object, "path", json_text(path));
    json_put(object, "state", json_text(failure ? "failing" : "closing"));
    json_put(object, "records", json_integer(extent.records));
    json_put(object, "size", json_integer(extent.size));
    json_put(object, "closes", json_time(closes));
    json_put(object, "error", json_text(failure ? error_text(failure) : NULL));
    return object;
}

void closer_describe(struct closer *closer, json_t *array)
{
    GUARD(&closer->lock);
    LIST_EACH (struct closing, closing, &closer->failed, in_all)
        json_push(array, describe_output(closing->path, closing->extent, NEVER, closing->failure));
    LIST_EACH (struct closing, closing, &closer->all.closings, in_all)
        json_push(array, describe_output(closing->path, closing->extent, NEVER, 0));
}
