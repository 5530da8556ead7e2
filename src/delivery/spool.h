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
int spool_open(const struct spool *spool);
/* Makes durable the names that came or went before `changed`, in monotonic_ns(). `folder` is open
 * on it. */
int spool_sync_names(struct spool *spool, int folder, int64_t changed);
/* 0 is no limit. */
void spool_set_limit(struct spool *spool, int64_t limit);
/* Counts `growth` more bytes, unless that would pass the limit. */
bool spool_reserve(struct spool *spool, int64_t growth);
/* Counts bytes that are there already, or with a negative `growth`, that are gone. */
void spool_adjust(struct spool *spool, int64_t growth);
/* The most that open files should hold, so that there is room to write while they are delivered. */
int64_t spool_share_of_open_files(const struct spool *spool);

/* How a try at delivery has ended: it has freed `size` bytes, or with a negative one, has failed.
 */
void spool_note_delivery(struct spool *spool, int64_t size);
/* Waits until there is room for `size` more bytes. False at once while delivery is failing, and
 * when it has freed nothing for ten seconds. */
bool spool_await_room(struct spool *spool, int64_t size);
