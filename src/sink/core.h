/* The sink as its own parts see it. */
#pragma once

#include <limits.h>

#include "os/allowance.h"
#include "sink/output/outputs.h"
#include "sink/route/router.h"
#include "sink/sink.h"

struct sink {
    struct store store;
    struct outputs *outputs;
    struct entries *entries;
    struct waiting_writers *waiting;
    struct identity identity;
    char hostname[HOST_NAME_MAX + 1];
    _Atomic int64_t serial; /* for whatever needs a number of its own */
    _Atomic int64_t records, bytes, late, errors;
    struct allowance *unfinished; /* bytes of records that are not whole yet */
    _Atomic int64_t spare_memory; /* that writers keep for their next writes */
    size_t stranded;              /* temporary files of no known writer, which were left alone */
    struct log_limit refusals;
    struct profiles *_Atomic profiles; /* read without the lock only to compare */
    pthread_mutex_t lock;
};

/* A reference, for the caller to release. */
struct profiles *sink_profiles(struct sink *sink);
enum data_format sink_format_of(struct sink *sink, const char *path);

/* Who writes what. */
struct origin {
    const char *path; /* in the sink */
    uid_t user;
    struct owner owner; /* of the file, had it been a real one */
    bool appends;
    struct slice attributes; /* its own first, then its directories' from the nearest */
};
