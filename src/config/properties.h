/* Java .properties files. */
#pragma once

#include "base/json.h"
#include "config/report.h"

/* An object of strings. Unlike Java, keeps a backslash that escapes nothing, as in \d. */
json_t *properties_parse(const char *name, struct slice text, struct report *report);
