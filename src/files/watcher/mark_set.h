/* Marks of announced.h, found by their paths, at about six bytes each. A set starts zeroed. */
#pragma once

#include "files/watcher/announced.h"

struct mark_set {
    struct stamped_mark *cells;
    uint32_t size, count;
};

/* Only the low bits of a `stamp` count: enough to tell a scan from the 31 before. */
void mark_set_add(struct mark_set *set, const struct announced *announced, announced_mark mark,
                  unsigned stamp);
/* Takes out the mark of `path`; 0 if there is none. */
announced_mark mark_set_take(struct mark_set *set, const struct announced *announced,
                             const char *path);
/* These two also give the marks back to `announced`. */
void mark_set_keep_stamped(struct mark_set *set, struct announced *announced, unsigned stamp);
void mark_set_clear(struct mark_set *set, struct announced *announced);
