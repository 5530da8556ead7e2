#include "sink/route/known_places.h"

#include "base/short_bytes.h"

/* A key may be in any slot of one set, so that a few that share a hash do not evict each other. */
enum { SET_BITS = 6, SET_SIZE = 4, SLOTS = SET_SIZE << SET_BITS, LONGEST_KEY = UINT8_MAX - 1 };

/* Stands for the size of a value that is not there. */
enum { MISSING = 255 };
_Static_assert((int)LONGEST_KEY < MISSING, "a size must fit a byte");

struct known_place {
    uint64_t key_hash;
    int64_t period;
    int outcome;
    struct place place;
    struct buffer bytes; /* each value behind its size, then the place's text; empty if unused */
};

static inline uint64_t hash_key(const struct place_key *key)
{
    uint64_t hash = (uint64_t)key->period + (uint64_t)key->outcome;
    for (uint32_t rest = key->fields; rest; rest &= rest - 1)
        hash = short_hash(hash, key->values[__builtin_ctz(rest)]);
    return hash;
}

static struct known_place *set_of(const struct known_places *known, uint64_t key_hash)
{
    return &known->slots[(key_hash >> (64 - SET_BITS)) * SET_SIZE];
}

static bool has_key(const struct known_place *slot, const struct place_key *key)
{
    const char *next = slot->bytes.data;
    if (!next || slot->period != key->period || slot->outcome != key->outcome)
        return false;
    for (uint32_t rest = key->fields; rest; rest &= rest - 1) {
        const struct slice value = key->values[__builtin_ctz(rest)];
        struct slice own = {next + 1, value.size};
        if ((unsigned char)*next != (value.data ? value.size : MISSING) || value.size >= MISSING ||
            (value.data && !short_equals(own, value)))
            return false;
        next = own.data + own.size;
    }
    return true;
}

const struct place *known_places_find(const struct known_places *known, const struct place_key *key)
{
    if (!known->slots)
        return NULL;
    uint64_t hash = hash_key(key);
    const struct known_place *set = set_of(known, hash);
    for (size_t i = 0; i < SET_SIZE; i++)
        if (set[i].key_hash == hash && has_key(&set[i], key))
            return &set[i].place;
    return NULL;
}

static struct known_place *choose_slot(struct known_places *known, struct known_place *set)
{
    for (size_t i = 0; i < SET_SIZE; i++)
        if (!set[i].bytes.data)
            return &set[i];
    return &set[known->evictions++ % SET_SIZE];
}

void known_places_add(struct known_places *known, const struct place_key *key, struct place place)
{
    size_t size = 0;
    for (uint32_t rest = key->fields; rest; rest &= rest - 1)
        size += 1 + key->values[__builtin_ctz(rest)].size;
    if (size > LONGEST_KEY)
        return;
    if (!known->slots) {
        known->slots = xcalloc(SLOTS, sizeof *known->slots);
        known->footprint = SLOTS * sizeof *known->slots;
    }
    uint64_t hash = hash_key(key);
    struct known_place *slot = choose_slot(known, set_of(known, hash));
    struct buffer bytes = slot->bytes;
    bytes.size = 0;
    for (uint32_t rest = key->fields; rest; rest &= rest - 1) {
        struct slice value = key->values[__builtin_ctz(rest)];
        buffer_add_byte(&bytes, (char)(value.data ? value.size : MISSING));
        buffer_add(&bytes, value.data, value.size);
    }
    buffer_add(&bytes, place.text.data, place.text.size);
    place.text.data = bytes.data + size;
    known->footprint += bytes.capacity - slot->bytes.capacity;
    *slot = (struct known_place){hash, key->period, key->outcome, place, bytes};
}

void known_places_free(struct known_places *known)
{
    for (size_t i = 0; known->slots && i < SLOTS; i++)
        buffer_free(&known->slots[i].bytes);
    free(known->slots);
    *known = (struct known_places){0};
}
