#include "base/hash.h"

#include <endian.h>

uint64_t hash_mix(uint64_t a, uint64_t b)
{
    const uint64_t golden_ratio = 0x9e3779b97f4a7c15ULL;
    uint64_t mixed = (a * golden_ratio + b + 1) * golden_ratio;
    mixed = (mixed ^ (mixed >> 32)) * golden_ratio;
    return mixed ^ (mixed >> 29);
}

uint64_t hash_bytes(const void *bytes, size_t size)
{
    const char *next = bytes;
    uint64_t hash = size;
    uint64_t word = 0;
    for (; size >= sizeof word; size -= sizeof word, next += sizeof word) {
        memcpy(&word, next, sizeof word);
        hash = hash_mix(hash, le64toh(word));
    }
    for (word = 0; size > 0; size--)
        word = word << 8 | (unsigned char)*next++;
    return hash_mix(hash, word);
}

/* Mixed, since many tables have plain numbers for keys, whose low bits may all be alike. */
static struct hash_link **bucket_of(const struct hash *table, uint64_t hash)
{
    return &table->buckets[hash_mix(0, hash) & (table->size - 1)];
}

static void link_in(struct hash *table, struct hash_link *link)
{
    struct hash_link **bucket = bucket_of(table, link->hash);
    link->next = *bucket;
    *bucket = link;
}

static void grow(struct hash *table)
{
    struct hash old = *table;
    table->size = old.size ? old.size * 2 : 8;
    table->buckets = xcalloc(table->size, sizeof(struct hash_link *));
    HASH_EACH (struct hash_link, link, &old)
        link_in(table, link);
    free(old.buckets);
}

uint64_t hash_text(const char *text)
{
    return hash_bytes(text, strlen(text));
}

void hash_insert(struct hash *table, struct hash_link *link, uint64_t hash)
{
    if (table->count == table->size)
        grow(table);
    link->hash = hash;
    link_in(table, link);
    table->count++;
}

void hash_remove(struct hash *table, struct hash_link *link)
{
    struct hash_link **slot = bucket_of(table, link->hash);
    while (*slot != link)
        slot = &(*slot)->next;
    *slot = link->next;
    table->count--;
}

static struct hash_link *skip_to(struct hash_link *link, uint64_t hash)
{
    while (link && link->hash != hash)
        link = link->next;
    return link;
}

void *hash_first(const struct hash *table, uint64_t hash)
{
    return table->size ? skip_to(*bucket_of(table, hash), hash) : NULL;
}

void *hash_next(const struct hash_link *link)
{
    return skip_to(link->next, link->hash);
}

void hash_free(struct hash *table)
{
    free(table->buckets);
    *table = (struct hash){0};
}

void *hash_step(const struct hash *table, struct hash_cursor *cursor)
{
    while (!cursor->next && cursor->bucket < table->size)
        cursor->next = table->buckets[cursor->bucket++];
    struct hash_link *link = cursor->next;
    if (link)
        cursor->next = link->next;
    return link;
}

void *hash_find_name(const struct hash *table, const char *name)
{
    struct named *item = hash_first(table, hash_text(name));
    while (item && strcmp(item->name, name) != 0)
        item = hash_next(&item->link);
    return item;
}

void hash_insert_name(struct hash *table, struct named *item, const char *name)
{
    item->name = xstrdup(name);
    hash_insert(table, &item->link, hash_text(name));
}

void hash_remove_name(struct hash *table, struct named *item)
{
    hash_remove(table, &item->link);
    replace_string(&item->name, NULL);
}

void hash_free_items(struct hash *table)
{
    HASH_EACH (struct hash_link, link, table)
        free(link);
    hash_free(table);
}

void hash_free_named(struct hash *table)
{
    HASH_EACH (struct named, item, table)
        free(item->name);
    hash_free_items(table);
}

void hash_put(struct hash *table, uint64_t number, void *item)
{
    struct hash_pointer *pointer = NEW(struct hash_pointer);
    pointer->item = item;
    hash_insert(table, &pointer->link, number);
}

void *hash_get(const struct hash *table, uint64_t number)
{
    const struct hash_pointer *pointer = hash_first(table, number);
    return pointer ? pointer->item : NULL;
}

void *hash_take(struct hash *table, uint64_t number)
{
    AUTO_FREE struct hash_pointer *pointer = hash_first(table, number);
    if (!pointer)
        return NULL;
    hash_remove(table, &pointer->link);
    return pointer->item;
}
