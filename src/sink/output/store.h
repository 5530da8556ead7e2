/* What every output file of a mount relies on. All of it is borrowed. */
#pragma once

#include "delivery/delivery.h"
#include "sink/notes.h"
#include "sink/output/descriptors.h"
#include "sink/output/places.h"
#include "time/clock.h"

struct store {
    struct database *database;
    struct ledger *ledger;
    struct clock *clock;
    struct bus *bus;
    struct spool *spool;
    struct delivery *delivery;
    struct places *places;
    struct descriptors *descriptors;
    _Atomic int64_t *last_id; /* of an output */
};
