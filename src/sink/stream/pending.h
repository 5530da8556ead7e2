/* A writer's unfinished record in the ledger. It is kept in pieces, so that a long one is not
 * copied again with every write. */
#pragma once

#include "sink/notes.h"

/* Starts zeroed, and may be copied. */
struct pending_pieces {
    uint64_t count;
    uint64_t last_start, size;
};

/* Makes the pieces `bytes`. `grown` says that those start with what the pieces hold. */
void pending_note(struct pending_pieces *pieces, uint64_t writer, struct slice bytes, bool grown,
                  struct change *change);
void pending_read(const struct pending_pieces *pieces, uint64_t writer, struct ledger *ledger,
                  struct buffer *bytes);
