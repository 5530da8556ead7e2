/* Notices completions as they happen. It watches all of the source while on.completed, a follower
 * or the observer needs that, and else only what has been looked up in a view. Any thread may call.
 */
#pragma once

#include "base/waiter.h"
#include "files/watcher/watched_source.h"

struct watcher;

/* EVENT_COMPLETED is published on the watcher's thread. */
struct watcher *watcher_new(struct completion *completion, struct clock *clock, int source,
                            const char *mountpoint, struct bus *bus, struct audience audience);
/* Before watcher_start. Borrows `observer`. */
void watcher_set_observer(struct watcher *watcher, const struct source_observer *observer);
/* Once the mount is usable, since commands go through it. */
void watcher_start(struct watcher *watcher);
/* Adds a follower without waiting. One of the last server, added before watcher_start, gets what
 * has completed since. */
void watcher_add_follower(struct watcher *watcher);
/* For a server that is about to leave: lets running commands end, and starts no more. */
void watcher_stop_commands(struct watcher *watcher);
/* Stop the clock first. */
void watcher_stop(struct watcher *watcher);
/* Once it has stopped and nothing publishes any more. */
void watcher_free(struct watcher *watcher);

/* Adds a follower, and returns once every later completion will be announced. */
void watcher_follow(struct watcher *watcher);
void watcher_unfollow(struct watcher *watcher);
/* Judges every file again, after a reload or a step back in time. */
void watcher_refresh(struct watcher *watcher);
/* Returns once all that has happened so far is announced, and its commands have had a try or
 * `patience` is used up. */
void watcher_settle(struct watcher *watcher, int64_t patience);
/* Waits until the observer has been told of all that has happened so far. See base/waiter.h. */
bool watcher_await(struct watcher *watcher, struct waiter *waiter);
json_t *watcher_describe_hooks(struct watcher *watcher);
/* Returns once all that has happened so far is announced, or after `patience`. */
void watcher_catch_up(struct watcher *watcher, int64_t patience);
/* The entries of the source that cannot be looked at. */
json_t *watcher_describe_unreadable(struct watcher *watcher);
