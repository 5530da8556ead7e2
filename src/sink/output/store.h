/* What all output files of a mount share. Set up and torn down by sink.c. */
#pragma once

#include <stdatomic.h>

#include "delivery/delivery.h"
#include "os/log.h"
#include "sink/output/places.h"
#include "time/clock.h"
#include "util/list.h"

struct store {
    struct database *database;
    struct clock *clock;
    struct places places;
    char *spool; /* an absolute directory in the state folder */
    struct markers *markers;
    struct delivery *delivery;
    struct bus *bus;
    struct spool *count;
    _Atomic int64_t last_id;
    _Atomic int64_t published, lost;
    struct log_limit failures;
    /* Output files whose descriptor is not in use, the longest unused first. */
    pthread_mutex_t descriptors_lock;
    struct list idle_descriptors;
    size_t descriptor_budget;
};
