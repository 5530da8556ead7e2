#include "base/fatal.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <syslog.h>

static atomic_bool use_syslog;

void log_fatal_to_syslog(void)
{
    use_syslog = true;
}

void log_fatal(const char *message)
{
    if (use_syslog)
        syslog(LOG_DAEMON | LOG_CRIT, "%s", message);
    else
        (void)fprintf(stderr, "settlefs: %s\n", message);
    abort();
}
