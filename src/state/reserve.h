/* Keeps room on the disk for a database, so that it can be written when the disk is full.
 *
 * The room lies inside the database's three files, since a logger would take any block that was
 * freed for them. SQLite reaches the files through a VFS of this module's, which gives no block
 * back, also at a close. So the room outlasts the server and the mount. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct reserve;

/* Touches no file yet. NULL if SQLite cannot start. */
struct reserve *reserve_new(const char *path);
/* The VFS with which each connection to that database must be opened. */
const char *reserve_vfs(const struct reserve *reserve);
/* Takes what room it can get, for a database that is sound and has its log. */
int reserve_start(struct reserve *reserve);
/* Replaces the room that has been used. False if the log is near the end of its own, and must start
 * over. Between commits. */
bool reserve_top_up(struct reserve *reserve);
/* Whether a large transaction may find no room beyond the reserve. */
bool reserve_is_disk_short(const struct reserve *reserve);
/* Writes the log's bytes over themselves, so that the next sync covers them all. While no one else
 * writes it. */
int reserve_rewrite_log(struct reserve *reserve);
/* After the last connection has closed: closing any descriptor of a file ends SQLite's locks. */
void reserve_free(struct reserve *reserve);
