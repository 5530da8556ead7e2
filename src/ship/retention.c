/* Which files go, and when. A sweep follows each change of the index and each expiry. */
#include "ship/retention.h"

#include <sys/xattr.h>

#include "base/hash.h"
#include "base/os/jobs.h"
#include "base/os/log.h"
#include "base/os/thread.h"
#include "ship/retention_config.h"
#include "ship/retention_intent.h"
#include "ship/retention_take.h"
#include "sink/output/labelling.h"

#define FIRST_RETRY (5 * SECOND)
#define LONGEST_RETRY (10 * MINUTE)

/* A close is reported a moment before the file has lost its writer. */
enum { SHORTEST_REST_MS = 100, REST_PER_WASTE = 20, ROWS_AT_A_TIME = 256 };

/* A file that sweeps leave out: it has failed, or a rehearsal has logged it. */
struct passed {
    struct hash_link link; /* its hash is that of the row's serial and id */
    bool is_rehearsed;
};

struct rename {
    struct hash_link link; /* by its new path */
    int64_t time;          /* monotonic */
};

struct retention {
    struct taker taker;
    struct jobs *jobs;
    struct job job;
    struct alarm alarm;
    atomic_bool is_on, is_queued;
    _Atomic int64_t rest; /* before the next sweep */
    struct log_limit complaints;

    struct mutex sweeping;
    struct hash passed;
    uint64_t epoch; /* of `passed` */
    unsigned failed_rounds;
    int64_t retry_at;

    struct mutex counting;
    struct retention_totals *totals;
    char *last_error;
    struct hash renames[2]; /* the newer and the older */
    int64_t renames_age_at;
};

struct sweep {
    struct retention *retention;
    struct consumer_config *consumer_config;
    struct database *database;
    uint64_t epoch;
    int64_t now;
    int64_t freed;     /* bytes that have gone, though the index may still count them */
    int64_t useful_ms; /* spent on files that went */
    bool must_return;  /* for a file that is being rotated */
    json_t *aside;     /* the sink's directories for late records and errors, once asked for */
};

/* The files that may be taken, in the order of one column. Rows with one value are a query of their
 * own, since SQLite would search them from the first each time. */
#define CLEARED(index) SELECT_FILE_ROWS "INDEXED BY " index " WHERE state = 1 AND owed = 0 AND "

static int next_by_expiry(const struct sweep *sweep, const struct file_row *last,
                          struct file_rows *found)
{
    int result = file_rows_find(
        sweep->database,
        CLEARED("cleared_by_expiry") "expires = ? AND serial > ? ORDER BY serial LIMIT ?",
        PARAMETERS(INTEGER(last->expires), INTEGER(last->serial), INTEGER(ROWS_AT_A_TIME)), found);
    if (result < 0 || found->count > 0)
        return result;
    return file_rows_find(
        sweep->database,
        CLEARED(
            "cleared_by_expiry") "expires > ? AND expires <= ? ORDER BY expires, serial LIMIT ?",
        PARAMETERS(INTEGER(last->expires), INTEGER(sweep->now), INTEGER(ROWS_AT_A_TIME)), found);
}

static int next_by_age(const struct sweep *sweep, const struct file_row *last,
                       struct file_rows *found)
{
    int result = file_rows_find(
        sweep->database,
        CLEARED("cleared_by_age") "aged_from = ? AND serial > ? ORDER BY serial LIMIT ?",
        PARAMETERS(INTEGER(last->aged_from), INTEGER(last->serial), INTEGER(ROWS_AT_A_TIME)),
        found);
    if (result < 0 || found->count > 0)
        return result;
    return file_rows_find(
        sweep->database,
        CLEARED("cleared_by_age") "aged_from > ? ORDER BY aged_from, serial LIMIT ?",
        PARAMETERS(INTEGER(last->aged_from), INTEGER(ROWS_AT_A_TIME)), found);
}

static uint64_t key_of(const struct file_row *row)
{
    return hash_mix((uint64_t)row->serial, row->id);
}

static void pass_over(struct retention *retention, const struct file_row *row, bool is_rehearsed)
{
    struct passed *passed = NEW(struct passed);
    passed->is_rehearsed = is_rehearsed;
    hash_insert(&retention->passed, &passed->link, key_of(row));
}

static void forget_passed(struct retention *retention, bool rehearsed_too)
{
    HASH_EACH (struct passed, passed, &retention->passed) {
        if (rehearsed_too || !passed->is_rehearsed) {
            hash_remove(&retention->passed, &passed->link);
            free(passed);
        }
    }
    retention->retry_at = NEVER;
}

static void note_failure(const struct sweep *sweep, const char *message)
{
    struct retention *retention = sweep->retention;
    log_limited(&retention->complaints, "retention %s", message);
    if (retention->retry_at == NEVER)
        retention->retry_at =
            sweep->now + backoff_ms(++retention->failed_rounds, FIRST_RETRY, LONGEST_RETRY);
    bus_publish(retention->taker.options.bus, &(struct event){.kind = EVENT_COUNTED, .fd = -1});
    GUARD(&retention->counting);
    retention->totals->failures++;
    replace_string(&retention->last_error, message);
}

static void note_taken(struct retention *retention, const struct file_row *row)
{
    log_debug("retention has taken %s", row->path);
    bus_publish(
        retention->taker.options.bus,
        &(struct event){
            .kind = EVENT_EXPIRED, .path = row->path, .size = row->size, .fd = -1, .id = row->id});
    GUARD(&retention->counting);
    retention->totals->files++;
    retention->totals->bytes += row->size;
}

static void sweep_soon(void *context)
{
    struct retention *retention = context;
    if (retention->is_on && !atomic_exchange(&retention->is_queued, true))
        jobs_add(retention->jobs, &retention->job, retention->rest);
}

static void note_rename(const struct event *event, void *context)
{
    struct retention *retention = context;
    struct rename *rename = NEW(struct rename);
    rename->time = monotonic_ms();
    GUARD(&retention->counting);
    if (rename->time >= retention->renames_age_at) {
        hash_free_items(&retention->renames[1]);
        retention->renames[1] = retention->renames[0];
        retention->renames[0] = (struct hash){0};
        retention->renames_age_at = rename->time + ROTATION_TIME;
    }
    hash_insert(&retention->renames[0], &rename->link, hash_text(event->path));
}

static bool was_just_renamed(struct retention *retention, const char *path)
{
    GUARD(&retention->counting);
    for (size_t i = 0; i < COUNT_OF(retention->renames); i++)
        for (const struct rename *rename = hash_first(&retention->renames[i], hash_text(path));
             rename; rename = hash_next(&rename->link))
            if (monotonic_ms() - rename->time < ROTATION_TIME)
                return true;
    return false;
}

/* For a file that was refused: 0 if that was only because its bytes had to be read first. */
static int check_bytes(struct retention *retention, const char *path, struct error *error)
{
    const struct retention_options *options = &retention->taker.options;
    AUTO_FILE_ROW struct file_row row = {0};
    AUTO_SOURCE_FILE struct source_file file;
    if (source_file_find(options->paths.source, path, &file) < 0 ||
        index_clearance(options->index, &file, &row) != CLEARANCE_IF_UNCHANGED)
        return -EBUSY;
    int result = index_check_bytes(options->index, &file, &row, &retention->taker.stopping);
    if (result == -ESTALE)
        return -EBUSY;
    return result < 0 ? FAIL_CODE(error, result, "cannot read %s", path) : 0;
}

static int check_and_take(struct sweep *sweep, const struct file_row *row, struct error *error)
{
    struct taker *taker = &sweep->retention->taker;
    if (taker->stopping)
        return -ECANCELED;
    if (!clock_is_rehearsal(taker->options.clock) && was_just_renamed(sweep->retention, row->path))
        return -EAGAIN;
    int result = taker_take(taker, sweep->consumer_config, sweep->epoch, row, error);
    if (result == -EBUSY && (result = check_bytes(sweep->retention, row->path, error)) == 0)
        result = taker_take(taker, sweep->consumer_config, sweep->epoch, row, error);
    return result;
}

/* A busy file needs no alarm: whatever frees it changes the index. */
static int take(struct sweep *sweep, const struct file_row *row)
{
    struct retention *retention = sweep->retention;
    const struct passed *passed = hash_first(&retention->passed, key_of(row));
    struct error error;
    if (passed) {
        sweep->freed += passed->is_rehearsed ? row->disk_size : 0;
        return 0;
    }
    int64_t began = monotonic_ms();
    int result = check_and_take(sweep, row, &error);
    if (result == -ECANCELED || result == -EBUSY)
        return result == -EBUSY ? 0 : result;
    sweep->useful_ms += result == -EAGAIN ? 0 : monotonic_ms() - began;
    /* No younger file goes in the place of one that is about to. */
    if (result == 0 || result == -ESTALE || result == -EAGAIN)
        sweep->freed += row->disk_size;
    sweep->must_return |= result == -EAGAIN;
    if (result == -ESTALE || result == -EAGAIN)
        return 0;
    if (result < 0)
        note_failure(sweep, error.message);
    if (result < 0 || clock_is_rehearsal(retention->taker.options.clock))
        pass_over(retention, row, result == 0);
    else
        note_taken(retention, row);
    return 0;
}

static int take_expired(struct sweep *sweep)
{
    for (struct file_row last = {.expires = INT64_MIN};;) {
        AUTO_FILE_ROWS struct file_rows found = {0};
        int result = next_by_expiry(sweep, &last, &found);
        for (size_t i = 0; result == 0 && i < found.count; i++)
            result = take(sweep, &found.items[i]);
        if (result < 0 || found.count == 0)
            return result;
        last = found.items[found.count - 1];
    }
}

/* What the index has dropped already is taken off twice. That errs towards keeping, and the drop
 * brings another sweep. */
static bool holds_too_much(const struct sweep *sweep)
{
    int64_t limit = sweep->consumer_config->retention->max_size;
    return limit > 0 &&
           index_completed_bytes(sweep->retention->taker.options.index) - sweep->freed > limit;
}

static bool is_set_aside(struct sweep *sweep, const char *path)
{
    const struct retention_options *options = &sweep->retention->taker.options;
    if (!sweep->aside)
        options->describe_aside(options->context, sweep->aside = json_array());
    for (size_t i = 0; i < json_array_size(sweep->aside); i++) {
        const json_t *area = json_array_get(sweep->aside, i);
        if (!json_is_true(json_object_get(area, "shared")) &&
            path_below(json_get_text(area, "directory", "/"), path))
            return true;
    }
    AUTO_CLOSE int fd = open_beneath(options->paths.source, path, O_PATH);
    return fd >= 0 && getxattr(fd_path(fd).text, LABEL_CAUSE, NULL, 0) >= 0;
}

/* Late records and errors wait for a replay, and their files are the only copy. */
static bool goes_by_age_only(struct sweep *sweep, const struct file_row *row)
{
    int64_t receipts = 0;
    return query_value(sweep->database, "SELECT count(*) AS value FROM receipts WHERE id = ?",
                       PARAMETERS(INTEGER(row->id)), &receipts) < 0 ||
           (receipts == 0 && is_set_aside(sweep, row->path));
}

static int take_oldest(struct sweep *sweep)
{
    for (struct file_row last = {.aged_from = INT64_MIN}; holds_too_much(sweep);) {
        AUTO_FILE_ROWS struct file_rows found = {0};
        int result = next_by_age(sweep, &last, &found);
        for (size_t i = 0; result == 0 && i < found.count && holds_too_much(sweep); i++)
            if (found.items[i].expires > sweep->now && !goes_by_age_only(sweep, &found.items[i]))
                result = take(sweep, &found.items[i]);
        if (result < 0 || found.count == 0)
            return result;
        last = found.items[found.count - 1];
    }
    return 0;
}

static void set_alarm(struct sweep *sweep, int result)
{
    struct retention *retention = sweep->retention;
    int64_t next = NEVER;
    struct error error;
    if (result == 0)
        result =
            query_value(sweep->database,
                        "SELECT expires AS value FROM files INDEXED BY cleared_by_expiry "
                        "WHERE state = 1 AND owed = 0 AND expires > ? ORDER BY expires LIMIT 1",
                        PARAMETERS(INTEGER(sweep->now)), &next);
    if (result < 0 && result != -ECANCELED) {
        (void)FAIL_CODE(&error, result, "cannot read consumers.db");
        note_failure(sweep, error.message);
    }
    if (MIN(next, retention->retry_at) != NEVER)
        clock_ring_by(retention->taker.options.clock, &retention->alarm,
                      MIN(next, retention->retry_at));
}

static void begin_sweep(struct retention *retention, struct sweep *sweep)
{
    const struct retention_options *options = &retention->taker.options;
    GUARD(&retention->taker.lock);
    *sweep = (struct sweep){.retention = retention,
                            .consumer_config = index_consumer_config(options->index),
                            .database = index_database(options->index),
                            .epoch = retention->taker.epoch,
                            .now = clock_now(options->clock)};
}

void retention_sweep(struct retention *retention)
{
    struct sweep sweep;
    GUARD(&retention->sweeping);
    int64_t began = monotonic_ms();
    begin_sweep(retention, &sweep);
    bool retries = sweep.epoch != retention->epoch || sweep.now >= retention->retry_at;
    if (retries)
        forget_passed(retention, sweep.epoch != retention->epoch);
    retention->epoch = sweep.epoch;
    if (sweep.database && sweep.consumer_config->retention) {
        int result = take_expired(&sweep);
        set_alarm(&sweep, result < 0 ? result : take_oldest(&sweep));
    }
    json_decref(sweep.aside);
    if (retention->retry_at == NEVER)
        retention->failed_rounds = 0;
    consumer_config_release(sweep.consumer_config);
    /* However many files cannot be taken, looking at them again has a small share of the time. */
    retention->rest =
        MAX(SHORTEST_REST_MS, (monotonic_ms() - began - sweep.useful_ms) * REST_PER_WASTE);
    if (sweep.must_return)
        sweep_soon(retention);
}

static enum job_result run_queued(struct job *job)
{
    struct retention *retention = CONTAINER_OF(job, struct retention, job);
    retention->is_queued = false;
    retention_sweep(retention);
    return JOB_DONE;
}

static void ring(struct alarm *alarm)
{
    sweep_soon(CONTAINER_OF(alarm, struct retention, alarm));
}

struct retention *retention_new(const struct retention_options *options)
{
    struct retention *retention = NEW(struct retention);
    *retention = (struct retention){
        .taker = {.options = *options, .targets = output_dirs_new_unmarked(options->paths)},
        .jobs = jobs_new((struct jobs_options){.name = "retention", .threads = 1}),
        .job.run = run_queued,
        .alarm.ring = ring,
        .rest = SHORTEST_REST_MS,
        .retry_at = NEVER};
    mutex_init(&retention->taker.lock, LOCK_RETENTION_TAKE);
    mutex_init(&retention->sweeping, LOCK_RETENTION_SWEEP);
    mutex_init(&retention->counting, LOCK_RETENTION_TOTALS);
    retention->totals = options->totals;
    taker_recover(&retention->taker);
    bus_subscribe(options->bus, EVENT_RENAMED, note_rename, retention);
    index_subscribe(options->index, sweep_soon, retention);
    retention_pause(retention);
    retention_resume(retention);
    return retention;
}

void retention_stop(struct retention *retention)
{
    if (!retention)
        return;
    retention->taker.stopping = true;
    archives_stop_confirming(retention->taker.options.archives);
    jobs_stop(retention->jobs);
}

void retention_free(struct retention *retention)
{
    if (!retention)
        return;
    retention_stop(retention);
    jobs_free(retention->jobs);
    forget_passed(retention, true);
    hash_free(&retention->passed);
    for (size_t i = 0; i < COUNT_OF(retention->renames); i++)
        hash_free_items(&retention->renames[i]);
    output_dirs_free(retention->taker.targets);
    free(retention->last_error);
    free(retention);
}

void retention_pause(struct retention *retention)
{
    mutex_lock(&retention->taker.lock);
}

void retention_resume(struct retention *retention)
{
    struct consumer_config *consumer_config = index_consumer_config(retention->taker.options.index);
    retention->is_on = consumer_config->retention != NULL;
    consumer_config_release(consumer_config);
    if (retention->is_on)
        intent_reserve(retention->taker.options.state_path);
    retention->taker.epoch++;
    mutex_unlock(&retention->taker.lock);
}

json_t *retention_describe(struct retention *retention)
{
    GUARD(&retention->counting);
    return json_pack("{sb sI sI sI so}", "enabled", (bool)retention->is_on, "files",
                     (json_int_t)retention->totals->files, "bytes",
                     (json_int_t)retention->totals->bytes, "failures",
                     (json_int_t)retention->totals->failures, "last_error",
                     json_text(retention->last_error));
}
