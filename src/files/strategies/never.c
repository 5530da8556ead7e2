#include "files/strategies/builtin.h"

static void should_complete(void *instance UNUSED, const struct settlefs_file *file UNUSED,
                            struct settlefs_verdict *verdict)
{
    verdict_set(verdict, SETTLEFS_PENDING, "Its strategy completes no file.");
}

const struct settlefs_strategy never_strategy =
    SETTLEFS_STRATEGY_FIELDS(.name = "never", .should_complete = should_complete);
