/* Cuts a stream of bytes into records, the same way however it was cut into writes. */
#pragma once

#include "base/records/delimited.h"
#include "sink/route/cut.h"
#include "sink/route/profile.h"
#include "sink/stream/json_split.h"

/* How far the unfinished record has been looked at. Starts zeroed, and may be copied. */
struct splitter {
    size_t scanned;  /* its whole lines */
    size_t searched; /* there is no line end between `scanned` and here */
    size_t first_line;
    struct row_scan row;
    struct json_scan value;
    enum { AT_START, IN_LINES, IN_PLAIN_LINE, IN_VALUE } mode;
    bool in_array;  /* of JSON; this outlasts a record */
    bool oversized; /* its start has been given out as fragments */
    bool mid_line;  /* the last of those ended inside a line */
};

/* Whether its unfinished record plainly goes on, so that only a long silence ends it. */
static inline bool splitter_is_patient(const struct splitter *splitter)
{
    return splitter->row.quoted ||
           (splitter->mode == IN_VALUE &&
            (splitter->in_array || splitter->first_line <= strlen("{\r\n")));
}

enum stream_end {
    STREAM_OPEN,
    STREAM_QUIET,  /* whole lines wait no longer for the rest of their record */
    STREAM_CLOSED, /* nor does an unfinished line */
};

/* `data` starts with the first byte that has not been cut off yet. False if more is needed. */
bool splitter_next(struct splitter *splitter, const struct profile *profile,
                   const struct layout *layout, struct slice data, enum stream_end end,
                   struct cut *cut);
