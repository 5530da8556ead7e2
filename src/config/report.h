/* What is wrong with a configuration, collected so that one run tells all of it. */
#pragma once

#include "util/buffer.h"

struct report {
    struct strings errors, warnings, notices;
};

/* Adds a line, unless it is there already. */
void report_add(struct strings *lines, const char *format, ...) PRINTF_LIKE(2, 3);
/* Logs and frees every line. False if there was an error. */
bool report_finish(struct report *report);
void report_free(struct report *report);
