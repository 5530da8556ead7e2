/* An intrusive hash table. It starts zeroed. An item's first member is its link. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"

struct hash_link {
    struct hash_link *next;
    uint64_t hash;
};

struct hash {
    struct hash_link **buckets;
    size_t size, count;
};

/* The same in every release: names of state folders and stored values depend on these three. */
uint64_t hash_mix(uint64_t a, uint64_t b);
uint64_t hash_bytes(const void *bytes, size_t size);
uint64_t hash_text(const char *text);

void hash_insert(struct hash *table, struct hash_link *link, uint64_t hash);
void hash_remove(struct hash *table, struct hash_link *link);
/* The items with one hash value, in turn. */
void *hash_first(const struct hash *table, uint64_t hash);
void *hash_next(const struct hash_link *link);
/* Frees the table but not its items, and leaves it empty. */
void hash_free(struct hash *table);
/* The same, and the items too, which own nothing. */
void hash_free_items(struct hash *table);

/* For a table that only leads from numbers to pointers. The last two give NULL if there is none. */
void hash_put(struct hash *table, uint64_t number, void *item);
void *hash_get(const struct hash *table, uint64_t number);
void *hash_take(struct hash *table, uint64_t number);
struct hash_pointer {
    struct hash_link link;
    void *item;
};

struct hash_cursor {
    size_t bucket;
    struct hash_link *next;
};

void *hash_step(const struct hash *table, struct hash_cursor *cursor);

/* The body may remove `item` and no other, and must not insert or break. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a declaration can have none */
#define HASH_EACH(type, item, table)                                                               \
    for (struct hash_cursor item##_at = {0}; item##_at.bucket < (table)->size;)                    \
        for (type *item = hash_step(table, &item##_at); item; (item) = hash_step(table, &item##_at))
/* NOLINTEND(bugprone-macro-parentheses) */

/* The link of an item that is found by a name, which the link owns. */
struct named {
    struct hash_link link;
    char *name;
};

void *hash_find_name(const struct hash *table, const char *name);
void hash_insert_name(struct hash *table, struct named *item, const char *name);
void hash_remove_name(struct hash *table, struct named *item);
/* As hash_free_items, for items that own only their names. */
void hash_free_named(struct hash *table);
