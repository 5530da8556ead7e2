/* An owed file becomes a job in one of three ways, each with a bound:
 *
 *   news   It has just been offered, and is looked up by its name. These go first while they are
 *          few; a store that cannot keep up with them would never get the older files.
 *   scan   Each owner's files are read in the index's order, a few ahead of the jobs, and once.
 *          This finds what was owed at the start, and floods that were too large to be news.
 *   sweep  All that the scans have passed is read again, for what the other two have let go.
 *
 * A job that fails stays, with its own back-off, while its owner has few such. Any other is let go,
 * and sweeps, which back off as a whole, try it again. So failing files take bounded memory and a
 * bounded part of the time, and a new file neither waits for them nor has them read.
 *
 * With consumer.parallel 1 there is none of that, but one job that always takes the oldest file. */
#include "ship/workers.h"

#include "base/hash.h"
#include "base/os/jobs.h"
#include "base/os/log.h"
#include "base/os/thread.h"
#include "base/os/wakeup.h"
#include "base/time/timestamp.h"
#include "ship/index/sending.h"
#include "ship/send_job.h"

enum {
    COMMANDS_AT_A_TIME = 8,
    READ_AHEAD = 64,
    READ_AHEAD_IN_ORDER = 256,
    SETTLE_CHECK_MS = 10,
    FEW_NEWS = 16,
    MOST_NEWS = 1024,
    MOST_FAILING = 256,
    /* The rest after a sweep is about ten times the processor's time that it took. */
    REST_FOR_A_ROW_US = 100,
    REST_FOR_A_FAILURE_US = 10000,
};

enum origin { FROM_NEWS, FROM_SCAN, FROM_SWEEP };

struct owner_queue {
    struct hash_link link; /* by uid */
    struct list_link in_scans, in_sweep;
    uid_t uid;
    size_t news, scanned, failing; /* counts of jobs */
    int64_t cursor, sweep_cursor;  /* the last serials that the two have read */
    bool is_scanning;
};

/* Copies of a file have one id, and so one job. */
struct file_job {
    struct hash_link link; /* by that id */
    struct job job;
    struct workers *workers;
    struct owner_queue *owner;
    size_t *count; /* that it is in */
    char *shown_path;
    uint64_t id;
};

struct sweep {
    struct job timer;
    bool is_wanted, is_timer_set, is_due, is_under_way;
    struct list owners; /* whose files it has yet to read */
    bool has_failures;  /* some have been let go since the last began */
    unsigned failures;  /* such sweeps in a row */
    size_t jobs;
    int64_t rest_us;
};

struct sequence {
    struct job job;
    struct file_rows rows; /* the oldest files; these two are the job's own */
    size_t next;
    uint64_t passes; /* counts the index's changes */
    bool is_due;     /* the job is with the runner */
    bool is_stale;   /* there may be older files than `rows` */
    bool is_waiting; /* for the index to change */
};

struct workers {
    struct workers_options options;
    char *outbox;
    int stop;
    struct remote_pool *pool; /* for a destination; else NULL */
    struct jobs *senders, *reader;
    _Atomic int64_t command_timeout;
    _Atomic size_t read_ahead;
    atomic_bool stopping;
    struct log_limit failures;
    struct mutex lock;                     /* for what follows */
    struct job reading;                    /* of the index, to make jobs */
    struct consumer_config *latest_config; /* it has a reference */
    const struct consumer *latest;
    uint64_t wakings, hurries;
    bool is_reading_due, wants_scans, wants_hurry, has_flood;
    struct strings offered, news; /* the first become the second at the end of a pass */
    struct hash files, owners;
    struct list scans;
    struct sweep sweep;
    struct sequence sequence;
    char *last_error;
    int64_t last_error_at;
};

static int64_t longest_retry(const struct workers *workers)
{
    return workers->pool ? MINUTE : 5 * MINUTE;
}

static void wake_reader(struct workers *workers)
{
    ASSERT_HELD(&workers->lock);
    workers->wakings++;
    if (!workers->is_reading_due)
        jobs_add(workers->reader, &workers->reading, 0);
    workers->is_reading_due = true;
}

static void begin_sweep(struct workers *workers)
{
    struct sweep *sweep = &workers->sweep;
    sweep->is_due = sweep->is_wanted = sweep->has_failures = false;
    sweep->is_under_way = true;
    sweep->rest_us = 0;
    LIST_EACH (struct owner_queue, owner, &sweep->owners, in_sweep)
        list_remove(&sweep->owners, &owner->in_sweep);
    HASH_EACH (struct owner_queue, owner, &workers->owners) {
        owner->sweep_cursor = 0;
        list_append(&sweep->owners, &owner->in_sweep);
    }
}

static enum job_result ring_sweep(struct job *job)
{
    struct workers *workers = CONTAINER_OF(job, struct workers, sweep.timer);
    GUARD(&workers->lock);
    workers->sweep.is_timer_set = false;
    if (workers->sweep.is_wanted && !workers->sweep.is_under_way) {
        workers->sweep.is_due = workers->wants_scans = true; /* there may be new owners */
        wake_reader(workers);
    }
    return JOB_DONE;
}

static void plan_sweep(struct workers *workers)
{
    struct sweep *sweep = &workers->sweep;
    if (sweep->is_under_way && sweep->owners.count == 0 && sweep->jobs == 0) {
        sweep->is_under_way = false;
        sweep->failures = sweep->has_failures ? sweep->failures + 1 : 0;
    }
    if (!sweep->is_wanted || sweep->is_due || sweep->is_under_way || sweep->is_timer_set)
        return;
    sweep->is_timer_set = true;
    jobs_add(workers->reader, &sweep->timer,
             MAX(backoff_ms(sweep->failures + 1, SECOND, longest_retry(workers)),
                 MIN(sweep->rest_us / 1000, HOUR)));
}

static bool has_room(const struct workers *workers, size_t count)
{
    return count <= workers->read_ahead / 2;
}

static void leave_count(struct file_job *file)
{
    struct workers *workers = file->workers;
    (*file->count)--;
    if ((file->owner->is_scanning && has_room(workers, file->owner->scanned)) ||
        (workers->sweep.owners.count > 0 && has_room(workers, workers->sweep.jobs)))
        wake_reader(workers);
    plan_sweep(workers);
}

static enum job_result drop_job(struct file_job *file)
{
    leave_count(file);
    hash_remove(&file->workers->files, &file->link);
    free(file->shown_path);
    free(file);
    return JOB_DONE;
}

static enum job_result put_off(struct file_job *file)
{
    struct owner_queue *owner = file->owner;
    if (file->count == &owner->failing || owner->failing < MOST_FAILING) {
        leave_count(file);
        file->count = &owner->failing;
        owner->failing++;
        return JOB_FAILED;
    }
    file->workers->sweep.is_wanted = file->workers->sweep.has_failures = true;
    file->workers->sweep.rest_us += REST_FOR_A_FAILURE_US;
    return drop_job(file);
}

static void note_failure(struct workers *workers, const char *path, const char *message,
                         bool is_last)
{
    GUARD(&workers->lock);
    free(workers->last_error);
    workers->last_error = xasprintf("%s: %s", path, message);
    workers->last_error_at = real_ms();
    log_limited(
        &workers->failures, "the consumer %s did not take %s, and will be tried again%s: %s",
        workers->options.consumer->name, path, is_last ? " only at settlefs flush" : "", message);
}

static int64_t timeout_of(void *workers)
{
    return ((struct workers *)workers)->command_timeout;
}

static int send_file(struct workers *workers, int number, const struct file_row *row, bool *is_down,
                     struct error *error)
{
    const struct workers_options *options = &workers->options;
    struct send_job job = {
        .index = options->index,
        .consumer = number,
        .row = row,
        .source = options->source,
        .state_path = options->state_path,
        .limits = {.stop = workers->stop, .timeout = timeout_of, .context = workers},
        .stopping = &workers->stopping};
    mutex_lock(&workers->lock);
    struct consumer_config *config = consumer_config_hold(workers->latest_config);
    job.settings = workers->latest;
    mutex_unlock(&workers->lock);
    int result = workers->pool        ? send_to_destination(&job, workers->pool, is_down, error)
                 : job.settings->sink ? send_to_sink(&job, options->following, error)
                                      : send_by_command(&job, workers->outbox, error);
    consumer_config_release(config);
    return result;
}

enum outcome { SENT, NOT_OWED, TO_RETRY, STORE_DOWN, GIVEN_UP };

static enum outcome try_file(struct workers *workers, int number, const char *shown_path,
                             uint64_t id)
{
    struct index *index = workers->options.index;
    AUTO_FILE_ROW struct file_row row = {0};
    struct error error = {0};
    bool is_down = false;
    int result = number < 0 ? number : index_find_shown(index, number, shown_path, &row);
    if (result < 0 || row.id != id) /* the index logs its own failures */
        return result == 0 || result == -ENOENT ? NOT_OWED : TO_RETRY;
    if (index_has_failed(index, number, &row))
        return GIVEN_UP;
    if ((result = send_file(workers, number, &row, &is_down, &error)) == 0)
        return SENT;
    if (workers->stopping || result == -ESTALE) /* the index will hear of a file that has changed */
        return is_down ? STORE_DOWN : TO_RETRY;
    /* An outage is not the file's fault. */
    const bool is_last = !is_down && index_note_failure(index, number, &row) == 0 &&
                         index_has_failed(index, number, &row);
    note_failure(workers, row.path, error.message, is_last);
    return is_down ? STORE_DOWN : is_last ? GIVEN_UP : TO_RETRY;
}

static enum job_result run_file_job(struct job *job)
{
    struct file_job *file = CONTAINER_OF(job, struct file_job, job);
    struct workers *workers = file->workers;
    const int number = index_number_of(workers->options.index, workers->options.consumer->name);
    mutex_lock(&workers->lock);
    const uint64_t hurries = workers->hurries;
    mutex_unlock(&workers->lock);
    const enum outcome outcome = try_file(workers, number, file->shown_path, file->id);
    GUARD(&workers->lock);
    /* It may be owed under another name, which was passed over for this job's sake. */
    workers->sweep.is_wanted |= outcome == NOT_OWED;
    if (outcome == SENT && job->failures > 0) /* what was mended may have failed the others too */
        jobs_hurry_one(workers->reader, &workers->sweep.timer);
    if (outcome == GIVEN_UP && hurries != workers->hurries) /* it may have another attempt now */
        return JOB_AGAIN;
    if (outcome == SENT || outcome == NOT_OWED || outcome == GIVEN_UP || workers->stopping)
        return drop_job(file);
    return outcome == STORE_DOWN ? JOB_TARGET_DOWN : put_off(file);
}

static bool goes_in_order(const struct workers *workers)
{
    return workers->options.consumer->parallel == 1;
}

static void wake_sequence(struct workers *workers)
{
    ASSERT_HELD(&workers->lock);
    struct sequence *sequence = &workers->sequence;
    workers->wakings++;
    if (!sequence->is_due)
        jobs_add(workers->senders, &sequence->job, 0);
    sequence->is_due = sequence->is_stale = true;
    sequence->is_waiting = false;
}

static enum job_result run_sequence(struct job *job)
{
    struct workers *workers = CONTAINER_OF(job, struct workers, sequence.job);
    struct sequence *sequence = &workers->sequence;
    const int number = index_number_of(workers->options.index, workers->options.consumer->name);
    mutex_lock(&workers->lock);
    const uint64_t passes = sequence->passes;
    const bool reads = sequence->is_stale || sequence->next == sequence->rows.count;
    sequence->is_stale = false;
    mutex_unlock(&workers->lock);
    int result = 0;
    if (reads) {
        file_rows_free(&sequence->rows);
        sequence->next = 0;
        result =
            index_list_oldest(workers->options.index, number, READ_AHEAD_IN_ORDER, &sequence->rows);
    }
    enum outcome outcome = result < 0 && result != -EAGAIN ? TO_RETRY : NOT_OWED;
    if (result == 0 && sequence->rows.count > 0) {
        const struct file_row *row = &sequence->rows.items[sequence->next++];
        AUTO_FREE char *shown_path = file_row_shown_path(row);
        outcome = try_file(workers, number, shown_path, row->id);
    }
    if (outcome == SENT || outcome == GIVEN_UP)
        return JOB_AGAIN;
    sequence->next = sequence->rows.count;
    if (outcome != NOT_OWED)
        return outcome == STORE_DOWN ? JOB_TARGET_DOWN : JOB_FAILED;
    GUARD(&workers->lock);
    if (!reads || sequence->is_stale || passes != sequence->passes)
        return JOB_AGAIN;
    sequence->is_due = false;
    sequence->is_waiting = result < 0 || sequence->rows.count > 0;
    return JOB_DONE;
}

NEVER_NULL static struct owner_queue *queue_of(struct workers *workers, uid_t uid)
{
    struct owner_queue *owner = hash_first(&workers->owners, uid);
    if (!owner) {
        owner = NEW(struct owner_queue);
        owner->uid = uid;
        hash_insert(&workers->owners, &owner->link, uid);
    }
    return owner;
}

static void add_job(struct workers *workers, const struct file_row *row, enum origin origin)
{
    ASSERT_HELD(&workers->lock);
    struct owner_queue *owner = queue_of(workers, row->owner);
    if (hash_first(&workers->files, row->id))
        return;
    size_t *count = origin == FROM_NEWS   ? &owner->news
                    : origin == FROM_SCAN ? &owner->scanned
                                          : &workers->sweep.jobs;
    const enum origin order = origin == FROM_NEWS && owner->news > FEW_NEWS ? FROM_SCAN : origin;
    struct file_job *file = NEW(struct file_job);
    *file = (struct file_job){.job = {.run = run_file_job, .owner = owner->uid, .order = order},
                              .workers = workers,
                              .owner = owner,
                              .count = count,
                              .shown_path = file_row_shown_path(row),
                              .id = row->id};
    (*count)++;
    hash_insert(&workers->files, &file->link, row->id);
    jobs_add(workers->senders, &file->job, 0);
}

/* EAGAIN until every file has been judged by the settings in force. */
static int list_owners(struct index *index, int number, struct owners *owners)
{
    AUTO_FILE_ROWS struct file_rows none = {0};
    int result = index_list_of(index, number, 0, INT64_MAX, 1, &none);
    return result < 0 ? result : index_list_owners(index, number, owners);
}

/* The next four are called with the lock, and let go of it while they ask the index. */

static int begin_scans(struct workers *workers, int number)
{
    const bool hurries = workers->wants_hurry;
    struct owners uids = {0};
    workers->wants_scans = workers->wants_hurry = false;
    mutex_unlock(&workers->lock);
    int result = list_owners(workers->options.index, number, &uids);
    mutex_lock(&workers->lock);
    for (size_t i = 0; result == 0 && i < uids.count; i++) {
        struct owner_queue *owner = queue_of(workers, uids.items[i]);
        if (!owner->is_scanning)
            list_append(&workers->scans, &owner->in_scans);
        owner->is_scanning = true;
    }
    free(uids.items);
    if (result < 0) {
        workers->wants_scans = true;
        workers->wants_hurry |= hurries;
        return result;
    }
    if (hurries || workers->sweep.is_due)
        begin_sweep(workers);
    if (hurries)
        jobs_hurry(workers->senders);
    return 0;
}

static int read_news(struct workers *workers, int number)
{
    AUTO_STRINGS struct strings news = workers->news;
    workers->news = (struct strings){0};
    for (size_t i = 0; i < news.count; i++) {
        AUTO_FILE_ROW struct file_row row = {0};
        mutex_unlock(&workers->lock);
        int result = index_find_shown(workers->options.index, number, news.items[i], &row);
        mutex_lock(&workers->lock);
        if (result == 0 && queue_of(workers, row.owner)->news < MOST_NEWS) {
            add_job(workers, &row, FROM_NEWS);
            continue;
        }
        workers->wants_scans = workers->sweep.is_wanted = true;
        if (result < 0 && result != -ENOENT)
            return result;
    }
    return 0;
}

static int scan(struct workers *workers, int number, struct owner_queue *owner)
{
    AUTO_FILE_ROWS struct file_rows rows = {0};
    const size_t most = workers->read_ahead;
    mutex_unlock(&workers->lock);
    int result =
        index_list_of(workers->options.index, number, owner->uid, owner->cursor, most, &rows);
    mutex_lock(&workers->lock);
    if (result < 0)
        return result;
    for (size_t i = 0; i < rows.count; i++) {
        add_job(workers, &rows.items[i], FROM_SCAN);
        owner->cursor = rows.items[i].serial;
    }
    list_remove(&workers->scans, &owner->in_scans);
    owner->is_scanning = rows.count > 0;
    if (owner->is_scanning)
        list_append(&workers->scans, &owner->in_scans);
    return 0;
}

static int sweep_on(struct workers *workers, int number, struct owner_queue *owner)
{
    struct sweep *sweep = &workers->sweep;
    AUTO_FILE_ROWS struct file_rows rows = {0};
    mutex_unlock(&workers->lock);
    int result = index_list_of(workers->options.index, number, owner->uid, owner->sweep_cursor,
                               workers->read_ahead, &rows);
    mutex_lock(&workers->lock);
    if (result < 0)
        return result;
    bool goes_on = rows.count > 0;
    for (size_t i = 0; goes_on && i < rows.count; i++) {
        owner->sweep_cursor = rows.items[i].serial;
        goes_on = !owner->is_scanning || owner->sweep_cursor <= owner->cursor;
        if (goes_on)
            add_job(workers, &rows.items[i], FROM_SWEEP);
        sweep->rest_us += REST_FOR_A_ROW_US;
    }
    list_remove(&sweep->owners, &owner->in_sweep);
    if (goes_on)
        list_append(&sweep->owners, &owner->in_sweep);
    return 0;
}

static struct owner_queue *next_scan(const struct workers *workers)
{
    LIST_EACH (struct owner_queue, owner, &workers->scans, in_scans)
        if (has_room(workers, owner->scanned))
            return owner;
    return NULL;
}

/* Only this job moves the cursors. */
static enum job_result read_index(struct job *job)
{
    struct workers *workers = CONTAINER_OF(job, struct workers, reading);
    const int number = index_number_of(workers->options.index, workers->options.consumer->name);
    if (number < 0)
        return JOB_FAILED;
    GUARD(&workers->lock);
    struct owner_queue *owner = next_scan(workers);
    struct owner_queue *swept = LIST_FIRST(&workers->sweep.owners, struct owner_queue, in_sweep);
    int result = 0;
    if (workers->wants_scans)
        result = begin_scans(workers, number);
    else if (workers->news.count > 0)
        result = read_news(workers, number);
    else if (owner)
        result = scan(workers, number, owner);
    else if (swept && has_room(workers, workers->sweep.jobs))
        result = sweep_on(workers, number, swept);
    else
        workers->is_reading_due = false;
    plan_sweep(workers);
    return !workers->is_reading_due ? JOB_DONE : result < 0 ? JOB_FAILED : JOB_AGAIN;
}

struct workers *workers_new(const struct workers_options *options)
{
    struct workers *workers = NEW(struct workers);
    const struct consumer *consumer = options->consumer;
    workers->options = *options;
    workers->outbox = path_join(options->outboxes, consumer->name);
    workers->stop = wakeup_new();
    if (consumer->kind == CONSUMER_DESTINATION)
        workers->pool =
            remote_pool_new(consumer->destination, options->consumer_config->stall_timeout);
    workers->senders = jobs_new((struct jobs_options){
        .name = "consumer",
        .threads = 1,
        .serves_every_owner = consumer->kind == CONSUMER_COMMAND && !consumer->parallel,
        .longest_retry = longest_retry(workers)});
    workers->reader = jobs_new((struct jobs_options){
        .name = "consumer", .threads = 1, .first_retry = 20, .longest_retry = 5 * SECOND});
    workers->reading.run = read_index;
    workers->sweep.timer.run = ring_sweep;
    workers->sequence.job.run = run_sequence;
    workers->wants_scans = true;
    consumer_config_hold(options->consumer_config);
    mutex_init(&workers->lock, LOCK_WORKERS);
    workers_set_config(workers, options->consumer_config, consumer);
    return workers;
}

void workers_set_config(struct workers *workers, struct consumer_config *consumer_config,
                        const struct consumer *consumer)
{
    const int64_t usual = workers->pool    ? consumer_config->transfers
                          : consumer->sink ? 1
                                           : COMMANDS_AT_A_TIME;
    const size_t threads = (size_t)(consumer->parallel ? consumer->parallel : usual);
    mutex_lock(&workers->lock);
    struct consumer_config *earlier = workers->latest_config;
    workers->latest_config = consumer_config_hold(consumer_config);
    workers->latest = consumer;
    mutex_unlock(&workers->lock);
    consumer_config_release(earlier);
    workers->command_timeout = consumer->command_timeout;
    workers->read_ahead = MAX(READ_AHEAD, 2 * threads);
    jobs_set_threads(workers->senders, threads);
    if (!workers->pool)
        return;
    remote_pool_set_patience(workers->pool, consumer_config->stall_timeout);
    remote_pool_allow_readable(workers->pool, consumer_config->allows_readable);
}

void workers_stop(struct workers *workers)
{
    GUARD(&workers->lock);
    workers->stopping = true;
    jobs_cancel(workers->reader);
    jobs_cancel(workers->senders);
    if (workers->pool)
        remote_pool_stop(workers->pool);
    wakeup_send(workers->stop);
}

void workers_free(struct workers *workers)
{
    workers_stop(workers);
    jobs_stop(workers->reader);
    jobs_free(workers->senders);
    jobs_free(workers->reader);
    remote_pool_free(workers->pool);
    HASH_EACH (struct file_job, file, &workers->files)
        free(file->shown_path);
    hash_free_items(&workers->files);
    hash_free_items(&workers->owners);
    strings_free(&workers->offered);
    strings_free(&workers->news);
    file_rows_free(&workers->sequence.rows);
    consumer_config_release(workers->latest_config);
    consumer_config_release(workers->options.consumer_config);
    close_fd(&workers->stop);
    free(workers->last_error);
    free(workers->outbox);
    free(workers);
}

const struct consumer *workers_consumer(const struct workers *workers)
{
    return workers->options.consumer;
}

void workers_note_offer(struct workers *workers, const char *shown_path)
{
    GUARD(&workers->lock);
    if (goes_in_order(workers)) {
        workers->sequence.is_stale = true;
        return;
    }
    workers->has_flood |= workers->offered.count + workers->news.count >= MOST_NEWS;
    if (!workers->has_flood)
        strings_add(&workers->offered, shown_path);
}

void workers_wake(struct workers *workers)
{
    GUARD(&workers->lock);
    if (goes_in_order(workers)) {
        workers->sequence.passes++;
        if (workers->sequence.is_stale || workers->sequence.is_waiting)
            wake_sequence(workers);
        return;
    }
    for (size_t i = 0; !workers->has_flood && i < workers->offered.count; i++)
        strings_add(&workers->news, workers->offered.items[i]);
    strings_free(&workers->offered);
    workers->wants_scans |= workers->has_flood;
    workers->sweep.is_wanted |= workers->has_flood;
    workers->has_flood = false;
    if (workers->news.count == 0 && !workers->wants_scans)
        return;
    wake_reader(workers);
    jobs_hurry_one(workers->reader, &workers->reading);
}

void workers_hurry(struct workers *workers)
{
    GUARD(&workers->lock);
    workers->hurries++;
    if (goes_in_order(workers)) {
        wake_sequence(workers);
        jobs_hurry(workers->senders);
        return;
    }
    workers->wants_scans = workers->wants_hurry = true;
    wake_reader(workers);
    jobs_hurry(workers->reader);
}

static uint64_t count_wakings(struct workers *workers)
{
    GUARD(&workers->lock);
    return workers->wakings;
}

static bool is_waiting(struct workers *workers)
{
    GUARD(&workers->lock);
    return workers->sequence.is_waiting;
}

/* Each of the two runners gives the other work. */
void workers_settle(struct workers *workers, int64_t deadline)
{
    do {
        const uint64_t before = count_wakings(workers);
        if (!jobs_await_tried(workers->reader, deadline) ||
            !jobs_await_tried(workers->senders, deadline))
            return;
        if (is_waiting(workers))
            sleep_ms(SETTLE_CHECK_MS);
        else if (count_wakings(workers) == before)
            return;
    } while (monotonic_ms() < deadline);
}

void workers_describe(struct workers *workers, json_t *object)
{
    GUARD(&workers->lock);
    json_put(object, "running", json_integer((json_int_t)jobs_count_running(workers->senders)));
    if (!workers->last_error)
        return;
    json_put(object, "last_error", json_text(workers->last_error));
    json_put(object, "last_error_time", json_time(workers->last_error_at));
}
