/* What must hold for any input. The unit tests try seeded inputs, and the fuzzers their own. */
#pragma once

#include "base/time/timestamp.h"
#include "sink/route/profile.h"

/* Whether the records are the same when `data` comes in pieces as when it comes at once, and
 * together are `data`. */
bool cuts_alike_in_pieces(const struct profile *profile, struct slice data, size_t piece);

/* Whether the scanner accepts what jansson accepts, and finds the same values at /a, /b/a and
 * /b[1]. `valid` says whether it accepted. */
bool scans_like_jansson(struct slice record, bool *valid);

/* Whether each vector scanner that this processor has gives the plain one's verdict and values, and
 * json_fields_read its error too. */
bool scans_alike_with_vectors(struct slice record);

/* Whether the short cut either declines a time or reads what the full parser reads. `taken` says
 * which. */
bool reads_time_alike(struct timestamp_memo *memo, struct slice text, zone_t zone, bool *taken);
