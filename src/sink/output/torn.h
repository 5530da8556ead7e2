/* Finds where the whole records of a file end, after a crash. */
#pragma once

#include "state/sink_rows.h"

struct tear {
    size_t whole;    /* its records end here */
    size_t accepted; /* up to here, the rest may have been acknowledged and must be set aside */
};

struct tear tear_find(const struct output_row *row, struct slice content, bool power_was_cut);

enum { SECTOR_SIZE = 512 };

/* Bytes that never reached the disk read as NULs, up to the end of a sector or of the file. Returns
 * where the first of those are, or the size. `content` starts at a sector. */
size_t first_hole(struct slice content);
