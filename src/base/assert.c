#include "base/assert.h"

#include <stdio.h>

#include "base/fatal.h"

void assertion_failed(const char *condition, const char *file, int line)
{
    char message[512];
    (void)snprintf(message, sizeof message, "%s:%d: assertion failed: %s", file, line, condition);
    log_fatal(message);
}
