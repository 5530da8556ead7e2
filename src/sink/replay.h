/* Routing the records of a file that was set aside once more. Any thread may call. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/error.h"

struct entry;
struct streams;

struct replay_wish {
    const char *path; /* absolute */
    const char *name; /* in the sink, for a file that does not say; or NULL */
    bool is_dry;
};

/* Adds an object to `summary` for each directory and reason, and unless it is dry, returns once the
 * file is gone. ENOENT if it was gone before. */
int replay_file(const struct streams *streams, struct entry *root, const struct replay_wish *wish,
                json_t *summary, struct error *error);
