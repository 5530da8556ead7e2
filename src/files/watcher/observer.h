/* Someone who keeps track of all of the source's files. The watcher calls these on its thread, a
 * pass at a time. */
#pragma once

#include "files/completion/rules.h"

/* What inotify has told of a file since it was last seen. */
enum activity {
    ACTIVITY_UNKNOWN,
    ACTIVITY_NO_WRITE, /* it was renamed, or its attributes were changed, and nothing else */
    ACTIVITY_WRITE,    /* it may have been written */
    ACTIVITY_MODIFY,   /* it was written or truncated, or only its modification time was set */
};

struct sighting {
    uint64_t id; /* or 0 */
    /* The id may change yet. The observer publishes EVENT_CHANGED when it knows. */
    bool is_undecided;
};

struct source_observer {
    void *context;
    /* Whether it wants to be told. The first pass after that turns true is a whole one. */
    bool (*is_needed)(void *context);
    /* In a `whole` pass every file is seen, and files may be gone that were not told as lost. A
     * pass that turns out to be one is begun again. */
    void (*begin)(void *context, bool whole);
    /* Any regular file that may have changed. `sighting` starts zeroed. */
    void (*saw)(void *context, const struct source_file *file, const struct judgement *judgement,
                enum activity activity, struct sighting *sighting);
    /* A path that has no regular file any more. */
    void (*lost)(void *context, const char *path);
    /* The files below these are not told as lost. Those that have moved are seen again. */
    void (*lost_directory)(void *context, const char *path);
    void (*moved_directory)(void *context, const char *from, const char *to);
    /* True asks for another pass at once. */
    bool (*end)(void *context, bool whole);
};
