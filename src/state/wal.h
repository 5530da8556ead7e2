/* Syncs and checkpoints a database's write-ahead log, each through a connection of its own, so
 * that commits go on meanwhile. */
#pragma once

#include <sqlite3.h>

#include <stdint.h>

#include "base/error.h"
#include "base/os/thread.h"
#include "state/reserve.h"

struct wal;

/* ENOSPC or EIO, for a result of SQLite's and the errno that caused it. */
int sqlite_errno(int code, int cause);

/* For a database that is in WAL mode already. */
int wal_open(const char *path, struct reserve *reserve, struct wal **wal, struct error *error);
/* From here on, follows the commits of `writer`, which are made with `commit_lock` held. */
void wal_follow(struct wal *wal, sqlite3 *writer, struct mutex *commit_lock);
/* Makes the first `wanted` commits durable. Any thread may call, with or without `commit_lock`. */
int wal_sync(struct wal *wal, uint64_t wanted);
/* Waits for a checkpoint if the log is long. Without `commit_lock`, and between transactions. */
void wal_await_room(struct wal *wal);
/* Copies the log into the database now, so that the next commit is its first. With `commit_lock`.
 */
void wal_start_over(struct wal *wal);
/* For `wanted`: how many there have been. */
uint64_t wal_commits(const struct wal *wal);
/* After the last commit, and before the writer is closed. */
void wal_close(struct wal *wal);
