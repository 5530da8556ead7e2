/* What the kernel tells of a local file system, and of how much of a file has reached it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* A number that changes when the file system is unmounted everywhere and mounted again, and is the
 * same in every namespace. 0 if that cannot be told. */
uint64_t disk_mounting(dev_t device);
/* For ext2, ext3 and ext4. False also if that cannot be told. */
bool disk_has_ext4_journal(dev_t device);

/* Waits until a write that is under way has put all its bytes in the file. It may sync them later.
 */
int disk_await_write(int fd);
/* The end of the last block in the stretch that has ever been written out; 0 for none, or a
 * negative errno. Waits for a write to the file that is under way. */
int64_t disk_written_end(int fd, int64_t from, int64_t until);
