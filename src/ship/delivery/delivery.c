#include "ship/delivery/delivery.h"

#include <unistd.h>

#include "base/hash.h"
#include "base/list.h"
#include "base/os/files.h"
#include "base/os/jobs.h"
#include "base/os/log.h"
#include "base/os/thread.h"
#include "base/text.h"
#include "base/time/clock.h"
#include "base/time/timestamp.h"
#include "ship/delivery/aside_rows.h"
#include "ship/delivery/destination.h"
#include "ship/delivery/remote_pool.h"
#include "ship/delivery/upload.h"

/* The rows of delivered files are deleted together, since that takes a sync. */
enum { CLEANUP_DELAY_MS = 100 };

struct destination {
    struct named name;
    struct delivery *delivery;
    struct remote_pool *pool;
    struct jobs *jobs;
    struct hash directories;
    size_t queued;
    char *error; /* of the last try, if that failed */
};

/* Exists while it has files in the queue. */
struct directory {
    struct named path;
    struct list items;
};

/* Files of one name follow each other. A marker, or its removal, is given to the runner only when
 * the earlier files of its directory have arrived. */
struct item {
    struct job job;
    struct list_link in_queue, in_directory;
    struct output_row row; /* its job's while that runs */
    struct destination *destination;
    struct directory *directory;
    uint64_t ticket, saved; /* the second is a mark of the database */
    int64_t size, queued_at;
    bool resumed, tried, refused;
};

struct row_ids {
    int64_t *items;
    size_t count, capacity;
};

struct delivery {
    struct delivery_options options;
    struct log_limit failures;
    struct jobs *cleaner, *reviewer;
    struct job cleanup, review;
    struct mutex lock; /* for what follows, and the destinations */
    pthread_cond_t progressed;
    struct hash destinations;
    struct list queue;
    struct row_ids spent;
    size_t transfers;
    int64_t patience;
    bool allows_readable;
    bool stopping, is_cleanup_due, is_review_due;
    uint64_t tickets;
    int64_t queued_bytes, last_error_at;
    char *last_error;
};

static int note_begun(const struct upload *upload, const char *name, struct error *error)
{
    struct item *item = upload->context;
    struct output_row *row = &item->row;
    struct database *database = item->destination->delivery->options.database;
    /* With only a unique name, the row itself says as much. */
    if (text_equals(row->name, row->other_name) ||
        (row->claimed_name && text_equals(row->claimed_name, name)))
        return 0;
    replace_string(&row->claimed_name, name);
    int result = output_row_save(database, row);
    if (result == 0)
        result = database_sync(database);
    if (result < 0)
        replace_string(&row->claimed_name, NULL);
    return result < 0 ? FAIL_CODE(error, result, "cannot write the state") : 0;
}

static int run_upload(struct remote_store *store, void *upload, struct error *error)
{
    return upload_run(store, upload, error);
}

static int send_item(struct delivery *delivery, struct item *item, int fd, char **path,
                     bool *is_down, struct error *error)
{
    const struct output_row *row = &item->row;
    AUTO_FREE char *begun =
        row->claimed_name ? path_join(row->final_directory, row->claimed_name) : NULL;
    struct upload upload = {.kind = row->stage == PHASE_QUEUED   ? UPLOAD_FILE
                                    : row->stage == PHASE_MARKER ? UPLOAD_MARKER
                                                                 : UPLOAD_NO_MARKER,
                            .source = {.fd = fd, .is_spooled = true},
                            .directory = row->final_directory,
                            .name = row->name,
                            .state_path = delivery->options.state_path,
                            .unique_name = row->other_name,
                            .begun = begun,
                            .is_first_try = !item->resumed && !item->tried,
                            .note_begun = note_begun,
                            .context = item};
    item->tried = true;
    if (fstat(fd, &upload.source.status) < 0)
        return FAIL_CODE(error, last_error(), "cannot look at the file in the spool");
    /* After a power cut, the row must still say that an upload may have begun. */
    int result = database_sync_to(delivery->options.database, item->saved);
    if (result < 0)
        return FAIL_CODE(error, result, "cannot sync the state");
    result = remote_pool_run(item->destination->pool, run_upload, &upload, is_down, error);
    *path = upload.place;
    return result;
}

static int deliver(struct delivery *delivery, struct item *item, bool *is_down, struct error *error)
{
    const struct delivery_options *options = &delivery->options;
    const struct output_row *row = &item->row;
    AUTO_FREE char *path = NULL;
    AUTO_CLOSE int spool = spool_open(options->spool);
    AUTO_CLOSE int fd =
        spool < 0 ? spool : checked_fd(openat(spool, row->temporary, O_RDONLY | O_CLOEXEC));
    if (fd < 0 && fd != -ENOENT)
        return FAIL_CODE(error, fd, "cannot open %s in the spool", row->temporary);
    /* The local copy goes only after delivery, so without one there is just the row left. */
    if (fd < 0 && !item->resumed)
        log_error("%s was removed from the spool, so %s cannot be delivered", row->temporary,
                  row->name);
    if (fd >= 0) {
        int result = send_item(delivery, item, fd, &path, is_down, error);
        if (result < 0)
            return result;
        if (row->label.size > 0 && (result = aside_row_save(options->database, row, path)) < 0)
            log_limited(&delivery->failures, "settlefs errors will not list %s: %s", path,
                        error_text(result));
        if (unlinkat(spool, row->temporary, 0) < 0)
            return FAIL_CODE(error, last_error(), "cannot remove %s from the spool",
                             row->temporary);
    }
    AUTO_FREE char *shown = path ? destination_join(row->destination, path) : NULL;
    if (shown && row->stage != PHASE_UNMARK)
        bus_publish(
            options->bus,
            &(struct event){.kind = EVENT_PUBLISHED, .path = shown, .size = item->size, .fd = -1});

    return 0;
}

static void free_item(struct item *item)
{
    output_row_free(&item->row);
    free(item);
}

static void set_refused(struct delivery *delivery, struct item *item, bool refused)
{
    if (item->refused != refused)
        spool_note_refusal(delivery->options.spool, item->job.owner,
                           refused ? item->size : -item->size);
    item->refused = refused;
}

static void note_failure(struct delivery *delivery, struct item *item, bool is_down,
                         const char *message)
{
    GUARD(&delivery->lock);
    if (delivery->stopping)
        return;
    if (is_down)
        spool_note_outage(delivery->options.spool);
    else
        set_refused(delivery, item, true);
    delivery->options.totals->failed++;
    delivery->last_error_at = real_ms();
    replace_string(&delivery->last_error, message);
    replace_string(&item->destination->error, message);
    log_limited(&delivery->failures, "cannot deliver %s to %s, and will try again: %s",
                item->row.name, item->row.destination, message);
}

static void leave_directory(struct item *item)
{
    struct directory *directory = item->directory;
    const bool was_first = !item->in_directory.previous;
    list_remove(&directory->items, &item->in_directory);
    struct item *first = LIST_FIRST(&directory->items, struct item, in_directory);
    if (!first) {
        hash_remove_name(&item->destination->directories, &directory->path);
        free(directory);
    } else if (was_first && first->row.stage != PHASE_QUEUED) {
        jobs_add(first->destination->jobs, &first->job, 0);
    }
}

/* Frees the item. True if it was the last. */
static bool note_success(struct delivery *delivery, struct item *item)
{
    GUARD(&delivery->lock);
    log_debug("delivery: %s has reached %s", item->row.name, item->row.destination);
    set_refused(delivery, item, false);
    spool_note_delivery(delivery->options.spool, item->job.owner, item->size);
    replace_string(&item->destination->error, NULL);
    leave_directory(item);
    delivery->options.totals->delivered++;
    delivery->queued_bytes -= item->size;
    item->destination->queued--;
    ARRAY_PUSH(&delivery->spent, item->row.id);
    list_remove(&delivery->queue, &item->in_queue);
    free_item(item);
    if (delivery->queue.count > 0 && !delivery->is_cleanup_due) {
        delivery->is_cleanup_due = true;
        jobs_add(delivery->cleaner, &delivery->cleanup, CLEANUP_DELAY_MS);
    }
    condition_broadcast(&delivery->progressed);
    return delivery->queue.count == 0;
}

/* Only once their files are gone for good: one that outlived its row would be taken for a stray.
 * What fails here is left to the next mount. */
static void delete_spent_rows(struct delivery *delivery)
{
    const struct delivery_options *options = &delivery->options;
    mutex_lock(&delivery->lock);
    const struct row_ids spent = delivery->spent;
    delivery->spent = (struct row_ids){0};
    mutex_unlock(&delivery->lock);
    AUTO_CLOSE int spool = spent.count > 0 ? spool_open(options->spool) : -1;
    if (spool >= 0 && spool_sync_names(options->spool, spool, monotonic_ns()) == 0) {
        int result = database_begin(options->database);
        for (size_t i = 0; result == 0 && i < spent.count; i++)
            result = output_row_delete(options->database, spent.items[i]);
        (void)database_end(options->database, result);
    }
    free(spent.items);
}

static enum job_result run_cleanup(struct job *job)
{
    struct delivery *delivery = CONTAINER_OF(job, struct delivery, cleanup);
    mutex_lock(&delivery->lock);
    delivery->is_cleanup_due = false;
    mutex_unlock(&delivery->lock);
    delete_spent_rows(delivery);
    return JOB_DONE;
}

static enum job_result run_item(struct job *job)
{
    struct item *item = CONTAINER_OF(job, struct item, job);
    struct delivery *delivery = item->destination->delivery;
    struct error error;
    bool is_down = false;
    if (deliver(delivery, item, &is_down, &error) < 0) {
        note_failure(delivery, item, is_down, error.message);
        return is_down ? JOB_TARGET_DOWN : JOB_FAILED;
    }
    if (note_success(delivery, item))
        delete_spent_rows(delivery);
    return JOB_DONE;
}

static struct destination *destination_named(struct delivery *delivery, const char *name)
{
    struct destination *destination = hash_find_name(&delivery->destinations, name);
    if (destination)
        return destination;
    destination = NEW(struct destination);
    destination->delivery = delivery;
    destination->pool = remote_pool_new(name, delivery->patience);
    remote_pool_allow_readable(destination->pool, delivery->allows_readable);
    destination->jobs = jobs_new((struct jobs_options){
        .name = "deliver", .threads = delivery->transfers, .first_retry = SECOND / 2});
    hash_insert_name(&delivery->destinations, &destination->name, name);
    return destination;
}

static void free_destination(struct destination *destination)
{
    jobs_free(destination->jobs);
    remote_pool_free(destination->pool);
    hash_free_named(&destination->directories);
    free(destination->name.name);
    free(destination->error);
    free(destination);
}

struct review {
    struct database *database;
    const struct aside_row *row;
};

static int forget_if_gone(struct remote_store *store, void *context, struct error *error)
{
    const struct review *review = context;
    struct finding finding = {0};
    int result = store->calls->look(store, review->row->path, NAME_IS_OURS, &finding, error);
    if (result == 0 && finding.found == FOUND_NOTHING)
        (void)aside_row_delete(review->database, review->row->id); /* or else the next time */
    return result;
}

/* NULL once it is stopping. */
static struct remote_pool *pool_of(struct delivery *delivery, const char *destination)
{
    GUARD(&delivery->lock);
    return delivery->stopping ? NULL : destination_named(delivery, destination)->pool;
}

/* Forgets the files that were set aside and have been removed from their stores. */
static enum job_result run_review(struct job *job)
{
    struct delivery *delivery = CONTAINER_OF(job, struct delivery, review);
    struct review review = {delivery->options.database, NULL};
    struct aside_rows rows = {0};
    mutex_lock(&delivery->lock);
    delivery->is_review_due = false;
    mutex_unlock(&delivery->lock);
    (void)aside_rows_load(review.database, &rows); /* describing them reports that */
    const struct remote_pool *down = NULL;
    for (size_t i = 0; i < rows.count; i++) {
        struct remote_pool *pool = pool_of(delivery, rows.items[i].destination);
        bool is_down = false;
        review.row = &rows.items[i];
        if (pool && pool != down &&
            remote_pool_run(pool, forget_if_gone, &review, &is_down, &(struct error){0}) < 0 &&
            is_down)
            down = pool;
    }
    aside_rows_free(&rows);
    return JOB_DONE;
}

int delivery_describe_aside(struct delivery *delivery, int64_t deadline, json_t *array)
{
    mutex_lock(&delivery->lock);
    if (!delivery->is_review_due)
        jobs_add(delivery->reviewer, &delivery->review, 0);
    delivery->is_review_due = true;
    mutex_unlock(&delivery->lock);
    (void)jobs_await_idle(delivery->reviewer,
                          deadline); /* what is not known to be gone is listed */
    return aside_rows_describe(delivery->options.database, array);
}

struct delivery *delivery_new(struct delivery_options options)
{
    struct delivery *delivery = NEW(struct delivery);
    delivery->options = options;
    delivery->cleaner = jobs_new((struct jobs_options){.name = "deliver", .threads = 1});
    delivery->cleanup.run = run_cleanup;
    delivery->reviewer = jobs_new((struct jobs_options){.name = "deliver", .threads = 1});
    delivery->review.run = run_review;
    delivery->transfers = 1;
    delivery->patience = MINUTE;
    delivery->last_error_at = NEVER;
    mutex_init(&delivery->lock, LOCK_DELIVERY);
    condition_init(&delivery->progressed);
    return delivery;
}

void delivery_free(struct delivery *delivery)
{
    if (!delivery)
        return;
    mutex_lock(&delivery->lock);
    delivery->stopping = true;
    HASH_EACH (struct destination, destination, &delivery->destinations) {
        jobs_cancel(destination->jobs);
        remote_pool_stop(destination->pool);
    }
    mutex_unlock(&delivery->lock);
    jobs_free(delivery->reviewer);
    HASH_EACH (struct destination, destination, &delivery->destinations)
        free_destination(destination);
    jobs_free(delivery->cleaner);
    delete_spent_rows(delivery);
    if (delivery->queue.count > 0)
        log_notice("files still to be delivered, at the next mount: %zu", delivery->queue.count);
    LIST_EACH (struct item, item, &delivery->queue, in_queue)
        free_item(item);
    hash_free(&delivery->destinations);
    free(delivery->last_error);
    free(delivery);
}

void delivery_set_limits(struct delivery *delivery, size_t transfers, int64_t patience,
                         bool allows_readable)
{
    GUARD(&delivery->lock);
    delivery->transfers = transfers;
    delivery->patience = patience;
    delivery->allows_readable = allows_readable;
    HASH_EACH (struct destination, destination, &delivery->destinations) {
        jobs_set_threads(destination->jobs, transfers);
        remote_pool_set_patience(destination->pool, patience);
        remote_pool_allow_readable(destination->pool, allows_readable);
    }
}

static void enter_directory(struct item *item)
{
    struct hash *directories = &item->destination->directories;
    item->directory = hash_find_name(directories, item->row.final_directory);
    if (!item->directory) {
        item->directory = NEW(struct directory);
        hash_insert_name(directories, &item->directory->path, item->row.final_directory);
    }
    list_append(&item->directory->items, &item->in_directory);
    if (item->row.stage == PHASE_QUEUED || !item->in_directory.previous)
        jobs_add(item->destination->jobs, &item->job, 0);
}

void delivery_add(struct delivery *delivery, struct output_row *row, const struct stat *status,
                  bool resumed)
{
    struct item *item = NEW(struct item);
    *item =
        (struct item){.job = {.run = run_item, .owner = status->st_uid},
                      .row = *row,
                      .size = status->st_size,
                      .queued_at = resumed ? timespec_ns(status->st_ctim) / NS_PER_MS : real_ms(),
                      .saved = database_mark(delivery->options.database),
                      .resumed = resumed};
    if (!text_equals(row->name, row->other_name))
        item->job.key = hash_mix(hash_text(row->final_directory), hash_text(row->name)) | 1;
    *row = (struct output_row){0};
    GUARD(&delivery->lock);
    item->destination = destination_named(delivery, item->row.destination);
    item->destination->queued++;
    item->ticket = ++delivery->tickets;
    delivery->queued_bytes += item->size;
    list_append(&delivery->queue, &item->in_queue);
    enter_directory(item);
}

bool delivery_has_directory(struct delivery *delivery, const char *destination,
                            const char *directory)
{
    GUARD(&delivery->lock);
    const struct destination *found = hash_find_name(&delivery->destinations, destination);
    return found && hash_find_name(&found->directories, directory);
}

uint64_t delivery_hurry(struct delivery *delivery)
{
    GUARD(&delivery->lock);
    HASH_EACH (struct destination, destination, &delivery->destinations)
        jobs_hurry(destination->jobs);
    return delivery->tickets;
}

bool delivery_await(struct delivery *delivery, uint64_t ticket, int64_t deadline)
{
    GUARD(&delivery->lock);
    for (bool in_time = true;;
         in_time = condition_wait_until(&delivery->progressed, &delivery->lock, deadline)) {
        const struct item *oldest = LIST_FIRST(&delivery->queue, struct item, in_queue);
        if (!oldest || oldest->ticket > ticket)
            return true;
        if (!in_time)
            return false;
    }
}

void delivery_drain(struct delivery *delivery, int64_t deadline)
{
    ARRAY(struct jobs *) runners = {0};
    delivery_hurry(delivery);
    mutex_lock(&delivery->lock);
    HASH_EACH (struct destination, destination, &delivery->destinations)
        ARRAY_PUSH(&runners, destination->jobs);
    mutex_unlock(&delivery->lock);
    for (size_t i = 0; i < runners.count; i++)
        (void)jobs_await_tried(runners.items[i], deadline);
    free(runners.items);
}

json_t *delivery_describe(struct delivery *delivery)
{
    json_t *object = json_object();
    GUARD(&delivery->lock);
    const struct item *oldest = LIST_FIRST(&delivery->queue, struct item, in_queue);
    json_put(object, "queued", json_integer((json_int_t)delivery->queue.count));
    json_put(object, "queued_bytes", json_integer(delivery->queued_bytes));
    json_put(object, "oldest_age_seconds",
             json_integer(oldest ? MAX(0, real_ms() - oldest->queued_at) / SECOND : 0));
    json_put(object, "delivered", json_integer(delivery->options.totals->delivered));
    json_put(object, "failures", json_integer(delivery->options.totals->failed));
    json_put(object, "last_error", json_text(delivery->last_error));
    json_put(object, "last_error_time", json_time(delivery->last_error_at));
    json_t *destinations = json_object();
    HASH_EACH (struct destination, destination, &delivery->destinations) {
        AUTO_FREE char *name = text_valid_utf8(destination->name.name, ESCAPE_BACKSLASH);
        json_put(destinations, name,
                 json_pack("{sI so}", "queued", (json_int_t)destination->queued, "error",
                           json_text(destination->error)));
    }
    json_put(object, "destinations", destinations);
    return object;
}
