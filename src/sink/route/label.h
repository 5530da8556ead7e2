/* A label is the extended attributes of a file that is set aside, packed: where its records were
 * written, why they are here, and what a replay needs. */
#pragma once

#include "sink/output/labelling.h"
#include "sink/route/origin.h"
#include "sink/route/router.h"

/* For a route that is diverted. `header` is that of its rows, if their file has none. */
void label_make(const struct origin *origin, const struct route *route, struct slice header,
                bool is_whole, struct buffer *label);
/* A cause without the column and the quoted value that are one record's. */
NEVER_NULL char *cause_kind(const char *cause);
