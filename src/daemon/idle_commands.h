/* Warns of an on.completed that is waiting for files which it will never be run for. */
#pragma once

#include "daemon/setup.h"
#include "sink/layout.h"

/* `paths` is NULL if there is no mount. Else the profiles have been prepared for it. */
void warn_of_idle_commands(const struct setup *setup, const struct layout_paths *paths,
                           struct report *report);
