/* Strategies in shared objects. */
#pragma once

#include <settlefs/strategy.h>

#include "config/config.h"

/* The absolute path that a path or a bare name stands for. */
NEVER_NULL char *plugin_locate(const char *name, const struct config *config);
/* ENOENT if there is no such file. */
int plugin_load(const char *path, struct settlefs_strategy *strategy, void **library,
                struct error *error);
void plugin_unload(void *library);
