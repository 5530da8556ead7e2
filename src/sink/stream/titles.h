/* The title that a spreadsheet or a report puts above a table's header. */
#pragma once

#include "sink/route/profile.h"

enum title_find { TITLE_FOUND, TITLE_NEEDS_MORE, TITLE_NOT_THERE };

/* Lines count as a title only once a header has followed them, beside which they are nearly empty.
 * `size` is that of the title, or of the lines that may be one. */
enum title_find title_find(const struct profile *profile, struct slice data, bool is_all,
                           size_t *size);
