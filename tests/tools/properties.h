/* What must hold for any input. The unit tests try seeded inputs, and the fuzzers their own. */
#pragma once

#include "sink/route/profile.h"

/* Whether the records are the same when `data` comes in pieces as when it comes at once, and
 * together are `data`. */
bool cuts_alike_in_pieces(const struct profile *profile, struct slice data, size_t piece);

/* Whether the scanner accepts what jansson accepts, and finds the same values at /a, /b/a and
 * /b[1]. `valid` says whether it accepted. */
bool scans_like_jansson(struct slice record, bool *valid);
