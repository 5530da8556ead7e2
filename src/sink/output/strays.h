/* Finds strays: temporary files of the sink that the database does not know. */
#pragma once

#include "base/hash.h"
#include "sink/output/append.h"

/* A directory that all of one template's results lie in. */
struct stray_root {
    char *directory; /* located */
    char *error_directory;
    const char *start_pattern;
    enum compression compression;
};

struct stray_roots {
    struct stray_root *items;
    size_t count, capacity;
};

struct stray_search {
    const struct store *store;
    const struct stray_roots *roots;
    const struct hash *known; /* the paths of the files that a row accounts for */
    bool state_is_new;
    void (*adopt)(struct output_row *row, void *context); /* takes over the row */
    void *context;
};

/* Logs each temporary file that is not known, and gives one that nobody has open a row. Returns how
 * many were left alone. */
size_t strays_adopt(const struct stray_search *wanted);
