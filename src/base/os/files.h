/* File system calls that are safe in a tree which other users can change. */
#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdint.h>
#include <sys/stat.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/os/paths.h"

/* Closes *slot unless it is negative, and makes it so. Data that matters is synced before, so
 * close has no error left to report. */
void close_fd(int *slot);
#define AUTO_CLOSE __attribute__((cleanup(close_fd)))
/* Returns *slot and keeps AUTO_CLOSE from closing it. */
int take_fd(int *slot);

void close_directory(DIR **slot);
#define AUTO_CLOSEDIR __attribute__((cleanup(close_directory)))

/* A path that leads to what `fd` is open on, for calls that take no O_PATH descriptor. */
struct fd_path {
    char text[32];
};
struct fd_path fd_path(int fd);
int reopen(int fd, int flags);
/* Where what `fd` is open on is now. False, and empty, if that cannot be told. */
bool fd_target(int fd, char target[PATH_MAX]);
/* How many descriptors this process may have. */
int64_t descriptor_limit(void);

/* Opens `path`, of any length, below `root` and follows no symbolic link. Empty is the root. */
int open_beneath(int root, const char *path, int flags);
/* A directory for the mounting user alone. EPERM if it is another's, or open to others. */
int open_private_directory(int parent, const char *name, bool makes);
/* Whether such a lookup failed because the path leads to nothing, or through a file or a link. */
bool is_not_there(int result);
/* Opens an absolute path with O_PATH, or the nearest directory above it that exists. */
int open_nearest(const char *path);
/* Makes each name in an absolute path durable. */
int sync_ancestors(const char *path);
/* Opens `name` in `directory` for listing. */
int open_listing(int directory, const char *name, DIR **listing);
/* Gives the next entry other than . and .., or NULL at the end. */
int read_entry(DIR *listing, struct dirent **entry);
int make_directories(const char *path, mode_t mode);
/* Fails with EEXIST rather than overwrite. */
int rename_exclusive(int from_directory, const char *from, int to_directory, const char *to);

int write_all(int fd, const void *bytes, size_t size);
int pwrite_all(int fd, const void *bytes, size_t size, int64_t offset);
/* Short only at the end of the file. */
ssize_t pread_all(int fd, void *bytes, size_t size, int64_t offset);
/* Less the NULs at its end, which are the room that a program has mapped and not yet filled. */
int64_t size_without_padding(int fd, int64_t size);
/* Fails with EFBIG past `limit` bytes. */
int read_file(const char *path, size_t limit, struct buffer *contents);

/* What tells a file from any other, as far as stat can. */
struct file_id {
    uint64_t device, inode;
    int64_t birth_ns; /* 0 where the file system keeps none */
};

struct file_status {
    struct stat stat;
    struct file_id id;
};

/* Follows no link. An empty `name` means `directory` itself, which may be any descriptor. */
int file_status_at(int directory, const char *name, struct file_status *status);
/* Past what the kernel has cached of a FUSE or network file system. */
int file_status_afresh(int fd, struct file_status *status);
bool file_id_equals(struct file_id a, struct file_id b);
uint64_t file_id_hash(struct file_id id);
/* Without the device, whose number can change. Part of the state's format. */
uint64_t file_id_lasting_hash(struct file_id id);
int64_t timespec_ns(struct timespec time);
/* 0 while it is fresh: time stamps are coarse, so a change in the same tick would leave it as is.
 */
int64_t trusted_ctime(const struct file_status *status);
