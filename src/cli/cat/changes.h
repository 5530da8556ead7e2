/* Hears of changes in the directories of logs, by inotify. What is written underneath a mount
 * raises no event in it, so such a mount is asked for an instance that watches its source. */
#pragma once

#include "cli/cat/logs.h"

struct watch_group;

/* Starts zeroed, but for a negative `mounts`. */
struct changes {
    int mounts; /* tells of new ones */
    ARRAY(struct watch_group *) groups;
    bool is_deaf; /* to some directory, so the caller must look by itself */
    bool is_remote, has_warned;
};

/* Starts zeroed. */
struct news {
    struct strings paths; /* of files that were written to, or have got their names */
    struct hash hashes;   /* of those */
    bool has_names;       /* that have come or gone, other than temporary ones */
    bool needs_search;    /* directories have changed, or events are lost */
};

/* True if any is new, so that what has changed there since it was searched is not heard of. */
bool changes_watch(struct changes *changes, const struct logs *logs, bool awaits_mount);
/* Until there is news, `stop` is readable, standard output is closed, or `deadline`, which is
 * monotonic. False for the second and third. */
bool changes_wait(struct changes *changes, int stop, int64_t deadline, struct news *news);
void changes_free(struct changes *changes);
void news_free(struct news *news);
#define AUTO_NEWS __attribute__((cleanup(news_free)))
