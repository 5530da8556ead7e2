/* One line per message, to standard error or syslog. Control bytes are escaped, so a file name
 * cannot forge a line. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/fatal.h"
#include "base/memory.h"

void log_to_syslog(void);

void log_error(const char *format, ...) PRINTF_LIKE(1, 2);
void log_warning(const char *format, ...) PRINTF_LIKE(1, 2);
void log_notice(const char *format, ...) PRINTF_LIKE(1, 2);
/* Says nothing until log_enable_debug. */
void log_debug(const char *format, ...) PRINTF_LIKE(1, 2);
void log_enable_debug(void);

/* Lets ten messages through every ten seconds. Starts zeroed. */
struct log_limit {
    _Atomic int64_t period;
    atomic_uint count;
};

void log_limited(struct log_limit *limit, const char *format, ...) PRINTF_LIKE(2, 3);
