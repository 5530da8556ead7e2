#include "delivery/delivery.h"

#include <unistd.h>

#include "delivery/carrier.h"
#include "delivery/destination.h"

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

enum { ROWS_AT_A_TIME = 128 };

struct destination {
    struct named name;
    struct delivery *delivery;
    struct carrier *carrier;
    ARRAY(pthread_t) workers;
    pthread_cond_t work;
    unsigned failures; /* in a row; while there are any, one file at a time tries its luck */
    int64_t retry_at;
    size_t queued, running;
    struct turns turns;
    char *error; /* of the last try, if that failed */
};

struct item {
    struct list_link in_queue;
    struct turn turn;
    struct output_row row; /* its worker's while it is sent */
    struct destination *destination;
    uint64_t ticket, saved; /* the second is a mark of the database */
    int64_t size, queued_at;
    unsigned failures;
    bool resumed;
};

/* Those of delivered files. */
struct spent_rows {
    int64_t ids[ROWS_AT_A_TIME];
    size_t count;
};

struct delivery {
    struct delivery_options options;
    struct log_limit failures;
    pthread_mutex_t lock;
    pthread_cond_t progressed;
    struct hash destinations;
    struct list queue;
    struct spent_rows spent;
    size_t transfers;
    _Atomic int64_t patience;
    bool stopping;
    uint64_t tickets;
    int64_t queued_bytes, last_error_at;
    char *last_error;
};

static int64_t ready_at(const struct destination *destination)
{
    size_t most = destination->failures > 0 ? 1 : destination->delivery->transfers;
    return destination->running >= most
               ? NEVER
               : MAX(turns_ready_at(&destination->turns), destination->retry_at);
}

/* NULL when it is time to stop. */
static struct item *take_item(struct destination *destination)
{
    struct delivery *delivery = destination->delivery;
    ASSERT_HELD(&delivery->lock);
    while (!delivery->stopping) {
        int64_t now = monotonic_ms();
        int64_t wake = ready_at(destination);
        if (wake <= now) {
            destination->running++;
            return CONTAINER_OF(turns_take(&destination->turns, now), struct item, turn);
        }
        condition_wait_until(&destination->work, &delivery->lock,
                             MIN(wake, carrier_retire(destination->carrier)));
    }
    return NULL;
}

static int send_item(struct delivery *delivery, struct item *item, int fd, char **path,
                     struct error *error)
{
    struct carrier *carrier = item->destination->carrier;
    struct upload upload = {.database = delivery->options.database,
                            .row = &item->row,
                            .cargo = {.fd = fd, .is_spooled = true},
                            .fresh = !item->resumed && item->failures == 0};
    if (fstat(fd, &upload.cargo.status) < 0)
        return FAIL_CODE(error, last_error(), "cannot look at the file in the spool");
    /* After a power cut, the row must still say that an upload may have begun. */
    int result = database_sync_to(upload.database, item->saved);
    if (result < 0)
        return FAIL_CODE(error, result, "cannot sync the state");
    if ((result = carrier_borrow(carrier, delivery->patience, &upload.contact, error)) < 0)
        return result;
    result = upload_run(&upload, path, error);
    carrier_return(carrier, upload.contact, result < 0);
    return result;
}

static int deliver(struct delivery *delivery, struct item *item, struct error *error)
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
        int result = send_item(delivery, item, fd, &path, error);
        if (result < 0)
            return result;
        if (unlinkat(spool, row->temporary, 0) < 0)
            return FAIL_CODE(error, last_error(), "cannot remove %s from the spool",
                             row->temporary);
    }
    AUTO_FREE char *shown = path ? destination_join(row->destination, path) : NULL;
    if (shown && row->stage != STAGE_UNMARK)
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
    replace_string(&destination->error, failure);
    spool_note_delivery(delivery->options.spool, failure ? -1 : item->size);
    if (failure || destination->failures > 0)
        condition_broadcast(&destination->work);
    else
        condition_signal(&destination->work);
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
    destination->queued--;
    delivery->spent.ids[delivery->spent.count++] = item->row.id;
    list_remove(&delivery->queue, &item->in_queue);
    free_item(item);
}

/* Only once their files are gone for good: one that outlived its row would be taken for a stray.
 * What fails here is left to the next mount. Lets go of the lock meanwhile. */
static void delete_spent_rows(struct delivery *delivery)
{
    const struct delivery_options *options = &delivery->options;
    const struct spent_rows spent = delivery->spent;
    delivery->spent.count = 0;
    mutex_unlock(&delivery->lock);
    AUTO_CLOSE int spool = spool_open(options->spool);
    if (spool >= 0 && spool_sync_names(options->spool, spool, monotonic_ns()) == 0) {
        int result = database_begin(options->database);
        for (size_t i = 0; result == 0 && i < spent.count; i++)
            result = output_row_delete(options->database, spent.ids[i]);
        (void)database_end(options->database, result);
    }
    mutex_lock(&delivery->lock);
}

static void *run_worker(void *argument)
{
    struct destination *destination = argument;
    struct delivery *delivery = destination->delivery;
    GUARD(&delivery->lock);
    for (struct item *item; (item = take_item(destination));) {
        struct error error;
        mutex_unlock(&delivery->lock);
        int result = deliver(delivery, item, &error);
        mutex_lock(&delivery->lock);
        note_result(delivery, item, result < 0 ? error.message : NULL);
        size_t spent = delivery->spent.count;
        if (spent == ROWS_AT_A_TIME ||
            (spent > 0 && (ready_at(destination) > monotonic_ms() || delivery->stopping)))
            delete_spent_rows(delivery);
    }
    return NULL;
}

static void hire(struct destination *destination)
{
    while (destination->workers.count <
           MIN(destination->delivery->transfers, destination->queued)) {
        pthread_t worker;
        thread_start(&worker, "deliver", run_worker, destination);
        ARRAY_PUSH(&destination->workers, worker);
    }
}

static struct destination *destination_named(struct delivery *delivery, const char *name)
{
    struct destination *destination = hash_find_name(&delivery->destinations, name);
    if (destination)
        return destination;
    destination = NEW(struct destination);
    destination->delivery = delivery;
    destination->carrier = carrier_new(name);
    condition_init(&destination->work);
    hash_insert_name(&delivery->destinations, &destination->name, name);
    return destination;
}

static void free_destination(struct destination *destination)
{
    for (size_t i = 0; i < destination->workers.count; i++)
        thread_join(destination->workers.items[i]);
    carrier_free(destination->carrier);
    turns_free(&destination->turns);
    free(destination->workers.items);
    free(destination->name.name);
    free(destination->error);
    free(destination);
}

struct delivery *delivery_new(struct delivery_options options)
{
    struct delivery *delivery = NEW(struct delivery);
    delivery->options = options;
    delivery->transfers = 1;
    delivery->last_error_at = NEVER;
    mutex_init(&delivery->lock);
    delivery->patience = MINUTE;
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
        carrier_stop(destination->carrier);
        condition_broadcast(&destination->work);
    }
    mutex_unlock(&delivery->lock);
    HASH_EACH (struct destination, destination, &delivery->destinations)
        free_destination(destination);
    if (delivery->queue.count > 0)
        log_notice("files still to be delivered, at the next mount: %zu", delivery->queue.count);
    LIST_EACH (struct item, item, &delivery->queue, in_queue)
        free_item(item);
    hash_free(&delivery->destinations);

    free(delivery->last_error);
    free(delivery);
}

void delivery_set_limits(struct delivery *delivery, size_t transfers, int64_t patience)
{
    GUARD(&delivery->lock);
    delivery->transfers = transfers;
    delivery->patience = patience;
    HASH_EACH (struct destination, destination, &delivery->destinations) {
        hire(destination);
        condition_broadcast(&destination->work);
    }
}

void delivery_add(struct delivery *delivery, struct output_row *row, const struct stat *status,
                  bool resumed)
{
    struct item *item = NEW(struct item);
    *item =
        (struct item){.row = *row,
                      .size = status->st_size,
                      .queued_at = resumed ? timespec_ns(status->st_ctim) / NS_PER_MS : real_ms(),
                      .saved = database_mark(delivery->options.database),
                      .resumed = resumed};
    *row = (struct output_row){0};
    GUARD(&delivery->lock);
    item->destination = destination_named(delivery, item->row.destination);
    item->destination->queued++;
    item->ticket = ++delivery->tickets;
    delivery->queued_bytes += item->size;
    list_append(&delivery->queue, &item->in_queue);
    bool is_unique = text_equals(item->row.name, item->row.other_name);
    turns_add(&item->destination->turns, &item->turn, item->row.final_directory,
              is_unique ? NULL : item->row.name, item->row.stage != STAGE_QUEUED);
    hire(item->destination);
    condition_signal(&item->destination->work);
}

bool delivery_has_directory(struct delivery *delivery, const char *destination,
                            const char *directory)
{
    GUARD(&delivery->lock);
    const struct destination *found = hash_find_name(&delivery->destinations, destination);
    return found && turns_has_directory(&found->turns, directory);
}

uint64_t delivery_hurry(struct delivery *delivery)
{
    GUARD(&delivery->lock);
    HASH_EACH (struct destination, destination, &delivery->destinations) {
        destination->retry_at = 0;
        turns_hurry(&destination->turns);
        condition_broadcast(&destination->work);
    }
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
