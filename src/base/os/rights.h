/* Root acts for each user with that user's rights. Whatever uses a name that users control, or puts
 * their bytes somewhere else, asks here. Any thread may call.
 *
 *   - A link is followed only if it is root's or the mounting user's.
 *   - A copy is open to no one who could not reach its original.
 *   - Only a file's owner, its directory's owner or root speaks for that file. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

#include "base/buffer.h"

/* Root and the mounting user. */
bool rights_is_trusted(uid_t user);
/* Whether a name that `speaker` owns may count for a file of `owner`'s in the open `directory`.
 * Whoever may write a directory that is not sticky could as well remove the file, and so counts. */
bool rights_speaks_for(uid_t speaker, uid_t owner, int directory);

/* A directory on the way to a file. */
struct gate {
    char *name;
    uid_t owner;
    gid_t group;
    mode_t mode; /* without the group's part if an ACL has a say in that */
};

/* The directories from a root, whose name is empty, down to a file. */
struct way {
    struct gate *items;
    size_t count, capacity;
};

void way_add(struct way *way, const char *name, int directory);
/* To the `directory` below `root`. One that cannot be looked at counts as closed to all. */
void way_find(int root, const char *directory, struct way *way);
/* Whether whoever owns a directory on `way` that is closed to others, owns one on `other` too. */
bool way_is_owned_like(const struct way *way, const struct way *other);
void way_free(struct way *way);
#define AUTO_WAY __attribute__((cleanup(way_free)))

/* The bits of `mode` for its group and others that `limit` gives to the same people. */
mode_t rights_within(mode_t mode, mode_t limit, bool is_same_group);
/* Turns the status of a file, open as `fd`, into that for a copy which lies elsewhere. */
void rights_narrow(const struct way *way, int fd, struct stat *status);
/* The mode for a copy that has no ACL: it gives no one more than the ACL of `fd` does. */
mode_t rights_without_acl(int fd, const struct stat *status);
/* Whether others than its owner and group may read a file of that status. */
bool rights_is_public(const struct stat *status);

/* Opens each part of a path without following it: `name` in `parent`, which is at `path`. */
struct follower {
    int (*open)(int parent, const char *name, const char *path, const void *context);
    const void *context;
};

/* Goes along an absolute path, and returns the descriptor of its end. ELOOP for another user's
 * link. `reached` is replaced by where it has stopped, with no link on the way there. */
int rights_follow(const char *path, struct follower follower, char **reached);
/* Opens the absolute `path` of a directory, and with `makes`, makes what is missing. Such a one
 * that has the name of one on `way`, which may be NULL, is as closed as that. ELOOP for another
 * user's link. */
int rights_open_directory(const char *path, bool makes, const struct way *way);
/* Makes such a directory, and does nothing for any other name. */
int rights_make_closed(const struct way *way, int parent, const char *name);
/* `mode` is for its group and others, who get nothing if it cannot have that owner and group. */
int rights_give_directory(int fd, uid_t owner, gid_t group, mode_t mode);

/* As realpath, but ELOOP for another user's link in any part. */
int rights_resolve(const char *path, char **resolved);
/* Whether a mode gives a user who has no process here the `wanted` ones of S_IRWXO. `group` counts
 * only for one whom the system does not know. May wait for a name service. */
bool rights_allows(const struct stat *status, uid_t user, gid_t group, mode_t wanted);
