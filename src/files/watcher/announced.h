/* What the watcher has last said of each path, kept in the shared state so that the next server
 * says only what is new. There are millions, so each takes 16 bytes. For one thread. */
#pragma once

#include <stdint.h>

#include "base/memory.h"

enum { ANNOUNCED_MARK_BITS = 27 };

struct announced;

/* A mark is the number of a path's slot, or 0 while its value is 0. */
typedef uint32_t announced_mark;

NEVER_NULL struct announced *announced_open(void);
void announced_close(struct announced *announced);

/* A hash of the path that a mark stands for. */
uint64_t announced_key_of(const char *path);
uint64_t announced_key(const struct announced *announced, announced_mark mark);
uint64_t announced_get(const struct announced *announced, announced_mark mark);
void announced_set(struct announced *announced, announced_mark *mark, const char *path,
                   uint64_t value);

/* The mark that the last server had for `path`, or 0. Each is given out once. */
announced_mark announced_inherit(struct announced *announced, const char *path);
/* Drops those that were not asked for. */
void announced_end_inheritance(struct announced *announced);
