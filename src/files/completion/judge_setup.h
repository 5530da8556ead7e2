/* Finds a strategy by its name, and configures it for one rule. */
#pragma once

#include "config/config.h"
#include "files/completion/judge.h"

/* `key` is where `name` was given. Reports what is wrong. */
int judge_set_up(const char *name, enum key key, const struct config *config,
                 const struct settings *settings, struct report *report, struct judge **judge);
