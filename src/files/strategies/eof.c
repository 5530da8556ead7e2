#include <inttypes.h>

#include "files/strategies/builtin.h"

static void should_complete(void *instance UNUSED, const struct settlefs_file *file,
                            struct settlefs_verdict *verdict)
{
    if (file->read_to_end)
        verdict_set(verdict, SETTLEFS_COMPLETED, "It has been read to its end.");
    else if (file->offset == 0)
        verdict_set(verdict, SETTLEFS_PENDING, "It has not been read yet.");
    else
        verdict_set(verdict, SETTLEFS_PENDING,
                    "Only %" PRId64 " of its %" PRId64 " bytes have been read.", file->offset,
                    file->size);
}

const struct settlefs_strategy eof_strategy =
    SETTLEFS_STRATEGY_FIELDS(.name = "eof", .should_complete = should_complete);
