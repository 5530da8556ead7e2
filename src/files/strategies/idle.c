#include "base/units.h"
#include "files/strategies/builtin.h"

struct idle {
    int64_t timeout;
    struct readable shown;
};

static int configure(const struct settlefs_settings *settings, void **instance)
{
    struct idle *idle = NEW(struct idle);
    idle->timeout = settings->number(settings, "completion.idle.timeout");
    idle->shown = readable_duration(idle->timeout);
    *instance = idle;
    return 0;
}

static void should_complete(void *instance, const struct settlefs_file *file,
                            struct settlefs_verdict *verdict)
{
    const struct idle *idle = instance;
    verdict->due = file->modified + idle->timeout;
    if (file->now >= verdict->due)
        verdict_set(verdict, SETTLEFS_COMPLETED, "It has not been modified for %s.",
                    idle->shown.text);
    else
        verdict_set(verdict, SETTLEFS_PENDING, "It was modified less than %s ago.",
                    idle->shown.text);
}

const struct settlefs_strategy idle_strategy =
    SETTLEFS_STRATEGY_FIELDS(.name = "idle", .configure = configure,
                             .should_complete = should_complete, .release = free);
