#include "delivery/delivery.h"

#include <unistd.h>

#include "delivery/destination.h"
#include "delivery/standby.h"
#include "delivery/turns.h"
#include "delivery/upload.h"
#include "os/files.h"
#include "os/log.h"
#include "os/thread.h"
#include "time/clock.h"
#include "time/timestamp.h"
#include "util/hash.h"
#include "util/list.h"
#include "util/text.h"

#define LONGEST_BACKOFF MINUTE

struct destination {
    struct named name;
    char *remote; /* as rclone spells it; NULL until its first transfer */
    _Atomic int rename_support;
    unsigned failures; /* in a row; while there are any, one file at a time tries its luck */
    int64_t retry_at;
    size_t running;
    struct turns turns;
};

struct item {
    struct list_link in_queue;
    struct turn turn;
    struct output_row row; /* its worker's while it is sent */
    struct destination *destination;
    uint64_t ticket;
    int64_t size, queued_at;
    unsigned failures;
    bool resumed;
};

struct delivery {
    struct delivery_options options;
    struct log_limit failures;
    pthread_mutex_t lock;
    pthread_cond_t work, progressed;
    struct hash destinations;
    struct list queue;
    ARRAY(pthread_t) workers;
    size_t transfers, running;
    struct standby standby;
    bool stopping;
    uint64_t tickets;
    int64_t queued_bytes, last_error_at;
    char *last_error;
};

static int64_t ready_at(const struct destination *destination)
{
    if (destination->failures > 0 && destination->running > 0)
        return NEVER;
    return MAX(turns_ready_at(&destination->turns), destination->retry_at);
}

/* From the least busy destination, so that a slow store does not take every worker. Lowers *wake to
 * when something that is put off becomes ready. */
static struct item *take_ready(const struct delivery *delivery, int64_t now, int64_t *wake)
{
    struct destination *best = NULL;
    HASH_EACH (struct destination, destination, &delivery->destinations) {
        int64_t when = ready_at(destination);
        if (when > now)
            *wake = MIN(*wake, when);
        else if (!best || destination->running < best->running)
            best = destination;
    }
    return best ? CONTAINER_OF(turns_take(&best->turns, now), struct item, turn) : NULL;
}

/* NULL when it is time to stop. */
static struct item *take_item(struct delivery *delivery)
{
    ASSERT_HELD(&delivery->lock);
    while (!delivery->stopping) {
        int64_t now = monotonic_ms();
        int64_t wake = delivery->running > 0 ? NEVER : standby_retire(&delivery->standby);
        bool may_start = delivery->running < delivery->transfers && !delivery->standby.starting;
        struct item *item = may_start ? take_ready(delivery, now, &wake) : NULL;
        if (item) {
            item->destination->running++;
            delivery->running++;
            return item;
        }
        condition_wait_until(&delivery->work, &delivery->lock, wake);
    }
    return NULL;
}

/* Lets go of the lock while rclone starts. */
static int need_rclone(struct delivery *delivery, struct error *error)
{
    if (delivery->standby.rclone)
        return 0;
    int result = standby_start(&delivery->standby, &delivery->lock, &delivery->work, error);
    return result == 0 && delivery->stopping ? FAIL(error, -ECANCELED, "unmounting") : result;
}

static int deliver(struct delivery *delivery, struct rclone *rclone, struct item *item,
                   struct error *error)
{
    const struct delivery_options *options = &delivery->options;
    const struct upload upload = {rclone,
                                  item->destination->remote,
                                  options->database,
                                  spool_path(options->spool),
                                  &item->row,
                                  item->size,
                                  !item->resumed && item->failures == 0,
                                  &item->destination->rename_support};
    AUTO_FREE char *local = path_join(spool_path(options->spool), item->row.temporary);
    AUTO_FREE char *path = NULL;
    /* The local copy goes only after delivery, so without one there is just the row left. */
    if (access(local, F_OK) == 0 || errno != ENOENT) {
        /* After a power cut, the row must still say that an upload may have begun. */
        int result = database_sync(options->database);
        result = result < 0 ? FAIL_CODE(error, result, "cannot sync the state")
                            : upload_run(&upload, &path, error);
        if (result < 0)
            return result;
        /* Durably, since a file that outlived its row would be taken for a stray. */
        AUTO_CLOSE int spool =
            checked_fd(open(spool_path(options->spool), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
        if (spool < 0 || unlink(local) < 0 || fsync(spool) < 0)
            return FAIL_CODE(error, last_error(), "cannot remove %s", local);
        const char *destination = item->row.destination;
        AUTO_FREE char *shown = text_ends_with(destination, ":")
                                    ? xasprintf("%s%s", destination, path)
                                    : path_join(destination, path);
        bus_publish(
            options->bus,
            &(struct event){.kind = EVENT_PUBLISHED, .path = shown, .size = item->size, .fd = -1});
    } else if (!item->resumed) {
        log_error("%s was removed from the spool, so %s cannot be delivered", local,
                  item->row.name);
    }
    (void)output_row_delete(options->database, item->row.id); /* else the next mount does */
    return 0;
}

static void free_item(struct item *item)
{
    output_row_free(&item->row);
    free(item);
}

static void note_failure(struct delivery *delivery, struct item *item, const char *message)
{
    struct destination *destination = item->destination;
    int64_t now = monotonic_ms();
    /* A file that fails by itself backs off further than its store, and so holds no other up. */
    if (destination->retry_at <= now)
        destination->retry_at =
            now + backoff_ms(++destination->failures, SECOND / 4, LONGEST_BACKOFF / 2);
    turns_retry(&destination->turns, &item->turn,
                now + backoff_ms(++item->failures, SECOND / 2, LONGEST_BACKOFF));
    if (delivery->stopping)
        return;
    delivery->options.totals->failed++;
    delivery->last_error_at = real_ms();
    replace_string(&delivery->last_error, message);
    log_limited(&delivery->failures, "cannot deliver %s to %s, and will try again: %s",
                item->row.name, item->row.destination, message);
}

static void note_result(struct delivery *delivery, struct item *item, const char *failure)
{
    struct destination *destination = item->destination;
    ASSERT_HELD(&delivery->lock);
    destination->running--;
    delivery->running--;
    delivery->standby.idle_since = monotonic_ms();
    if (failure || destination->failures > 0)
        condition_broadcast(&delivery->work);
    else
        condition_signal(&delivery->work);
    condition_broadcast(&delivery->progressed);
    if (failure) {
        note_failure(delivery, item, failure);
        return;
    }
    log_debug("delivery: %s has reached %s", item->row.name, item->row.destination);
    turns_finish(&destination->turns, &item->turn);
    destination->failures = 0;
    destination->retry_at = 0;
    delivery->options.totals->delivered++;
    delivery->queued_bytes -= item->size;
    spool_adjust(delivery->options.spool, -item->size);
    list_remove(&delivery->queue, &item->in_queue);
    free_item(item);
}

static void *run_worker(void *argument)
{
    struct delivery *delivery = argument;
    GUARD(&delivery->lock);
    for (struct item *item; (item = take_item(delivery));) {
        struct error error;
        struct destination *destination = item->destination;
        int result = destination->remote
                         ? 0
                         : destination_remote(destination->name.name, &destination->remote, &error);
        if (result == 0)
            result = need_rclone(delivery, &error);
        struct rclone *rclone = delivery->standby.rclone;
        mutex_unlock(&delivery->lock);
        if (result == 0)
            result = deliver(delivery, rclone, item, &error);
        mutex_lock(&delivery->lock);
        note_result(delivery, item, result < 0 ? error.message : NULL);
    }
    return NULL;
}

struct delivery *delivery_new(struct delivery_options options)
{
    struct delivery *delivery = NEW(struct delivery);
    delivery->options = options;
    delivery->transfers = 1;
    delivery->last_error_at = NEVER;
    mutex_init(&delivery->lock);
    condition_init(&delivery->work);
    condition_init(&delivery->progressed);
    return delivery;
}

void delivery_free(struct delivery *delivery)
{
    if (!delivery)
        return;
    mutex_lock(&delivery->lock);
    delivery->stopping = true;
    if (delivery->standby.rclone)
        rclone_interrupt(delivery->standby.rclone);
    condition_broadcast(&delivery->work);
    mutex_unlock(&delivery->lock);
    for (size_t i = 0; i < delivery->workers.count; i++)
        thread_join(delivery->workers.items[i]);
    rclone_free(delivery->standby.rclone);
    if (delivery->queue.count > 0)
        log_notice("files still to be delivered, at the next mount: %zu", delivery->queue.count);
    HASH_EACH (struct destination, destination, &delivery->destinations) {
        free(destination->name.name);
        turns_free(&destination->turns);
        free(destination->remote);
        free(destination);
    }
    LIST_EACH (struct item, item, &delivery->queue, in_queue)
        free_item(item);
    hash_free(&delivery->destinations);
    free(delivery->workers.items);
    free(delivery->last_error);
    free(delivery);
}

void delivery_set_transfers(struct delivery *delivery, size_t transfers)
{
    GUARD(&delivery->lock);
    delivery->transfers = transfers;
}

void delivery_add(struct delivery *delivery, struct output_row *row, const struct stat *status,
                  bool resumed)
{
    struct item *item = NEW(struct item);
    *item =
        (struct item){.row = *row,
                      .size = status->st_size,
                      .queued_at = resumed ? timespec_ns(status->st_ctim) / NS_PER_MS : real_ms(),
                      .resumed = resumed};
    *row = (struct output_row){0};
    GUARD(&delivery->lock);
    item->destination = hash_find_name(&delivery->destinations, item->row.destination);
    if (!item->destination) {
        item->destination = NEW(struct destination);
        hash_insert_name(&delivery->destinations, &item->destination->name, item->row.destination);
    }
    item->ticket = ++delivery->tickets;
    delivery->queued_bytes += item->size;
    list_append(&delivery->queue, &item->in_queue);
    bool is_unique = text_equals(item->row.name, item->row.other_name);
    turns_add(&item->destination->turns, &item->turn, item->row.final_directory,
              is_unique ? NULL : item->row.name, item->row.stage == STAGE_MARKER);
    if (delivery->workers.count < MIN(delivery->transfers, delivery->queue.count)) {
        pthread_t worker;
        thread_start(&worker, "deliver", run_worker, delivery);
        ARRAY_PUSH(&delivery->workers, worker);
    }
    condition_signal(&delivery->work);
}

uint64_t delivery_hurry(struct delivery *delivery)
{
    GUARD(&delivery->lock);
    HASH_EACH (struct destination, destination, &delivery->destinations) {
        destination->retry_at = 0;
        turns_hurry(&destination->turns);
    }
    condition_broadcast(&delivery->work);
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
    delivery_hurry(delivery);
    GUARD(&delivery->lock);
    for (int64_t failed = delivery->options.totals->failed;
         delivery->queue.count > 0 && delivery->options.totals->failed == failed;)
        if (!condition_wait_until(&delivery->progressed, &delivery->lock, deadline))
            return;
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
    return object;
}
