#include "sink/output/outputs.h"

#include "os/thread.h"
#include "time/timestamp.h"

enum { STATE_SYNC_DELAY_MS = 100 };

struct output_list {
    struct output **items;
    size_t count, capacity;
};

static void ring(struct alarm *alarm)
{
    struct outputs *outputs = CONTAINER_OF(alarm, struct outputs, alarm);
    GUARD(&outputs->lock);
    for (struct deadline *due;
         (due = heap_pop_due(&outputs->timers, clock_now(outputs->store->clock)));)
        output_close_soon(CONTAINER_OF(due, struct output, timer));
    clock_ring_by(outputs->store->clock, alarm, heap_earliest(&outputs->timers));
}

static void sync_state(struct work *work)
{
    struct outputs *outputs = CONTAINER_OF(work, struct outputs, state_sync);
    outputs->state_sync_due = false;
    int result = database_sync(outputs->store->database);
    if (result < 0)
        log_limited(&outputs->store->failures, "cannot sync the state database: %s",
                    error_text(result));
}

void outputs_sync_state_soon(struct outputs *outputs)
{
    if (!atomic_exchange(&outputs->state_sync_due, true))
        work_queue_add(outputs->closers[0], &outputs->state_sync, STATE_SYNC_DELAY_MS);
}

struct outputs *outputs_new(struct store *store)
{
    struct outputs *outputs = NEW(struct outputs);
    outputs->store = store;
    outputs->alarm.ring = ring;
    outputs->state_sync.run = sync_state;
    mutex_init(&outputs->lock);
    condition_init(&outputs->released);
    condition_init(&outputs->progressed);
    for (size_t i = 0; i < CLOSING_LANES; i++)
        outputs->closers[i] = work_queue_new("close");
    for (size_t i = 0; i < COPYING_LANES; i++)
        outputs->copiers[i] = work_queue_new("compress");
    return outputs;
}

void outputs_free(struct outputs *outputs)
{
    if (!outputs)
        return;
    /* All stop before any is freed, since they hand work to each other. */
    for (size_t i = 0; i < CLOSING_LANES + COPYING_LANES; i++)
        work_queue_stop(i < CLOSING_LANES ? outputs->closers[i]
                                          : outputs->copiers[i - CLOSING_LANES]);
    for (size_t i = 0; i < CLOSING_LANES + COPYING_LANES; i++)
        work_queue_free(i < CLOSING_LANES ? outputs->closers[i]
                                          : outputs->copiers[i - CLOSING_LANES]);
    LIST_EACH (struct output, output, &outputs->open, link)
        output_free(output);
    LIST_EACH (struct output, output, &outputs->closing, link)
        output_free(output);
    HASH_EACH (struct partition, partition, &outputs->partitions) {
        buffer_free(&partition->key);
        free(partition);
    }
    hash_free(&outputs->partitions);
    heap_free(&outputs->timers);
    free(outputs);
}

void outputs_close_file(struct output *output)
{
    const struct output_row *row = &output->file.row;
    free(output->shown_path);
    output->shown_path = path_join(row->directory, row->temporary);
    struct outputs *outputs = output->outputs;
    GUARD(&outputs->lock);
    output_close(output);
}

static bool has_writer(const struct output *output, const void *writer)
{
    for (size_t i = 0; writer && i < output->writers.count; i++)
        if (output->writers.items[i] == writer)
            return true;
    return !writer;
}

/* Keeps the closer off a writer's open outputs until let_go. */
static struct output_list keep_open(struct outputs *outputs, const void *writer)
{
    struct output_list kept = {0};
    GUARD(&outputs->lock);
    LIST_EACH (struct output, output, &outputs->open, link) {
        if (has_writer(output, writer)) {
            output->syncers++;
            ARRAY_PUSH(&kept, output);
        }
    }
    return kept;
}

static void let_go(struct outputs *outputs, struct output_list *kept)
{
    GUARD(&outputs->lock);
    for (size_t i = 0; i < kept->count; i++) {
        struct output *output = kept->items[i];
        output->syncers--;
        if (output->file.suspect && output->turn == 0)
            output_close_soon(output);
    }
    condition_broadcast(&outputs->progressed);
    free(kept->items);
}

static int await_synced(struct outputs *outputs, const void *writer)
{
    GUARD(&outputs->lock);
    for (;; condition_wait(&outputs->progressed, &outputs->lock)) {
        bool waiting = false;
        LIST_EACH (struct output, output, &outputs->closing, link) {
            if (output->synced || !has_writer(output, writer))
                continue;
            if (output->failure)
                return output->failure;
            waiting = true;
        }
        if (!waiting)
            return 0;
    }
}

int outputs_sync_writer(struct outputs *outputs, const void *writer)
{
    struct output_list kept = keep_open(outputs, writer);
    int result = 0;
    for (size_t i = 0; i < kept.count && result == 0; i++)
        result = output_file_sync(outputs->store, &kept.items[i]->file);
    let_go(outputs, &kept);
    if (result == 0)
        result = await_synced(outputs, writer);
    return result < 0 ? result : database_sync(outputs->store->database);
}

/* Claims the partitions of the open outputs that only this writer has written to. */
static struct output_list claim_own(struct outputs *outputs, const void *writer)
{
    struct output_list own = {0};
    GUARD(&outputs->lock);
    LIST_EACH (struct output, output, &outputs->open, link) {
        if (has_writer(output, writer) && output->writers_ever == 1 &&
            !output->partition->claimed) {
            output->partition->claimed = true;
            ARRAY_PUSH(&own, output);
        }
    }
    return own;
}

int outputs_set_owner(struct outputs *outputs, const void *writer, struct owner owner)
{
    struct output_list own = claim_own(outputs, writer);
    int failure = 0;
    for (size_t i = 0; i < own.count; i++) {
        struct output *output = own.items[i];
        int fd = output_file_pin(outputs->store, &output->file);
        int result = fd < 0 ? fd : output_file_apply_owner(fd, owner, true);
        if (fd >= 0)
            output_file_unpin(outputs->store, &output->file);
        failure = fd < 0 ? failure : MIN(failure, result);
        GUARD(&outputs->lock);
        output->file.owner = output->partition->owner = owner;
        output->partition->claimed = false;
        if (result < 0 || output->must_close)
            output_close(output);
        condition_broadcast(&outputs->released);
    }
    free(own.items);
    return failure;
}

static bool detach(struct output *output, const void *writer)
{
    for (size_t i = 0; i < output->writers.count; i++) {
        if (output->writers.items[i] == writer) {
            output->writers.items[i] = output->writers.items[--output->writers.count];
            return true;
        }
    }
    return false;
}

void outputs_detach_writer(struct outputs *outputs, const void *writer, size_t attached, bool close)
{
    GUARD(&outputs->lock);
    LIST_EACH (struct output, output, &outputs->closing, link)
        attached -= attached > 0 && detach(output, writer);
    /* From the last written, where a short-lived writer's are. */
    struct list_link *link = outputs->open.last;
    while (link && attached > 0) {
        struct output *output = LIST_ITEM(link, struct output, link);
        link = link->previous;
        if (!detach(output, writer))
            continue;
        attached--;
        if (close && output->writers.count == 0)
            output_close_soon(output);
    }
}

static void mark_awaited(struct output *output)
{
    output->outputs->awaited += !output->awaited;
    output->awaited = true;
}

int outputs_flush(struct outputs *outputs, struct error *error)
{
    GUARD(&outputs->lock);
    LIST_EACH (struct output, output, &outputs->closing, link)
        mark_awaited(output);
    LIST_EACH (struct output, output, &outputs->open, link) {
        mark_awaited(output);
        output_close_soon(output);
    }
    for (size_t i = 0; i < CLOSING_LANES; i++)
        work_queue_hurry(outputs->closers[i]);
    while (outputs->awaited > 0)
        condition_wait(&outputs->progressed, &outputs->lock);
    LIST_EACH (struct output, output, &outputs->closing, link)
        if (output->failure)
            return FAIL_CODE(error, output->failure, "cannot finish %s", output->shown_path);
    return 0;
}

static bool is_closing(const struct outputs *outputs, uint64_t last_turn, const char *directory,
                       uint64_t hash)
{
    LIST_EACH (struct output, output, &outputs->closing, link) {
        if (output->turn > last_turn)
            break;
        if (!output->failure && (!directory || output->directory == hash))
            return true;
    }
    return false;
}

bool outputs_await(struct outputs *outputs, const char *directory)
{
    if (outputs->unsettled == 0)
        return false;
    uint64_t hash = directory ? hash_bytes(directory, strlen(directory)) : 0;
    bool waited = false;
    GUARD(&outputs->lock);
    for (uint64_t last_turn = outputs->turns; is_closing(outputs, last_turn, directory, hash);
         waited = true)
        condition_wait(&outputs->progressed, &outputs->lock);
    return waited;
}

static void describe_list(const struct list *list, json_t *array)
{
    LIST_EACH (struct output, output, list, link) {
        json_t *object = json_object();
        json_put(object, "path", json_text(output->shown_path));
        json_put(object, "state",
                 json_text(output->turn == 0 ? "open"
                           : output->failure ? "failing"
                                             : "closing"));
        json_put(object, "records", json_integer(output->extent.records));
        json_put(object, "size", json_integer(output->extent.size));
        json_put(object, "closes", json_time(output->turn == 0 ? output->timer.when : NEVER));
        json_put(object, "error", json_text(output->failure ? error_text(output->failure) : NULL));
        json_push(array, object);
    }
}

json_t *outputs_describe(struct outputs *outputs)
{
    json_t *array = json_array();
    GUARD(&outputs->lock);
    describe_list(&outputs->closing, array);
    describe_list(&outputs->open, array);
    return array;
}
