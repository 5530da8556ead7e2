/* Someone who keeps track of all of the source's files. The watcher calls these on its thread, a
 * pass at a time. */
#pragma once

#include "completion/rules.h"

struct source_observer {
    void *context;
    /* Whether it wants to be told. The first pass after that turns true is a whole one. */
    bool (*is_needed)(void *context);
    /* In a `whole` pass every file is seen, and files may be gone that were not told as lost. A
     * pass that turns out to be one is begun again. */
    void (*begin)(void *context, bool whole);
    /* Any regular file that may have changed. Returns its id, or 0. */
    uint64_t (*saw)(void *context, const struct source_file *file,
                    const struct judgement *judgement);
    /* A path that has no regular file any more. */
    void (*lost)(void *context, const char *path);
    /* True asks for another pass at once. */
    bool (*end)(void *context, bool whole);
};
