/* The places in a JSON record from which fields are taken. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

enum { JSON_MAX_DEPTH = 256, MAX_FIELDS = 32 };

struct json_step {
    char *key; /* NULL for an array's item */
    size_t key_size, index;
};

/* Starts zeroed. */
struct json_paths {
    ARRAY(struct json_step) steps[MAX_FIELDS];
    size_t count;
};

/* Takes the name after a slash off a field's path. It may be quoted, as in /labels/'a/b'. NULL if
 * there is none. */
char *field_path_take_name(const char **path);
/* Adds a path such as /a/b[0]. */
int json_paths_add(struct json_paths *paths, const char *path, struct error *error);
void json_paths_free(struct json_paths *paths);
