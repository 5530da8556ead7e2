/* What the daemon's wiring leaves to the next server, in REGION_DAEMON. See os/estate.h. */
#pragma once

#include <limits.h>
#include <stdatomic.h>

#include "completion/crash_guard.h"
#include "consumers/retention.h"
#include "daemon/control.h"
#include "daemon/followers.h"
#include "daemon/setup.h"
#include "delivery/delivery.h"
#include "sink/route/scores.h"
#include "state/shared_layouts.h"
#include "state/state.h"

/* Only ever grows at its end. */
struct legacy {
    struct docket docket;
    int32_t source, state_format;
    char source_path[PATH_MAX], state_path[PATH_MAX];
    char config_path[PATH_MAX]; /* empty if there is no file */
    char zone[PATH_MAX];
    _Atomic int64_t rehearsal; /* the clock's time, or NEVER */
    _Atomic int64_t reloads, failed_reloads;
    struct state_legacy state;
    struct control_legacy control;
    struct delivery_totals deliveries;
    struct followers_legacy followers;
    /* One is in force, and the other is where the next is written. */
    atomic_uint in_force;
    struct kept_config configs[2];
    char reload_failure[1024]; /* the first mistake; empty after a good reload */
    struct scores scores;
    struct retention_totals retained;
};

NEVER_NULL struct legacy *legacy_map(void);
/* Writes the configuration that is not in force. */
void legacy_stage_config(struct legacy *legacy, const struct config *config);
void legacy_enforce_staged(struct legacy *legacy);
/* As setup_load, with no look at the file. */
struct setup legacy_setup(const struct legacy *legacy, bool staged, const char *mountpoint,
                          const struct strings *overrides, struct report *report);
