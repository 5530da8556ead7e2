/* The source as inotify and the timers last showed it, in order to notice completions without
 * rescanning. For one thread. */
#pragma once

#include "completion/hooks.h"
#include "completion/observer.h"

struct watched_source;

/* Scans the source. What is completed already gets its command, but is not announced,
 * unless the last server was watching and had not announced it. */
struct watched_source *watched_source_new(struct completion *completion, struct hooks *hooks,
                                          int source, struct bus *bus,
                                          const struct source_observer *observer);
void watched_source_free(struct watched_source *watched);
/* Says that nobody is watching, so that the next scan announces nothing. */
void watched_source_forget(struct completion *completion);

/* Readable when there is news; negative without inotify. */
int watched_source_fd(const struct watched_source *watched);
/* Whether some directory has no watch, so that only rescans can find changes. */
bool watched_source_is_blind(const struct watched_source *watched);
int64_t watched_source_next_due(const struct watched_source *watched);

/* Each of these notes work for watched_source_update. */

void watched_source_touch(struct watched_source *watched, const char *path);
void watched_source_touch_all(struct watched_source *watched);

/* `observer` may be NULL, here and above. */
void watched_source_observe(struct watched_source *watched, const struct source_observer *observer);
/* True if the observer asks for another. */
bool watched_source_update(struct watched_source *watched, int64_t now);
