/* What the watcher has last said of each path, kept in the estate so that the next server says only
 * what is new. There are millions, so each takes 16 bytes. For one thread. */
#pragma once

#include <stdint.h>

#include "util/memory.h"

enum { ROSTER_MARK_BITS = 27 };

struct roster;

/* A mark is the number of a path's place in the roster, or 0 while its value is 0. */
typedef uint32_t roster_mark;

NEVER_NULL struct roster *roster_open(void);
void roster_close(struct roster *roster);

/* A hash of the path that a mark stands for. */
uint64_t roster_key_of(const char *path);
uint64_t roster_key(const struct roster *roster, roster_mark mark);
uint64_t roster_get(const struct roster *roster, roster_mark mark);
void roster_set(struct roster *roster, roster_mark *mark, const char *path, uint64_t value);

/* The mark that the last server had for `path`, or 0. Each is given out once. */
roster_mark roster_inherit(struct roster *roster, const char *path);
/* Drops those that were not asked for. */
void roster_end_inheritance(struct roster *roster);
