/* The source as inotify and the timers last showed it, in order to notice completions without
 * rescanning. For one thread. */
#pragma once

#include "completion/hooks.h"

struct completion_listener {
    void (*completed)(const char *path, int64_t size, void *context);
    void *context;
};

struct watched_tree;

/* Scans the source. What is completed already gets its command, but is not announced. */
struct watched_tree *watched_tree_new(struct completion *completion, struct hooks *hooks,
                                      int source, struct completion_listener listener);
void watched_tree_free(struct watched_tree *tree);

/* Readable when there is news; negative without inotify. */
int watched_tree_fd(const struct watched_tree *tree);
/* Whether some directory has no watch, so that only rescans can find changes. */
bool watched_tree_is_blind(const struct watched_tree *tree);
int64_t watched_tree_next_due(const struct watched_tree *tree);

/* Each of these notes work for watched_tree_update. */
void watched_tree_read_events(struct watched_tree *tree);
void watched_tree_touch(struct watched_tree *tree, const char *path);
void watched_tree_touch_all(struct watched_tree *tree);

void watched_tree_update(struct watched_tree *tree, int64_t now);
