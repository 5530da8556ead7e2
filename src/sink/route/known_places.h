/* The places that a router has rendered, by what decided them, so that it need not do so again. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"

struct place_key {
    int64_t period;
    int outcome;
    uint32_t fields; /* a bit for each of `values` that counts */
    const struct slice *values;
};

/* Its text is the directory, prefix and suffix, each ending in a NUL. */
struct place {
    struct slice text;
    uint64_t hash; /* hash_bytes of it */
};

/* Starts zeroed. */
struct known_places {
    struct known_place *slots;
    size_t footprint;
    unsigned evictions;
};

/* NULL if it is not known. Valid until the next change. */
const struct place *known_places_find(const struct known_places *known,
                                      const struct place_key *key);
/* May forget another for it, and ignores one whose values are long. */
void known_places_add(struct known_places *known, const struct place_key *key, struct place place);
void known_places_free(struct known_places *known);
