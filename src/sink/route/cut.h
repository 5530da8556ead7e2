/* A piece of a stream, as it is handed over to be routed. */
#pragma once

#include "util/buffer.h"

enum { RECORD_MAX_SIZE = 16 * 1024 * 1024 };

enum cut_kind {
    CUT_RECORD,
    CUT_BROKEN,        /* a line with a quote that is not closed properly */
    CUT_FRAGMENT,      /* part of a record too large to hold */
    CUT_LAST_FRAGMENT, /* may be empty */
};

struct cut {
    enum cut_kind kind;
    struct slice bytes;
    bool one_line; /* it has one line end, at its end */
};
