#include "sink/output/partitions.h"

#include "base/hash.h"
#include "base/os/thread.h"

/* Exists while it has an output, or is claimed. */
struct partition {
    struct hash_link link;
    struct buffer key;
    struct owner owner;
    enum { FREE, CLAIMED, CLAIMED_AND_DUE } use;
    /* The rest is of its output, as of the last release. */
    struct output *output;
    struct hash_link by_output;
    struct list_link by_use;
    char *path;
    struct extent extent;
    bool is_spooled;
    int64_t deadline;
    struct deadline timer;
};

struct partitions {
    const struct store *store;
    struct closer *closer;
    struct alarm alarm;
    struct mutex lock;
    pthread_cond_t released;
    struct hash table, by_output;
    struct list open; /* by last write */
    struct heap timers;
    size_t due;
    int64_t most_open;
    int64_t spooled_bytes, spooled_count; /* of the open outputs for remote stores */
};

static void count_spooled(struct partitions *partitions, const struct partition *partition,
                          int sign)
{
    if (!partition->is_spooled)
        return;
    partitions->spooled_bytes += sign * partition->extent.size;
    partitions->spooled_count += sign;
}

/* Returns its reference. */
static struct output *take_output(struct partitions *partitions, struct partition *partition)
{
    struct output *output = partition->output;
    if (!output)
        return NULL;
    hash_remove(&partitions->by_output, &partition->by_output);
    list_remove(&partitions->open, &partition->by_use);
    heap_set(&partitions->timers, &partition->timer, NEVER);
    replace_string(&partition->path, NULL);
    count_spooled(partitions, partition, -1);
    partition->is_spooled = false;
    partition->output = NULL;
    return output;
}

static void drop(struct partitions *partitions, struct partition *partition)
{
    ASSERT(!partition->output);
    hash_remove(&partitions->table, &partition->link);
    buffer_free(&partition->key);
    free(partition);
}

static void close_partition(struct partitions *partitions, struct partition *partition)
{
    ASSERT_HELD(&partitions->lock);
    if (partition->use != FREE) {
        partitions->due += partition->use == CLAIMED;
        partition->use = CLAIMED_AND_DUE;
        return;
    }
    if (partition->output)
        closer_add(partitions->closer, take_output(partitions, partition), partition->extent);
    drop(partitions, partition);
}

static void close_due(struct partitions *partitions)
{
    for (struct deadline *due;
         (due = heap_pop_due(&partitions->timers, store_time(partitions->store)));)
        close_partition(partitions, CONTAINER_OF(due, struct partition, timer));
}

static void ring(struct alarm *alarm)
{
    struct partitions *partitions = CONTAINER_OF(alarm, struct partitions, alarm);
    GUARD(&partitions->lock);
    close_due(partitions);
    clock_ring_by(partitions->store->clock, alarm,
                  store_next_look(partitions->store, heap_earliest(&partitions->timers)));
}

struct partitions *partitions_new(const struct store *store, struct closer *closer)
{
    struct partitions *partitions = NEW(struct partitions);
    *partitions = (struct partitions){
        .store = store, .closer = closer, .alarm.ring = ring, .most_open = INT64_MAX};
    mutex_init(&partitions->lock, LOCK_PARTITIONS);
    condition_init(&partitions->released);
    return partitions;
}

void partitions_free(struct partitions *partitions)
{
    HASH_EACH (struct partition, partition, &partitions->table) {
        output_release(take_output(partitions, partition));
        drop(partitions, partition);
    }
    hash_free(&partitions->table);
    hash_free(&partitions->by_output);
    heap_free(&partitions->timers);
    free(partitions);
}

void partitions_set_limit(struct partitions *partitions, int64_t most_open)
{
    GUARD(&partitions->lock);
    partitions->most_open = most_open;
}

static struct partition *find(const struct partitions *partitions, const struct claim *claim)
{
    struct partition *partition = hash_first(&partitions->table, claim->hash);
    while (partition && !(slice_equals(buffer_slice(&partition->key), claim->key) &&
                          owner_equals(partition->owner, claim->owner)))
        partition = hash_next(&partition->link);
    return partition;
}

static bool find_all_free(const struct partitions *partitions, struct claim *claims, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        claims[i].partition = find(partitions, &claims[i]);
        if (claims[i].partition && claims[i].partition->use != FREE)
            return false;
    }
    return true;
}

static struct partition *add_partition(struct partitions *partitions, const struct claim *claim)
{
    struct partition *partition = NEW(struct partition);
    partition->owner = claim->owner;
    buffer_add(&partition->key, claim->key.data, claim->key.size);
    hash_insert(&partitions->table, &partition->link, claim->hash);
    return partition;
}

static void grant(struct partition *partition, struct claim *claim)
{
    ASSERT(partition->use == FREE);
    partition->use = CLAIMED;
    claim->partition = partition;
    claim->owner = partition->owner;
    claim->output = partition->output;
    claim->extent = partition->extent;
    claim->deadline = partition->deadline;
    claim->closes = partition->timer.when;
}

void partitions_claim(struct partitions *partitions, struct claim *claims, size_t count,
                      int64_t now)
{
    GUARD(&partitions->lock);
    while (!find_all_free(partitions, claims, count))
        condition_wait(&partitions->released, &partitions->lock);
    for (struct claim *claim = claims; claim < claims + count; claim++) {
        struct partition *partition = claim->partition;
        if (partition && partition->timer.when <= now)
            closer_add(partitions->closer, take_output(partitions, partition), partition->extent);
        grant(partition ? partition : add_partition(partitions, claim), claim);
    }
}

static struct partition *partition_of(const struct partitions *partitions,
                                      const struct output *output)
{
    struct hash_link *link = hash_first(&partitions->by_output, output_key(output));
    return link ? CONTAINER_OF(link, struct partition, by_output) : NULL;
}

bool partitions_claim_output(struct partitions *partitions, const struct output *output,
                             struct claim *claim)
{
    GUARD(&partitions->lock);
    struct partition *partition = partition_of(partitions, output);
    if (!partition || partition->use != FREE)
        return false;
    grant(partition, claim);
    return true;
}

static void update(struct partitions *partitions, const struct claim *claim)
{
    struct partition *partition = claim->partition;
    bool replaced = claim->output != partition->output;
    if (replaced)
        take_output(partitions, partition); /* the claimant has passed it on */
    if (!claim->output)
        return;
    if (replaced) {
        partition->output = claim->output;
        partition->path = shown_path(output_row(claim->output));
        hash_insert(&partitions->by_output, &partition->by_output, output_key(claim->output));
    } else {
        list_remove(&partitions->open, &partition->by_use);
    }
    list_append(&partitions->open, &partition->by_use);
    partition->owner = claim->owner;
    count_spooled(partitions, partition, -1);
    partition->is_spooled = output_row(claim->output)->destination != NULL;
    partition->extent = claim->extent;
    count_spooled(partitions, partition, 1);
    partition->deadline = claim->deadline;
    if (!replaced && claim->closes == partition->timer.when)
        return;
    heap_set(&partitions->timers, &partition->timer, claim->closes);
    partition->timer.when = claim->closes;
    clock_ring_by(partitions->store->clock, &partitions->alarm, claim->closes);
}

static void close_surplus(struct partitions *partitions)
{
    int64_t surplus = (int64_t)partitions->open.count - partitions->most_open;
    LIST_EACH (struct partition, oldest, &partitions->open, by_use) {
        if (surplus-- <= 0)
            return;
        shared_store_add(partitions->store->shared_store, COUNT_CLOSED_EARLY,
                         oldest->use != CLAIMED_AND_DUE);
        close_partition(partitions, oldest);
    }
}

/* Closes the open outputs for remote stores that have at least `size` bytes. */
static void close_spooled(struct partitions *partitions, int64_t size)
{
    LIST_EACH (struct partition, partition, &partitions->open, by_use) {
        if (!partition->is_spooled || partition->extent.size < size)
            continue;
        shared_store_add(partitions->store->shared_store, COUNT_CLOSED_EARLY,
                         partition->use != CLAIMED_AND_DUE);
        close_partition(partitions, partition);
    }
}

bool partitions_make_room(struct partitions *partitions, uid_t user, int64_t size)
{
    mutex_lock(&partitions->lock);
    close_spooled(partitions, 0);
    mutex_unlock(&partitions->lock);
    return spool_await_share(partitions->store->spool, user, size);
}

void partitions_release(struct partitions *partitions, const struct claim *claims, size_t count)
{
    GUARD(&partitions->lock);
    for (const struct claim *claim = claims; claim < claims + count; claim++) {
        struct partition *partition = claim->partition;
        bool due = partition->use == CLAIMED_AND_DUE;
        ASSERT(partition->use != FREE);
        update(partitions, claim);
        partition->use = FREE;
        partitions->due -= due;
        if (due || !partition->output)
            close_partition(partitions, partition);
    }
    close_surplus(partitions);
    if (partitions->spooled_bytes > spool_share_of_open_files(partitions->store->spool))
        close_spooled(partitions, partitions->spooled_bytes / partitions->spooled_count);
    condition_broadcast(&partitions->released);
}

void partitions_close(struct partitions *partitions, const struct output *output)
{
    GUARD(&partitions->lock);
    struct partition *partition = partition_of(partitions, output);
    if (partition)
        close_partition(partitions, partition);
}

void partitions_close_all(struct partitions *partitions)
{
    GUARD(&partitions->lock);
    LIST_EACH (struct partition, partition, &partitions->open, by_use)
        close_partition(partitions, partition);
    while (partitions->due > 0)
        condition_wait(&partitions->released, &partitions->lock);
}

void claim_put(const struct claim *claim, bool with_key, struct transaction *transaction)
{
    uint64_t key = output_key(claim->output);
    const struct partition *partition = claim->partition;
    TRANSACTION_PUT(
        transaction, shared_key_of(SHARED_EXTENT, key),
        (&(struct shared_extent){claim->extent.size, claim->extent.records, claim->extent.mid_line,
                                 claim->deadline, claim->closes, claim->extent.began}));
    if (with_key)
        TRANSACTION_PUT_WITH(
            transaction, shared_key_of(SHARED_PARTITION, key),
            (&(struct shared_partition){partition->link.hash, owner_to_shared(claim->owner)}),
            buffer_slice(&partition->key));
}

bool partitions_resume(struct partitions *partitions, struct output *output)
{
    struct shared_partition own;
    struct shared_extent bytes;
    struct shared_record shared;
    SHARED_STORE_READ(partitions->store->shared_store,
                      shared_key_of(SHARED_PARTITION, output_key(output)), &own, &shared);
    if (!shared.texts[0].data)
        return false;
    SHARED_STORE_READ(partitions->store->shared_store,
                      shared_key_of(SHARED_EXTENT, output_key(output)), &bytes, NULL);
    struct claim claim = {.key = shared.texts[0],
                          .owner = owner_of_shared(own.owner),
                          .hash = own.hash,
                          .output = output,
                          .extent = extent_of_shared(&bytes),
                          .deadline = bytes.deadline,
                          .closes = bytes.closes};
    GUARD(&partitions->lock);
    claim.partition = add_partition(partitions, &claim);
    update(partitions, &claim);
    return true;
}

void partitions_describe(struct partitions *partitions, json_t *array)
{
    GUARD(&partitions->lock);
    closer_describe(partitions->closer, array);
    LIST_EACH (struct partition, partition, &partitions->open, by_use) {
        json_t *object =
            describe_output(partition->path, partition->extent, partition->timer.when, 0);
        json_put(object, "state", json_text("open"));
        json_push(array, object);
    }
}
