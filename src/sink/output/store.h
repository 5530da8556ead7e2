/* What all output files of a mount share. Set up and torn down by sink.c. */
#pragma once

#include <stdatomic.h>

#include "base/clock.h"
#include "base/list.h"
#include "base/log.h"
#include "sink/output/places.h"
#include "sink/remote/delivery.h"

#define SPOOL_NAME "settlefs-spool"

struct publication_listener {
    /* A file in the source is about to get its final name, or has it. `fd` is open on it. */
    void (*finished)(int fd, void *context);
    /* `path` is below the source, absolute or remote. */
    void (*published)(const char *path, int64_t size, void *context);
    void *context;
};

struct store {
    struct database *database;
    struct clock *clock;
    struct places places;
    char *spool; /* an absolute directory in the state folder */
    struct markers *markers;
    struct delivery *delivery;
    struct publication_listener listener;
    _Atomic int64_t last_id;
    _Atomic int64_t spooled; /* bytes of remote files, open or queued */
    _Atomic int64_t spool_limit;
    _Atomic int64_t published, lost;
    struct log_limit failures;
    /* Output files whose descriptor is not in use, the longest unused first. */
    pthread_mutex_t descriptors_lock;
    struct list idle_descriptors;
    size_t descriptor_budget;
};
