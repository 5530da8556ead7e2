/* The users and programs that settings name. A server that takes over does not fail for one that
 * has gone since. */
#pragma once

#include <sys/types.h>

#include "config/config.h"

/* By name or number; (uid_t)-1, which is nobody, if there is none. */
uid_t config_user(const struct config *config, const struct settings *settings, enum key key,
                  const char *name, struct report *report);
/* With its program's path absolute; empty if the key is not set. */
struct strings config_command(const struct config *config, const struct settings *settings,
                              enum key key, struct report *report);
