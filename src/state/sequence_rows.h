/* What lets `settlefs cat` find all outputs of a log, and tell that one is missing: where outputs
 * have ever gone, and the numbers that each log has given out. A log goes by a hash of its path. */
#pragma once

#include "state/sink_rows.h"

/* Gives the row its log's next number, and saves it. */
int output_row_number(struct database *database, struct output_row *row, uint64_t log);
/* For a row that is about to go without having had a record. */
int output_row_give_up_number(struct database *database, const struct output_row *row);

/* Adds, with spaces between them: the log's sequence, its last number, and the numbers above
 * `after` that are no finished output, each behind SEQUENCE_OPEN or SEQUENCE_UNUSED. The first two
 * are 0 for a log that has none. */
int sequence_describe(struct database *database, uint64_t log, int64_t after, struct buffer *out);
enum { SEQUENCE_OPEN = 'o', SEQUENCE_UNUSED = 'u' };

int output_area_save(struct database *database, const char *area);
int output_areas_load(struct database *database, struct strings *areas);
