/* Picks fields out of a JSON record while validating it, and builds no tree. */
#pragma once

#include "util/buffer.h"
#include "util/error.h"

enum { MAX_FIELDS = 32, JSON_MAX_DEPTH = 256 };

struct json_step {
    char *key; /* NULL for an array's item */
    size_t key_size, index;
};

/* Starts zeroed. */
struct json_paths {
    ARRAY(struct json_step) steps[MAX_FIELDS];
    size_t count;
};

/* Adds a path such as /a/b[0]. */
int json_paths_add(struct json_paths *paths, const char *path, struct error *error);
void json_paths_free(struct json_paths *paths);

/* Gives each path's string, number or boolean as text, which is in `record` or `scratch`; anything
 * else has no data. Returns NULL, or what is wrong with the record. */
const char *json_fields_read(const struct json_paths *paths, struct slice record,
                             struct slice *values, struct buffer *scratch);
