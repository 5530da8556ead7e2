/* The names of output files. What is too long is cut short in front of the part that is unique. */
#pragma once

#include "config/keys.h"
#include "state/sink_rows.h"

NEVER_NULL char *name_temporary(const char *prefix, unsigned index, const char *suffix);
/* _tmp_<uuid>_<name>, for what holds no records that a line end would mark. */
NEVER_NULL char *name_unique_temporary(const struct output_row *row);
/* Sets the row's final names, from its id and compression: <prefix>_<uuid><suffix>. */
void name_by_parts(struct output_row *row, const char *prefix, const char *suffix);
/* The same for a file that wants `name` itself. If that is taken, the UUID goes at `split`. */
void name_exactly(struct output_row *row, const char *name, const char *split);
/* The temporary name of its compressed or rescued copy. */
NEVER_NULL char *name_of_copy(const struct output_row *row);
/* Takes the compression off a row, and off its final names. */
void name_as_plain(struct output_row *row);
