/* What is wrong with a configuration, collected so that one run tells all of it. */
#pragma once

#include "base/buffer.h"

struct report {
    struct strings errors, warnings, notices;
};

/* Adds a line, unless it is there already. */
void report_add(struct strings *lines, const char *format, ...) PRINTF_LIKE(2, 3);
/* Logs every line. False if there was an error. */
bool report_log(const struct report *report);
/* The same, and frees them. */
bool report_finish(struct report *report);
void report_free(struct report *report);
#define AUTO_REPORT __attribute__((cleanup(report_free)))
