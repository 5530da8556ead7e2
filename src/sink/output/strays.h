/* Finds strays: temporary files of the sink that the database does not know. */
#pragma once

#include "sink/output/store.h"
#include "sink/route/profile.h"
#include "util/hash.h"

/* Searches the spool and the directories that the templates can lead to, and logs each temporary
 * file whose path is not in `known`. One that nobody has open gets a row, which `adopt` takes over.
 * Returns how many were left alone. */
size_t strays_adopt(struct store *store, const struct profiles *profiles, const struct hash *known,
                    bool state_is_new, void (*adopt)(struct output_row *row, void *context),
                    void *context);
