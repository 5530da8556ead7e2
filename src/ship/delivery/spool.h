/* The folder in which files wait for a remote store, and its count of their bytes. Any thread may
 * call.
 *
 * So that one user's files cannot fill it for everybody, each has a share of the limit: half while
 * a store refuses a file of theirs, else nine tenths, and all of it for the mount's own user. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/memory.h"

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
/* Counts `growth` more bytes, unless that would pass the limit or the user's share. */
bool spool_take(struct spool *spool, uid_t user, int64_t growth);
/* Counts bytes that are there already, or with a negative `growth`, that are gone. */
void spool_count(struct spool *spool, uid_t user, int64_t growth);
/* The most that open files should hold, so that there is room to write while they are delivered. */
int64_t spool_share_of_open_files(const struct spool *spool);

/* Takes a file's bytes off the count. */
void spool_note_delivery(struct spool *spool, uid_t user, int64_t size);
/* Counts bytes as refused by a store that works, or with a negative `growth`, as no longer so. */
void spool_note_refusal(struct spool *spool, uid_t user, int64_t growth);
/* A store is down. It holds until the next delivery. */
void spool_note_outage(struct spool *spool);
/* Waits until the user has room for `size` more bytes. False at once during an outage or if refused
 * files take that room, and when delivery has made none for ten seconds. */
bool spool_await_share(struct spool *spool, uid_t user, int64_t size);
