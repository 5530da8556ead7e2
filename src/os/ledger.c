#include "os/ledger.h"

#include <stdatomic.h>

#include "os/thread.h"
#include "util/hash.h"

/* The region is a head and then blocks, which are never split or joined, so they can always be
 * walked. A change writes new blocks with higher serials, stores one number, and frees the old. */
#define REGION_SIZE ((size_t)16 << 30)
#define NO_DATA UINT32_MAX

enum { SMALLEST_ORDER = 6, DISCARDED_ORDER = 17, ORDERS = 32, HEAD_SIZE = 4096 };

struct balance {
    uint64_t serial; /* of the last block committed */
    int64_t counters[LEDGER_COUNTERS];
};

struct head {
    _Atomic uint64_t used;    /* bytes of blocks */
    _Atomic uint64_t current; /* which balance */
    struct balance balances[2];
};

enum action { PUT, DELETE, COUNT };

/* Followed by `size` bytes: pieces, each a 32-bit size, its bytes and a NUL. The first is fixed. */
struct step {
    struct note_key key;
    uint32_t action, size;
};

struct block {
    _Atomic uint64_t serial; /* 0 while it is free */
    uint64_t order;          /* of its size */
    struct step step;
};

struct index_entry {
    struct hash_link link;
    struct block *block;
};

struct ledger {
    struct head *head;
    pthread_mutex_t lock;
    struct hash index;
    ARRAY(struct block *) free[ORDERS];
    ARRAY(struct block *) written;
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

void change_put_texts(struct change *change, struct note_key key, const void *fixed, size_t size,
                      const struct slice *texts, size_t count)
{
    ASSERT(count <= NOTE_TEXTS);
    struct step step = {.key = key, .action = PUT};
    size_t start = change->steps.size;
    buffer_add(&change->steps, &step, sizeof step);
    add_piece(&change->steps, fixed, size);
    for (size_t i = 0; i < count; i++)
        add_piece(&change->steps, texts[i].data, texts[i].size);
    step.size = (uint32_t)(change->steps.size - start - sizeof step);
    memcpy(change->steps.data + start, &step, sizeof step);
}

void change_delete(struct change *change, struct note_key key)
{
    buffer_add(&change->steps, &(struct step){.key = key, .action = DELETE}, sizeof(struct step));
}

void change_count(struct change *change, unsigned counter, int64_t amount)
{
    ASSERT(counter < LEDGER_COUNTERS);
    if (amount != 0)
        buffer_add(&change->steps,
                   &(struct step){{.id = counter, .part = (uint64_t)amount}, COUNT, 0},
                   sizeof(struct step));
}

void change_free(struct change *change)
{
    buffer_free(&change->steps);
}

static uint64_t hash_of(struct note_key key)
{
    return hash_mix(key.id ^ key.kind << 56, key.part);
}

static struct index_entry *find(const struct ledger *ledger, struct note_key key)
{
    struct index_entry *entry = hash_first(&ledger->index, hash_of(key));
    while (entry && memcmp(&entry->block->step.key, &key, sizeof key) != 0)
        entry = hash_next(&entry->link);
    return entry;
}

static struct block *block_at(const struct ledger *ledger, uint64_t offset)
{
    return (struct block *)(void *)((char *)ledger->head + HEAD_SIZE + offset);
}

static void free_block(struct ledger *ledger, struct block *block)
{
    atomic_store_explicit(&block->serial, 0, memory_order_release);
    if (block->order >= DISCARDED_ORDER)
        estate_discard(block + 1, ((size_t)1 << block->order) - sizeof *block);
    ARRAY_PUSH(&ledger->free[block->order], block);
}

static struct block *take_block(struct ledger *ledger, size_t size)
{
    uint64_t order = SMALLEST_ORDER;
    while (((size_t)1 << order) < sizeof(struct block) + size)
        order++;
    if (ledger->free[order].count > 0)
        return ledger->free[order].items[--ledger->free[order].count];
    uint64_t used = ledger->head->used;
    ASSERT(HEAD_SIZE + used + ((size_t)1 << order) <= REGION_SIZE);
    block_at(ledger, used)->order = order;
    ledger->head->used = used + ((size_t)1 << order);
    return block_at(ledger, used);
}

/* Makes a committed block its key's, and frees the one that was. */
static void apply(struct ledger *ledger, struct block *block)
{
    struct index_entry *entry = find(ledger, block->step.key);
    if (entry) {
        free_block(ledger, entry->block);
    } else {
        entry = NEW(struct index_entry);
        hash_insert(&ledger->index, &entry->link, hash_of(block->step.key));
    }
    entry->block = block;
    if (block->step.action == PUT)
        return;
    hash_remove(&ledger->index, &entry->link);
    free(entry);
    free_block(ledger, block);
}

static void apply_written(struct ledger *ledger)
{
    for (size_t i = 0; i < ledger->written.count; i++)
        apply(ledger, ledger->written.items[i]);
    ledger->written.count = 0;
}

void ledger_commit(struct ledger *ledger, struct change *change)
{
    if (change->steps.size == 0)
        return;
    GUARD(&ledger->lock);
    struct head *head = ledger->head;
    uint64_t current = atomic_load_explicit(&head->current, memory_order_relaxed);
    struct balance *next = &head->balances[!current];
    *next = head->balances[current];
    for (size_t at = 0; at < change->steps.size;) {
        struct step step;
        const char *start = change->steps.data + at;
        memcpy(&step, start, sizeof step);
        at += sizeof step + step.size;
        if (step.action == COUNT) {
            next->counters[step.key.id] += (int64_t)step.key.part;
            continue;
        }
        struct block *block = take_block(ledger, step.size);
        memcpy((char *)block + offsetof(struct block, step), start, sizeof step + step.size);
        atomic_store_explicit(&block->serial, ++next->serial, memory_order_release);
        ARRAY_PUSH(&ledger->written, block);
    }
    atomic_store_explicit(&head->current, !current, memory_order_release);
    apply_written(ledger);
    change->steps.size = 0;
}

void ledger_delete(struct ledger *ledger, struct note_key key)
{
    AUTO_CHANGE struct change change = {0};
    change_delete(&change, key);
    ledger_commit(ledger, &change);
}

void ledger_add(struct ledger *ledger, unsigned counter, int64_t amount)
{
    AUTO_CHANGE struct change change = {0};
    change_count(&change, counter, amount);
    ledger_commit(ledger, &change);
}

static int by_serial(const void *a, const void *b)
{
    return ORDER_OF((*(struct block *const *)a)->serial, (*(struct block *const *)b)->serial);
}

struct ledger *ledger_open(enum region region)
{
    struct ledger *ledger = NEW(struct ledger);
    struct head *head = ledger->head = estate_map(region, REGION_SIZE);
    mutex_init(&ledger->lock);
    for (uint64_t at = 0; at < head->used; at += (size_t)1 << block_at(ledger, at)->order) {
        struct block *block = block_at(ledger, at);
        if (block->serial == 0 || block->serial > head->balances[head->current].serial)
            free_block(ledger, block);
        else
            ARRAY_PUSH(&ledger->written, block);
    }
    if (ledger->written.count > 0)
        qsort(ledger->written.items, ledger->written.count, sizeof(struct block *), by_serial);
    apply_written(ledger);
    return ledger;
}

void ledger_close(struct ledger *ledger)
{
    hash_free_items(&ledger->index);
    for (size_t order = 0; order < ORDERS; order++)
        free(ledger->free[order].items);
    free(ledger->written.items);
    estate_unmap(ledger->head, REGION_SIZE);
    free(ledger);
}

int64_t ledger_count(struct ledger *ledger, unsigned counter)
{
    GUARD(&ledger->lock);
    return ledger->head->balances[ledger->head->current].counters[counter];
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

bool ledger_read(struct ledger *ledger, struct note_key key, void *fixed, size_t size,
                 struct note *note)
{
    GUARD(&ledger->lock);
    const struct index_entry *entry = find(ledger, key);
    struct slice rest =
        entry ? (struct slice){(const char *)(entry->block + 1), entry->block->step.size}
              : (struct slice){0};
    struct slice stored = next_piece(&rest);
    memset(fixed, 0, size);
    if (stored.data)
        memcpy(fixed, stored.data, MIN(size, stored.size));
    for (size_t i = 0; note && i < NOTE_TEXTS; i++)
        note->texts[i] = next_piece(&rest);
    return entry != NULL;
}

static int by_id(const void *a, const void *b)
{
    const struct note_key *first = a;
    const struct note_key *second = b;
    return first->id != second->id ? ORDER_OF(first->id, second->id)
                                   : ORDER_OF(first->part, second->part);
}

struct note_keys ledger_list(struct ledger *ledger, uint64_t kind)
{
    struct note_keys keys = {0};
    GUARD(&ledger->lock);
    HASH_EACH (struct index_entry, entry, &ledger->index)
        if (entry->block->step.key.kind == kind)
            ARRAY_PUSH(&keys, entry->block->step.key);
    if (keys.count > 0)
        qsort(keys.items, keys.count, sizeof *keys.items, by_id);
    return keys;
}

void note_keys_free(struct note_keys *keys)
{
    free(keys->items);
}
