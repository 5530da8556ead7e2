#include "sink/output/outputs.h"

#include "base/os/latch.h"
#include "base/os/log.h"
#include "sink/output/recovery.h"
#include "sink/output/resumption.h"

struct outputs {
    struct store store;
    struct append_parts parts;
    _Atomic int64_t last_id, horizon;
    size_t stranded;
    struct hash resumed;
};

static int sync_output(struct outputs *outputs, struct output *output)
{
    int result = output_sync(output);
    if (result == -EINPROGRESS)
        return closer_await_durable(outputs->parts.closer, output);
    if (output_sync_has_failed(output))
        partitions_close(outputs->parts.partitions, output);
    return result;
}

static void sync_waiting(void *context)
{
    static struct log_limit failures;
    struct outputs *outputs = context;
    AUTO_TRANSACTION struct transaction transaction = {0};
    AUTO_OUTPUT_LIST struct output_list list =
        contributions_take(outputs->parts.contributions, SYNC_CONTRIBUTOR, &transaction);
    shared_store_commit(outputs->store.shared_store, &transaction);
    int failure = 0;
    for (size_t i = 0; i < list.count; i++) {
        int result = sync_output(outputs, list.items[i]);
        failure = MIN(failure, result);
    }
    int result = database_sync(outputs->store.database);
    if (failure < 0 || result < 0)
        log_limited(&failures, "cannot sync for sink.sync.interval: %s",
                    error_text(MIN(failure, result)));
}

int outputs_new(const struct store *store, struct outputs **outputs)
{
    int64_t last_id = 0;
    int result = output_rows_last_id(store->database, &last_id);
    if (result < 0)
        return result;
    struct outputs *made = NEW(struct outputs);
    struct append_parts *parts = &made->parts;
    made->last_id = last_id;
    made->horizon = NEVER;
    made->store = *store;
    made->store.last_id = &made->last_id;
    made->store.horizon = &made->horizon;
    result = markers_new(&made->store, &parts->markers);
    if (result < 0) {
        free(made);
        return result;
    }
    made->store.descriptors = descriptors_new();
    parts->store = &made->store;
    parts->contributions = contributions_new();
    parts->closer = closer_new(&made->store, parts->contributions);
    parts->partitions = partitions_new(&made->store, parts->closer);
    parts->syncing = timed_job_new(store->clock, "sync", sync_waiting, made);
    *outputs = made;
    return 0;
}

void outputs_free(struct outputs *outputs)
{
    timed_job_free(outputs->parts.syncing);
    HASH_EACH (struct hash_pointer, whole, &outputs->resumed)
        output_release(whole->item);
    hash_free_items(&outputs->resumed);
    partitions_free(outputs->parts.partitions);
    closer_free(outputs->parts.closer);
    contributions_free(outputs->parts.contributions);
    markers_free(outputs->parts.markers);
    descriptors_free(outputs->store.descriptors);
    free(outputs);
}

void outputs_set_limit(struct outputs *outputs, int64_t most_open)
{
    partitions_set_limit(outputs->parts.partitions, most_open);
}

void outputs_set_horizon(struct outputs *outputs, int64_t horizon)
{
    outputs->horizon = horizon;
}

int outputs_recover(struct outputs *outputs, const struct stray_roots *roots,
                    bool machine_restarted)
{
    struct latch latch;
    int result = recover_outputs(&outputs->parts, roots, machine_restarted, &outputs->stranded);
    shared_store_add(outputs->store.shared_store, COUNT_STRANDED, (int64_t)outputs->stranded);
    if (closer_await(outputs->parts.closer, NULL, latch_arm(&latch)))
        latch_wait(&latch);
    return result;
}

int outputs_resume(struct outputs *outputs)
{
    outputs->stranded = (size_t)shared_store_count(outputs->store.shared_store, COUNT_STRANDED);
    return resume_outputs(&outputs->parts, &outputs->resumed);
}

struct output *outputs_take_resumed(struct outputs *outputs, uint64_t key)
{
    return hash_take(&outputs->resumed, key);
}

void outputs_end_resumption(struct outputs *outputs)
{
    HASH_EACH (struct hash_pointer, whole, &outputs->resumed)
        closer_add(outputs->parts.closer, whole->item, (struct extent){0});
    hash_free_items(&outputs->resumed);
    if (outputs_has_contributor(outputs, SYNC_CONTRIBUTOR))
        timed_job_run_by(outputs->parts.syncing, clock_now(outputs->store.clock));
    markers_start(outputs->parts.markers);
}

int outputs_open(struct outputs *outputs)
{
    markers_start(outputs->parts.markers);
    int result = census_save(outputs->store.database,
                             outputs->stranded ? CENSUS_UNKNOWN : CENSUS_UNLESS_POWER_CUT);
    return result < 0 ? result : database_sync(outputs->store.database);
}

void outputs_close(struct outputs *outputs)
{
    if (outputs->stranded == 0) /* after a failure, the next mount only has to look */
        (void)census_save(outputs->store.database, CENSUS_COMPLETE);
}

struct appender *outputs_new_appender(struct outputs *outputs)
{
    return appender_new(outputs->parts);
}

struct output *outputs_new_output(struct outputs *outputs, struct owner owner, uid_t spender)
{
    closer_sync_state_soon(outputs->parts.closer);
    return output_new(&outputs->store, outputs->parts.markers, owner, spender);
}

void outputs_close_output(struct outputs *outputs, struct output *output, int64_t size,
                          uint64_t file, struct transaction *transaction)
{
    contributions_note_write(outputs->parts.contributions, output, 0, file, transaction);
    output_note_aim(output, transaction);
    transaction_delete(transaction, shared_key_of(SHARED_PARTITION, output_key(output)));
    shared_store_commit(outputs->store.shared_store, transaction);
    closer_add(outputs->parts.closer, output, (struct extent){.size = size, .records = 1});
}

int outputs_reserve(struct outputs *outputs, struct output *output, int64_t size)
{
    int result = 0;
    while ((result = output_reserve(output, size)) < 0 &&
           partitions_make_room(outputs->parts.partitions, output_spender(output),
                                size - output_reserved(output)))
        continue;
    return result;
}

int outputs_sync_contributor(struct outputs *outputs, uint64_t contributor)
{
    AUTO_OUTPUT_LIST struct output_list list =
        contributions_list(outputs->parts.contributions, contributor);
    for (size_t i = 0; i < list.count; i++) {
        int result = sync_output(outputs, list.items[i]);
        if (result < 0)
            return result;
    }
    return database_sync(outputs->store.database);
}

bool outputs_has_contributor(struct outputs *outputs, uint64_t contributor)
{
    return contributions_condition(outputs->parts.contributions, contributor) != CONTRIBUTOR_EMPTY;
}

static int set_owner(struct outputs *outputs, struct output *output, struct owner owner)
{
    struct claim claim;
    if (!partitions_claim_output(outputs->parts.partitions, output, &claim))
        return 0;
    int result = 0;
    if (contributions_has_one_writer(outputs->parts.contributions, output)) {
        result = output_set_owner(output, owner);
        AUTO_TRANSACTION struct transaction transaction = {0};
        claim.owner = owner;
        claim_put(&claim, true, &transaction);
        shared_store_commit(outputs->store.shared_store, &transaction);
    }
    if (result < 0)
        partitions_close(outputs->parts.partitions, output);
    partitions_release(outputs->parts.partitions, &claim, 1);
    return result == -ESTALE ? 0 : result;
}

int outputs_set_owner(struct outputs *outputs, uint64_t writer, struct owner owner)
{
    AUTO_OUTPUT_LIST struct output_list list =
        contributions_list(outputs->parts.contributions, writer);
    int failure = 0;
    for (size_t i = 0; i < list.count; i++) {
        int result = set_owner(outputs, list.items[i], owner);
        failure = MIN(failure, result);
    }
    return failure;
}

void outputs_end_contributor(struct outputs *outputs, uint64_t contributor, bool close)
{
    AUTO_TRANSACTION struct transaction transaction = {0};
    AUTO_OUTPUT_LIST struct output_list deserted =
        contributions_end(outputs->parts.contributions, contributor, &transaction);
    for (size_t i = 0; close && i < deserted.count; i++)
        partitions_close(outputs->parts.partitions, deserted.items[i]);
    shared_store_commit(outputs->store.shared_store,
                        &transaction); /* last, so that the next server would close them */
}

int outputs_flush(struct outputs *outputs, struct error *error)
{
    partitions_close_all(outputs->parts.partitions);
    return closer_flush(outputs->parts.closer, error);
}

struct markers *outputs_markers(const struct outputs *outputs)
{
    return outputs->parts.markers;
}

struct closer *outputs_closer(const struct outputs *outputs)
{
    return outputs->parts.closer;
}

void outputs_describe(struct outputs *outputs, json_t *object, json_t *files)
{
    struct shared_store *shared_store = outputs->store.shared_store;
    partitions_describe(outputs->parts.partitions, files);
    json_put(object, "published", json_integer(shared_store_count(shared_store, COUNT_PUBLISHED)));
    json_put(object, "closed_early",
             json_integer(shared_store_count(shared_store, COUNT_CLOSED_EARLY)));
    json_put(object, "lost", json_integer(shared_store_count(shared_store, COUNT_LOST)));
    json_put(object, "stranded", json_integer((json_int_t)outputs->stranded));
}
