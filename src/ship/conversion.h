/* What a destination gets in a file's place: its conversion, or its compressed copy. Both are made
 * in a private folder of the state, and have no name there any more when they are handed over. */
#pragma once

#include <stdatomic.h>

#include "base/os/process.h"
#include "base/sha256.h"
#include "base/unpack.h"

/* Borrows everything. */
struct conversion {
    const char *state_path;
    int from;
    int64_t size, modified;
    const atomic_bool *stopping;
};

/* Runs the program on a copy, called `input`, that no user can reach or replace. It is to write a
 * file called `output`, whose descriptor is returned. */
int conversion_run(const struct conversion *conversion, struct user_command program,
                   const char *input, const char *output, struct error *error);
/* Returns a descriptor, and gives the digest of its bytes. ENOSPC if neither the disk nor memory
 * has the room. */
int conversion_compress(const struct conversion *conversion, enum packing packing,
                        struct digest *digest);
/* What a server that was killed has left. Before any of the above. */
void conversion_remove_leftovers(const char *state_path);
