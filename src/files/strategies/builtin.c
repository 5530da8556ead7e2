#include "files/strategies/builtin.h"

#include <stdio.h>

void verdict_set(struct settlefs_verdict *verdict, enum settlefs_state state, const char *reason,
                 ...)
{
    va_list arguments;
    va_start(arguments, reason);
    verdict->state = state;
    if (vsnprintf(verdict->reason, sizeof verdict->reason, reason, arguments) < 0)
        verdict->reason[0] = '\0';
    va_end(arguments);
}
