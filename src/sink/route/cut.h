/* A piece of a stream, as it is handed over to be routed. */
#pragma once

#include "base/buffer.h"

enum { RECORD_MAX_SIZE = 16 * 1024 * 1024 };

enum cut_kind {
    CUT_RECORD,
    CUT_VALUE,         /* of JSON: an item of an array, or spread over lines */
    CUT_SKIPPED,       /* lines that are dropped and counted */
    CUT_FILLER,        /* what is between records */
    CUT_BROKEN,        /* a line with a quote that is not closed properly */
    CUT_FRAGMENT,      /* part of a record too large to hold */
    CUT_LAST_FRAGMENT, /* may be empty */
};

struct cut {
    enum cut_kind kind;
    struct slice bytes;
    bool one_line; /* its record has one line end, at its end */
};
