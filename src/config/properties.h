/* Java .properties files. */
#pragma once

#include "config/report.h"
#include "util/json.h"

/* An object of strings. Unlike Java, keeps a backslash that escapes nothing, as in \d. */
json_t *properties_parse(const char *name, struct slice text, struct report *report);
