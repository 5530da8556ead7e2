#include "files/strategies/builtin.h"

static void should_complete(void *instance UNUSED, const struct settlefs_file *file,
                            struct settlefs_verdict *verdict)
{
    verdict->lasting = true;
    if (file->published)
        verdict_set(verdict, SETTLEFS_COMPLETED, "The sink has given it its final name.");
    else
        verdict_set(verdict, SETTLEFS_PENDING, "It is not a file that the sink has published.");
}

const struct settlefs_strategy published_strategy =
    SETTLEFS_STRATEGY_FIELDS(.name = "published", .should_complete = should_complete);
