/* What the daemon's wiring leaves to the next server, in REGION_DAEMON.  */
#pragma once

#include <limits.h>
#include <stdatomic.h>

#include "daemon/control.h"
#include "daemon/followers.h"
#include "daemon/setup.h"
#include "files/completion/crash_guard.h"
#include "ship/delivery/delivery.h"
#include "ship/retention.h"
#include "sink/route/record_counts.h"
#include "state/shared_layouts.h"
#include "state/state.h"

NEVER_NULL struct server_state *server_state_map(void);
/* Writes the configuration that is not in force. */
void server_state_stage_config(struct server_state *state, const struct config *config);
void server_state_enforce_staged(struct server_state *state);
/* As setup_load, with no look at the file. */
struct setup server_state_setup(const struct server_state *state, bool staged,
                                const char *mountpoint, const struct strings *overrides,
                                struct report *report);
