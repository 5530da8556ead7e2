/* The strategies that come with settlefs. */
#pragma once

#include <settlefs/strategy.h>

#include "util/memory.h"

extern const struct settlefs_strategy eof_strategy, scheduled_strategy, daily_strategy,
    published_strategy, idle_strategy, closed_strategy, marker_strategy, superseded_strategy,
    all_strategy, any_strategy;

void verdict_set(struct settlefs_verdict *verdict, enum settlefs_state state, const char *reason,
                 ...) PRINTF_LIKE(3, 4);
