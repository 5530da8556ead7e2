#include "sink/output/depot.h"

#include "os/latch.h"
#include "sink/output/recovery.h"
#include "sink/output/resumption.h"

struct depot {
    struct store store;
    struct append_parts parts;
    _Atomic int64_t last_id, horizon;
    size_t stranded;
    struct hash resumed;
};

int depot_new(const struct store *store, struct depot **depot)
{
    int64_t last_id = 0;
    int result = output_rows_last_id(store->database, &last_id);
    if (result < 0)
        return result;
    struct depot *made = NEW(struct depot);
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
    parts->trails = trails_new();
    parts->closer = closer_new(&made->store, parts->trails);
    parts->partitions = partitions_new(&made->store, parts->closer);
    *depot = made;
    return 0;
}

void depot_free(struct depot *depot)
{
    HASH_EACH (struct hash_pointer, parcel, &depot->resumed)
        output_release(parcel->item);
    hash_free_items(&depot->resumed);
    partitions_free(depot->parts.partitions);
    closer_free(depot->parts.closer);
    trails_free(depot->parts.trails);
    markers_free(depot->parts.markers);
    descriptors_free(depot->store.descriptors);
    free(depot);
}

void depot_set_limit(struct depot *depot, int64_t most_open)
{
    partitions_set_limit(depot->parts.partitions, most_open);
}

void depot_set_horizon(struct depot *depot, int64_t horizon)
{
    depot->horizon = horizon;
}

int depot_recover(struct depot *depot, const struct stray_roots *roots, bool machine_restarted)
{
    struct latch latch;
    int result = recover_outputs(&depot->parts, roots, machine_restarted, &depot->stranded);
    ledger_add(depot->store.ledger, COUNT_STRANDED, (int64_t)depot->stranded);
    if (closer_await(depot->parts.closer, NULL, latch_arm(&latch)))
        latch_wait(&latch);
    return result;
}

int depot_resume(struct depot *depot)
{
    depot->stranded = (size_t)ledger_count(depot->store.ledger, COUNT_STRANDED);
    return resume_outputs(&depot->parts, &depot->resumed);
}

struct output *depot_take_resumed(struct depot *depot, uint64_t key)
{
    return hash_take(&depot->resumed, key);
}

void depot_end_resumption(struct depot *depot)
{
    HASH_EACH (struct hash_pointer, parcel, &depot->resumed)
        closer_add(depot->parts.closer, parcel->item, (struct extent){0});
    hash_free_items(&depot->resumed);
    markers_start(depot->parts.markers);
}

int depot_open(struct depot *depot)
{
    markers_start(depot->parts.markers);
    int result = census_save(depot->store.database,
                             depot->stranded ? CENSUS_UNKNOWN : CENSUS_UNLESS_POWER_CUT);
    return result < 0 ? result : database_sync(depot->store.database);
}

void depot_close(struct depot *depot)
{
    if (depot->stranded == 0) /* after a failure, the next mount only has to look */
        (void)census_save(depot->store.database, CENSUS_COMPLETE);
}

struct appender *depot_new_appender(struct depot *depot)
{
    return appender_new(depot->parts);
}

struct output *depot_new_output(struct depot *depot, struct owner owner, uid_t spender)
{
    closer_sync_state_soon(depot->parts.closer);
    return output_new(&depot->store, depot->parts.markers, owner, spender);
}

void depot_close_output(struct depot *depot, struct output *output, int64_t size, uint64_t file,
                        struct change *change)
{
    trails_note_write(depot->parts.trails, output, 0, file, change);
    output_note_aim(output, change);
    change_delete(change, note_of(NOTE_PARTITION, output_key(output)));
    ledger_commit(depot->store.ledger, change);
    closer_add(depot->parts.closer, output, (struct extent){.size = size, .records = 1});
}

int depot_reserve(struct depot *depot, struct output *output, int64_t size)
{
    int result = 0;
    while ((result = output_reserve(output, size)) < 0 &&
           partitions_make_room(depot->parts.partitions, size - output_reserved(output)))
        continue;
    return result;
}

int depot_sync_trail(struct depot *depot, uint64_t trail)
{
    AUTO_OUTPUT_LIST struct output_list outputs = trails_list(depot->parts.trails, trail);
    for (size_t i = 0; i < outputs.count; i++) {
        struct output *output = outputs.items[i];
        int result = output_sync(output);
        if (result == -EINPROGRESS)
            result = closer_await_durable(depot->parts.closer, output);
        else if (output_is_suspect(output))
            partitions_close(depot->parts.partitions, output);
        if (result < 0)
            return result;
    }
    return database_sync(depot->store.database);
}

bool depot_has_trail(struct depot *depot, uint64_t trail)
{
    return trails_condition(depot->parts.trails, trail) != TRAIL_EMPTY;
}

static int set_owner(struct depot *depot, struct output *output, struct owner owner)
{
    struct claim claim;
    if (!partitions_claim_output(depot->parts.partitions, output, &claim))
        return 0;
    int result = 0;
    if (trails_has_one_writer(depot->parts.trails, output)) {
        result = output_set_owner(output, owner);
        AUTO_CHANGE struct change change = {0};
        claim.owner = owner;
        claim_note(&claim, true, &change);
        ledger_commit(depot->store.ledger, &change);
    }
    if (result < 0)
        partitions_close(depot->parts.partitions, output);
    partitions_release(depot->parts.partitions, &claim, 1);
    return result == -ESTALE ? 0 : result;
}

int depot_set_owner(struct depot *depot, uint64_t writer, struct owner owner)
{
    AUTO_OUTPUT_LIST struct output_list outputs = trails_list(depot->parts.trails, writer);
    int failure = 0;
    for (size_t i = 0; i < outputs.count; i++) {
        int result = set_owner(depot, outputs.items[i], owner);
        failure = MIN(failure, result);
    }
    return failure;
}

void depot_end_trail(struct depot *depot, uint64_t trail, bool close)
{
    AUTO_CHANGE struct change change = {0};
    AUTO_OUTPUT_LIST struct output_list deserted = trails_end(depot->parts.trails, trail, &change);
    for (size_t i = 0; close && i < deserted.count; i++)
        partitions_close(depot->parts.partitions, deserted.items[i]);
    ledger_commit(depot->store.ledger,
                  &change); /* last, so that the next server would close them */
}

int depot_flush(struct depot *depot, struct error *error)
{
    partitions_close_all(depot->parts.partitions);
    return closer_flush(depot->parts.closer, error);
}

struct markers *depot_markers(const struct depot *depot)
{
    return depot->parts.markers;
}

struct closer *depot_closer(const struct depot *depot)
{
    return depot->parts.closer;
}

void depot_describe(struct depot *depot, json_t *object, json_t *files)
{
    struct ledger *ledger = depot->store.ledger;
    partitions_describe(depot->parts.partitions, files);
    json_put(object, "published", json_integer(ledger_count(ledger, COUNT_PUBLISHED)));
    json_put(object, "closed_early", json_integer(ledger_count(ledger, COUNT_CLOSED_EARLY)));
    json_put(object, "lost", json_integer(ledger_count(ledger, COUNT_LOST)));
    json_put(object, "stranded", json_integer((json_int_t)depot->stranded));
}
