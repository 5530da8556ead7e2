#include "state/shared_store.h"

#include <stdatomic.h>

#include "base/hash.h"
#include "base/os/thread.h"
#include "state/shared_layouts.h"

/* The region is a head and then blocks, which are never split or joined, so they can always be
 * walked. A transaction writes new blocks with higher serials, stores one number, and frees the
 * old. */
#define REGION_SIZE ((size_t)16 << 30)

enum { SMALLEST_ORDER = 6, DISCARDED_ORDER = 17, ORDERS = 32 };

struct index_entry {
    struct hash_link link;
    struct shared_store_block *block;
};

struct shared_store {
    struct shared_store_head *head;
    struct mutex lock;
    struct hash index;
    ARRAY(struct shared_store_block *) free[ORDERS];
    ARRAY(struct shared_store_block *) written;
};

static void add_piece(struct buffer *steps, const void *bytes, size_t size)
{
    uint32_t length = bytes ? (uint32_t)size : NO_DATA;
    char *end = buffer_reserve(steps, sizeof length + size + 1);
    end = mempcpy(end, &length, sizeof length);
    if (bytes) {
        end = mempcpy(end, bytes, size);
        *end++ = '\0';
    }
    steps->size = (size_t)(end - steps->data);
}

void transaction_put_texts(struct transaction *transaction, struct shared_key key,
                           const void *fixed, size_t size, const struct slice *texts, size_t count)
{
    ASSERT(count <= SHARED_RECORD_TEXTS);
    struct shared_store_step step = {.key = key, .action = STEP_PUT};
    size_t start = transaction->steps.size;
    buffer_add(&transaction->steps, &step, sizeof step);
    add_piece(&transaction->steps, fixed, size);
    for (size_t i = 0; i < count; i++)
        add_piece(&transaction->steps, texts[i].data, texts[i].size);
    step.size = (uint32_t)(transaction->steps.size - start - sizeof step);
    memcpy(transaction->steps.data + start, &step, sizeof step);
}

void transaction_delete(struct transaction *transaction, struct shared_key key)
{
    buffer_add(&transaction->steps, &(struct shared_store_step){.key = key, .action = STEP_DELETE},
               sizeof(struct shared_store_step));
}

void transaction_count(struct transaction *transaction, unsigned counter, int64_t amount)
{
    ASSERT(counter < SHARED_STORE_COUNTERS);
    if (amount != 0)
        buffer_add(
            &transaction->steps,
            &(struct shared_store_step){{.id = counter, .part = (uint64_t)amount}, STEP_COUNT, 0},
            sizeof(struct shared_store_step));
}

void transaction_free(struct transaction *transaction)
{
    buffer_free(&transaction->steps);
}

static uint64_t hash_of(struct shared_key key)
{
    return hash_mix(key.id ^ key.kind << 56, key.part);
}

static struct index_entry *find(const struct shared_store *store, struct shared_key key)
{
    struct index_entry *entry = hash_first(&store->index, hash_of(key));
    while (entry && memcmp(&entry->block->step.key, &key, sizeof key) != 0)
        entry = hash_next(&entry->link);
    return entry;
}

static struct shared_store_block *block_at(const struct shared_store *store, uint64_t offset)
{
    return (struct shared_store_block *)(void *)((char *)store->head + SHARED_STORE_HEAD_SIZE +
                                                 offset);
}

static void free_block(struct shared_store *store, struct shared_store_block *block)
{
    atomic_store_explicit(&block->serial, 0, memory_order_release);
    if (block->order >= DISCARDED_ORDER)
        shared_state_discard(block + 1, ((size_t)1 << block->order) - sizeof *block);
    ARRAY_PUSH(&store->free[block->order], block);
}

static struct shared_store_block *take_block(struct shared_store *store, size_t size)
{
    uint64_t order = SMALLEST_ORDER;
    while (((size_t)1 << order) < sizeof(struct shared_store_block) + size)
        order++;
    if (store->free[order].count > 0)
        return store->free[order].items[--store->free[order].count];
    uint64_t used = store->head->used;
    ASSERT(SHARED_STORE_HEAD_SIZE + used + ((size_t)1 << order) <= REGION_SIZE);
    block_at(store, used)->order = order;
    store->head->used = used + ((size_t)1 << order);
    return block_at(store, used);
}

/* Makes a committed block its key's, and frees the one that was. */
static void apply(struct shared_store *store, struct shared_store_block *block)
{
    struct index_entry *entry = find(store, block->step.key);
    if (entry) {
        free_block(store, entry->block);
    } else {
        entry = NEW(struct index_entry);
        hash_insert(&store->index, &entry->link, hash_of(block->step.key));
    }
    entry->block = block;
    if (block->step.action == STEP_PUT)
        return;
    hash_remove(&store->index, &entry->link);
    free(entry);
    free_block(store, block);
}

static void apply_written(struct shared_store *store)
{
    for (size_t i = 0; i < store->written.count; i++)
        apply(store, store->written.items[i]);
    store->written.count = 0;
}

void shared_store_commit(struct shared_store *store, struct transaction *transaction)
{
    if (transaction->steps.size == 0)
        return;
    GUARD(&store->lock);
    struct shared_store_head *head = store->head;
    uint64_t current = atomic_load_explicit(&head->current, memory_order_relaxed);
    struct shared_store_balance *next = &head->balances[!current];
    *next = head->balances[current];
    for (size_t at = 0; at < transaction->steps.size;) {
        struct shared_store_step step;
        const char *start = transaction->steps.data + at;
        memcpy(&step, start, sizeof step);
        at += sizeof step + step.size;
        if (step.action == STEP_COUNT) {
            next->counters[step.key.id] += (int64_t)step.key.part;
            continue;
        }
        struct shared_store_block *block = take_block(store, step.size);
        memcpy((char *)block + offsetof(struct shared_store_block, step), start,
               sizeof step + step.size);
        atomic_store_explicit(&block->serial, ++next->serial, memory_order_release);
        ARRAY_PUSH(&store->written, block);
    }
    atomic_store_explicit(&head->current, !current, memory_order_release);
    apply_written(store);
    transaction->steps.size = 0;
}

void shared_store_delete(struct shared_store *store, struct shared_key key)
{
    AUTO_TRANSACTION struct transaction transaction = {0};
    transaction_delete(&transaction, key);
    shared_store_commit(store, &transaction);
}

void shared_store_add(struct shared_store *store, unsigned counter, int64_t amount)
{
    AUTO_TRANSACTION struct transaction transaction = {0};
    transaction_count(&transaction, counter, amount);
    shared_store_commit(store, &transaction);
}

static int by_serial(const void *a, const void *b)
{
    return ORDER_OF((*(struct shared_store_block *const *)a)->serial,
                    (*(struct shared_store_block *const *)b)->serial);
}

struct shared_store *shared_store_open(enum region region)
{
    struct shared_store *store = NEW(struct shared_store);
    struct shared_store_head *head = store->head = shared_state_map(region, REGION_SIZE);
    mutex_init(&store->lock, LOCK_SHARED_STORE);
    for (uint64_t at = 0; at < head->used; at += (size_t)1 << block_at(store, at)->order) {
        struct shared_store_block *block = block_at(store, at);
        if (block->serial == 0 || block->serial > head->balances[head->current].serial)
            free_block(store, block);
        else
            ARRAY_PUSH(&store->written, block);
    }
    if (store->written.count > 0)
        qsort(store->written.items, store->written.count, sizeof(struct shared_store_block *),
              by_serial);
    apply_written(store);
    return store;
}

void shared_store_close(struct shared_store *store)
{
    hash_free_items(&store->index);
    for (size_t order = 0; order < ORDERS; order++)
        free(store->free[order].items);
    free(store->written.items);
    shared_state_unmap(store->head, REGION_SIZE);
    free(store);
}

int64_t shared_store_count(struct shared_store *store, unsigned counter)
{
    GUARD(&store->lock);
    return store->head->balances[store->head->current].counters[counter];
}

static struct slice next_piece(struct slice *rest)
{
    uint32_t length = NO_DATA;
    if (rest->size == 0)
        return (struct slice){0};
    memcpy(&length, rest->data, sizeof length);
    *rest = slice_from(*rest, sizeof length);
    if (length == NO_DATA)
        return (struct slice){0};
    const struct slice piece = {rest->data, length};
    *rest = slice_from(*rest, piece.size + 1);
    return piece;
}

bool shared_store_read(struct shared_store *store, struct shared_key key, void *fixed, size_t size,
                       struct shared_record *record)
{
    GUARD(&store->lock);
    const struct index_entry *entry = find(store, key);
    struct slice rest =
        entry ? (struct slice){(const char *)(entry->block + 1), entry->block->step.size}
              : (struct slice){0};
    struct slice stored = next_piece(&rest);
    memset(fixed, 0, size);
    if (stored.data)
        memcpy(fixed, stored.data, MIN(size, stored.size));
    for (size_t i = 0; record && i < SHARED_RECORD_TEXTS; i++)
        record->texts[i] = next_piece(&rest);
    return entry != NULL;
}

static int by_id(const void *a, const void *b)
{
    const struct shared_key *first = a;
    const struct shared_key *second = b;
    return first->id != second->id ? ORDER_OF(first->id, second->id)
                                   : ORDER_OF(first->part, second->part);
}

struct shared_keys shared_store_list(struct shared_store *store, uint64_t kind)
{
    struct shared_keys keys = {0};
    GUARD(&store->lock);
    HASH_EACH (struct index_entry, entry, &store->index)
        if (entry->block->step.key.kind == kind)
            ARRAY_PUSH(&keys, entry->block->step.key);
    if (keys.count > 0)
        qsort(keys.items, keys.count, sizeof *keys.items, by_id);
    return keys;
}

void shared_keys_free(struct shared_keys *keys)
{
    free(keys->items);
}
