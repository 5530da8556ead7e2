/* Takes outputs from open to final, on threads of its own. */
#include "sink/output/output.h"

#include "os/thread.h"
#include "sink/output/publish.h"

struct output *output_new(struct outputs *outputs)
{
    struct output *output = NEW(struct output);
    output->outputs = outputs;
    output->file.fd = -1;
    return output;
}

void output_free(struct output *output)
{
    output_file_destroy(output->outputs->store, &output->file);
    free(output->writers.items);
    free(output->shown_path);
    free(output);
}

void partition_drop_if_unused(struct outputs *outputs, struct partition *partition)
{
    if (partition->current || partition->closing > 0 || partition->claimed)
        return;
    hash_remove(&outputs->partitions, &partition->link);
    buffer_free(&partition->key);
    free(partition);
}

static void run_publish(struct work *work);
static void run_copy(struct work *work);

/* One directory's files share a lane, so that they appear in the order written. */
static void enqueue(struct output *output, bool copy, int64_t delay)
{
    struct outputs *outputs = output->outputs;
    const char *directory = output->file.row.final_directory;
    uint64_t lane = hash_bytes(directory, strlen(directory));
    output->work.run = copy ? run_copy : run_publish;
    work_queue_add(copy ? outputs->copiers[lane % COPYING_LANES]
                        : outputs->closers[lane % CLOSING_LANES],
                   &output->work, delay);
}

/* With the lock held. */
static void settle(struct output *output)
{
    struct outputs *outputs = output->outputs;
    outputs->unsettled -= output->failure == 0;
    outputs->awaited -= output->awaited;
    output->awaited = false;
    condition_broadcast(&outputs->progressed);
}

static void begin_try(struct output *output)
{
    struct outputs *outputs = output->outputs;
    GUARD(&outputs->lock);
    while (output->syncers > 0)
        condition_wait(&outputs->progressed, &outputs->lock);
}

static void end_try(struct output *output, int result)
{
    struct outputs *outputs = output->outputs;
    struct store *store = outputs->store;
    if (result < 0)
        log_limited(&store->failures, "cannot finish %s, and will try again: %s",
                    output->shown_path, error_text(result));
    if (result == PUBLISH_DONE)
        markers_release(store->markers, &output->file.marker);
    GUARD(&outputs->lock);
    if (result == PUBLISH_NEEDS_COPY) {
        output->synced = output->file.name_synced && !output->file.suspect;
        condition_broadcast(&outputs->progressed);
        enqueue(output, true, 0);
        return;
    }
    settle(output);
    if (result < 0) {
        output->failure = result;
        enqueue(output, false, backoff_ms(++output->failures, SECOND / 4, MINUTE));
        return;
    }
    list_remove(&outputs->closing, &output->link);
    if (output->partition) {
        output->partition->closing--;
        partition_drop_if_unused(outputs, output->partition);
    }
    output_free(output);
}

static void run_publish(struct work *work)
{
    struct output *output = CONTAINER_OF(work, struct output, work);
    begin_try(output);
    end_try(output, publish(output->outputs->store, &output->file,
                            output->overlong ? output->extent.size : -1));
}

static void run_copy(struct work *work)
{
    struct output *output = CONTAINER_OF(work, struct output, work);
    struct store *store = output->outputs->store;
    int result = publish_copy(store, &output->file);
    end_try(output, result < 0 ? result : publish(store, &output->file, -1));
}

void output_close(struct output *output)
{
    struct outputs *outputs = output->outputs;
    struct partition *partition = output->partition;
    const struct output_row *row = &output->file.row;
    if (partition && partition->current == output) {
        partition->current = NULL;
        list_remove(&outputs->open, &output->link);
        heap_set(&outputs->timers, &output->timer, NEVER);
    }
    if (partition)
        partition->closing++;
    output->turn = ++outputs->turns;
    output->directory =
        row->destination ? 0 : hash_bytes(row->final_directory, strlen(row->final_directory));
    list_append(&outputs->closing, &output->link);
    outputs->unsettled++;
    enqueue(output, false, 0);
}

void output_close_soon(struct output *output)
{
    if (output->partition->claimed)
        output->must_close = true;
    else
        output_close(output);
}
