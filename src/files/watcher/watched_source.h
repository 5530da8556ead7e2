/* The source as inotify and the timers last showed it, in order to notice completions without
 * rescanning. Only directories that are *awake* are watched: all of them, or those that somebody
 * has looked up in a view. For one thread. */
#pragma once

#include <stdatomic.h>

#include "base/json.h"
#include "files/watcher/hooks.h"
#include "files/watcher/observer.h"

/* Below the source. A longer one counts as an entry that cannot be looked at. */
enum { LONGEST_WATCHED_PATH = 4095 };

struct watched_source;

/* Knows which directories of the views could have an inotify watch on them. */
struct audience {
    void *context;
    bool (*knows)(void *context, const char *directory);
};

/* Borrowed. */
struct watched_source_options {
    struct completion *completion;
    struct hooks *hooks;
    struct bus *bus;
    struct audience audience;
    const atomic_bool *stopping; /* cuts a pass short */
    int source;
};

/* When a directory was looked up. */
struct moment {
    int64_t file_time; /* in ns, as the kernel would have stamped a file */
    int64_t clock_time;
};

/* What is completed when its directory wakes gets its command, but is not announced. A directory
 * that was awake under the last server, or is new in one that is awake, has no such past. */
struct watched_source *watched_source_new(const struct watched_source_options *options);
void watched_source_free(struct watched_source *watched);

/* Readable when there is news; negative if nothing is watched. */
int watched_source_fd(const struct watched_source *watched);
/* Likewise, with POLLPRI. */
int watched_source_mounts_fd(const struct watched_source *watched);
bool watched_source_is_awake(const struct watched_source *watched);
/* Whether inotify could miss a change, so that only rescans can find it. */
bool watched_source_is_blind(const struct watched_source *watched);
/* Whether an entry that cannot be looked at may mend with no event. */
bool watched_source_needs_retry(const struct watched_source *watched);
json_t *watched_source_describe_unreadable(const struct watched_source *watched);
int64_t watched_source_next_due(const struct watched_source *watched);

/* Each of these notes work for watched_source_update. */

void watched_source_touch(struct watched_source *watched, const char *path);
void watched_source_touch_all(struct watched_source *watched);
/* Asks for a rescan if such an entry has mended. */
void watched_source_retry(struct watched_source *watched);
/* What has completed there `since` is announced. */
void watched_source_wake(struct watched_source *watched, const char *path, struct moment since);
/* `observer` may be NULL, and else needs `everything`. */
void watched_source_serve(struct watched_source *watched, bool everything,
                          const struct source_observer *observer);

/* True if the observer asks for another. */
bool watched_source_update(struct watched_source *watched, int64_t now);
