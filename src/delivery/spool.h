/* The folder in which files wait for a remote store, and its count of their bytes. Any thread may
 * call. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "util/memory.h"

#define SPOOL_NAME "settlefs-spool"

struct spool;

/* Does not make the folder. */
NEVER_NULL struct spool *spool_new(const char *state_path);
void spool_free(struct spool *spool);
/* Absolute. */
NEVER_NULL const char *spool_path(const struct spool *spool);
/* 0 is no limit. */
void spool_set_limit(struct spool *spool, int64_t limit);
/* Counts `growth` more bytes, unless that would pass the limit. */
bool spool_reserve(struct spool *spool, int64_t growth);
/* Counts bytes that are there already, or with a negative `growth`, that are gone. */
void spool_adjust(struct spool *spool, int64_t growth);
