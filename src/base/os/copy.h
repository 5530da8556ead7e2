/* Putting a copy of a file in place, so that it lasts. A call ends with ECANCELED once `stopping`,
 * which may be NULL, is set. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

/* Borrows everything. All that follows `temporary` is optional. */
struct copy {
    int from;                  /* open for reading */
    const struct stat *status; /* the size to copy; and the copy's owner, mode and times */
    int directory;
    const char *temporary; /* what has this name is removed */
    const char *name;      /* without one, the copy stays under the temporary name */
    bool replaces;         /* else EEXIST if the name is taken */
    bool may_link;         /* the original is synced and never changes */
    bool compares;         /* EBADMSG unless the copy reads back the same */
    uid_t spender;         /* whose quota and right to reserved blocks apply */
    const atomic_bool *stopping;
    /* Writes the bytes, instead of a plain copy that keeps holes. */
    int (*fill)(const struct copy *copy, int to);
    /* Called once the copy is whole and synced, before it gets its name. */
    int (*prepare)(const struct copy *copy);
    void *context;
};

/* Leaves nothing behind if it fails. EBUSY if the original has fewer bytes. The caller syncs the
 * directory, which it may do once for many. */
int copy_into_place(const struct copy *copy);
/* Gives `to` the owner and mode in `status`, and the ACL of `from`. */
int copy_access(int from, int to, const struct stat *status);
/* 1 if both have the same bytes, else 0. */
int copy_is_same(int a, int b, const atomic_bool *stopping);
