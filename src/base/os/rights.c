#include "base/os/rights.h"

#include <endian.h>
#include <grp.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <pwd.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/os/files.h"
#include "base/text.h"

enum { MOST_LINKS = 40 }; /* as in the kernel */

bool rights_is_trusted(uid_t user)
{
    return user == 0 || user == geteuid();
}

bool rights_speaks_for(uid_t speaker, uid_t owner, int directory)
{
    struct stat status;
    return speaker == owner || rights_is_trusted(speaker) ||
           (fstat(directory, &status) == 0 &&
            (speaker == status.st_uid || !(status.st_mode & S_ISVTX)));
}

static bool has_acl(int fd)
{
    return getxattr(fd_path(fd).text, "system.posix_acl_access", NULL, 0) > 0;
}

struct stored_acl {
    struct posix_acl_xattr_header header;
    struct posix_acl_xattr_entry entries[128];
};

/* Whether its ACL gives some user or group less than `mode` gives to others. */
static bool acl_shuts_out(int fd, mode_t mode)
{
    struct stored_acl acl = {0};
    if (getxattr(fd_path(fd).text, "system.posix_acl_access", &acl, sizeof acl) < 0)
        return errno == ERANGE;
    for (size_t i = 0; i < sizeof acl.entries / sizeof *acl.entries; i++)
        if ((le16toh(acl.entries[i].e_tag) & (ACL_USER | ACL_GROUP_OBJ | ACL_GROUP | ACL_MASK)) &&
            (mode & 07 & ~(mode_t)le16toh(acl.entries[i].e_perm)))
            return true;
    return false;
}

mode_t rights_without_acl(int fd, const struct stat *status)
{
    struct stored_acl acl = {0};
    mode_t mode = status->st_mode;
    if (getxattr(fd_path(fd).text, "system.posix_acl_access", &acl, sizeof acl) < 0)
        return errno == ENODATA || errno == EOPNOTSUPP ? mode : mode & ~(mode_t)077;
    const mode_t mask = mode >> 3 & 07;
    for (size_t i = 0; i < sizeof acl.entries / sizeof *acl.entries; i++) {
        const unsigned tag = le16toh(acl.entries[i].e_tag);
        const mode_t denied = 07 & ~(mask & le16toh(acl.entries[i].e_perm));
        /* One whom it names may be in the group, or among the others. */
        const bool is_user = tag == ACL_USER && le32toh(acl.entries[i].e_id) != status->st_uid;
        if (is_user || tag == ACL_GROUP_OBJ)
            mode &= ~(denied << 3);
        if (is_user || tag == ACL_GROUP)
            mode &= ~denied;
    }
    return mode;
}

void way_add(struct way *way, const char *name, int directory)
{
    struct stat status = {.st_uid = geteuid(), .st_mode = 0700};
    if (directory >= 0 && fstat(directory, &status) == 0 && has_acl(directory) &&
        (!(status.st_mode & S_IXOTH) || acl_shuts_out(directory, status.st_mode & 05)))
        status.st_mode &= 0700;
    if (directory >= 0 && !(status.st_mode & S_IROTH) && has_acl(directory))
        status.st_mode &= ~(mode_t)S_IRGRP; /* which is the mask */
    ARRAY_PUSH(way,
               ((struct gate){xstrdup(name), status.st_uid, status.st_gid, status.st_mode & 0777}));
}

void way_find(int root, const char *directory, struct way *way)
{
    AUTO_FREE char *names = xstrdup(directory);
    AUTO_CLOSE int fd = open_beneath(root, "", O_PATH | O_DIRECTORY);
    way_add(way, "", fd);
    for (char *rest = *names ? names : NULL, *name; (name = strsep(&rest, "/"));) {
        int next = fd < 0 ? fd : open_beneath(fd, name, O_PATH | O_DIRECTORY);
        close_fd(&fd);
        fd = next;
        way_add(way, name, fd);
    }
}

bool way_is_owned_like(const struct way *way, const struct way *other)
{
    for (size_t i = 0; i < way->count; i++) {
        bool is_known = rights_is_trusted(way->items[i].owner) || (way->items[i].mode & S_IXOTH);
        for (size_t j = 0; j < other->count; j++)
            is_known |= other->items[j].owner == way->items[i].owner;
        if (!is_known)
            return false;
    }
    return true;
}

void way_free(struct way *way)
{
    for (size_t i = 0; i < way->count; i++)
        free(way->items[i].name);
    free(way->items);
    *way = (struct way){0};
}

mode_t rights_within(mode_t mode, mode_t limit, bool is_same_group)
{
    /* A group may have less than others, as under 0705. */
    const mode_t everyone = limit & limit >> 3 & 07;
    return mode & 077 & (is_same_group ? limit : everyone << 3 | everyone);
}

static void pass_gate(const struct gate *gate, struct stat *status)
{
    const mode_t passed = (gate->mode & S_IXGRP ? 070 : 0) | (gate->mode & S_IXOTH ? 07 : 0);
    const bool is_same_group = status->st_gid == gate->group;
    const bool takes_group = passed == 070;
    status->st_mode = (status->st_mode & ~(mode_t)077) |
                      (takes_group ? rights_within(passed, status->st_mode, is_same_group)
                                   : rights_within(status->st_mode, passed, is_same_group));
    status->st_gid = takes_group ? gate->group : status->st_gid;
}

void rights_narrow(const struct way *way, int fd, struct stat *status)
{
    bool is_open = true;
    for (size_t i = 0; i < way->count; i++) {
        pass_gate(&way->items[i], status);
        is_open &= (way->items[i].mode & 011) == 011;
    }
    /* The group's part is then the mask for all whom it names. With an empty mask the kernel skips
     * the ACL, so those whom it shuts out would count as others. */
    if (!is_open && has_acl(fd))
        status->st_mode &= ~(mode_t)(acl_shuts_out(fd, status->st_mode) ? 077 : 070);
}

bool rights_is_public(const struct stat *status)
{
    return status->st_mode & S_IROTH;
}

static const struct gate *closed_gate(const struct way *way, const char *name)
{
    for (size_t i = 0; way && i < way->count; i++)
        if (text_equals(way->items[i].name, name) && (way->items[i].mode & 055) != 055)
            return &way->items[i];
    return NULL;
}

/* An ordinary user cannot give a directory away, and some file systems have no owners or modes. */
int rights_give_directory(int fd, uid_t owner, gid_t group, mode_t mode)
{
    const bool is_theirs = fchown(fd, owner, group) == 0;
    int result = checked(fchmod(fd, S_IRWXU | (is_theirs ? mode : 0)));
    return result == -EPERM || result == -EOPNOTSUPP ? 0 : result;
}

int rights_make_closed(const struct way *way, int parent, const char *name)
{
    const struct gate *gate = closed_gate(way, name);
    struct stat status;
    if (!gate || mkdirat(parent, name, 0700) < 0)
        return !gate || errno == EEXIST ? 0 : last_error();
    AUTO_CLOSE int fd = open_beneath(parent, name, O_RDONLY | O_DIRECTORY);
    if (fd < 0 || fstat(fd, &status) < 0)
        return fd < 0 ? fd : last_error();
    if (status.st_nlink > 2 || !rights_is_trusted(status.st_uid)) /* another was swapped in */
        return 0;
    return rights_give_directory(fd, gate->owner, gate->group, gate->mode & 055);
}

static int make_directory(int parent, const char *name, const struct way *way)
{
    int result = rights_make_closed(way, parent, name);
    return result < 0 || mkdirat(parent, name, 0755) == 0 || errno == EEXIST ? result
                                                                             : last_error();
}

static int open_part(int parent, const char *name)
{
    return checked_fd(openat(parent, name, O_PATH | O_NOFOLLOW | O_CLOEXEC));
}

static char *step_into(const char *directory, const char *name)
{
    if (!text_equals(name, ".."))
        return *name && !is_dot_name(name) ? path_join(directory, name) : xstrdup(directory);
    return strrchr(directory, '/') == directory ? xstrdup("/") : path_directory(directory);
}

/* 1 with a link's target, or 0 for anything else. */
static int read_trusted_link(int fd, char target[PATH_MAX])
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return last_error();
    if (!S_ISLNK(status.st_mode))
        return 0;
    if (!rights_is_trusted(status.st_uid))
        return -ELOOP;
    return readlinkat(fd, "", target, PATH_MAX - 1) < 0 ? last_error() : 1;
}

int rights_follow(const char *path, struct follower follower, char **reached)
{
    AUTO_FREE char *names = xstrdup(path);
    AUTO_CLOSE int fd = open_part(AT_FDCWD, "/");
    int links = 0;
    replace_string(reached, "/");
    for (char *rest = names, *name; fd >= 0 && (name = strsep(&rest, "/"));) {
        char target[PATH_MAX] = "";
        AUTO_FREE char *directory = *reached;
        *reached = step_into(directory, name);
        AUTO_CLOSE int next = follower.open(fd, *name ? name : ".", *reached, follower.context);
        int is_link = next < 0 ? next : read_trusted_link(next, target);
        if (is_link < 0)
            return is_link;
        if (!is_link) {
            close_fd(&fd);
            fd = take_fd(&next);
            continue;
        }
        if (++links > MOST_LINKS)
            return -ELOOP;
        replace_string(reached, *target == '/' ? "/" : directory);
        if (*target == '/') {
            close_fd(&fd);
            fd = open_part(AT_FDCWD, "/");
        }
        rest = rest ? xasprintf("%s/%s", target, rest) : xstrdup(target);
        free(names);
        names = rest;
    }
    return take_fd(&fd);
}

static int open_existing(int parent, const char *name, const char *path UNUSED,
                         const void *context UNUSED)
{
    return open_part(parent, name);
}

static int open_or_make(int parent, const char *name, const char *path UNUSED, const void *way)
{
    int fd = open_part(parent, name);
    if (fd != -ENOENT)
        return fd;
    int result = make_directory(parent, name, way);
    return result < 0 ? result : open_part(parent, name);
}

int rights_open_directory(const char *path, bool makes, const struct way *way)
{
    AUTO_FREE char *reached = NULL;
    AUTO_CLOSE int fd =
        rights_follow(path, (struct follower){makes ? open_or_make : open_existing, way}, &reached);
    return fd < 0 ? fd : checked_fd(openat(fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

int rights_resolve(const char *path, char **resolved)
{
    char start[PATH_MAX] = "";
    if (*path != '/' && !getcwd(start, sizeof start))
        return last_error();
    AUTO_FREE char *whole = path_join(start, path);
    AUTO_FREE char *reached = NULL;
    AUTO_CLOSE int fd = rights_follow(whole, (struct follower){open_existing, NULL}, &reached);
    if (fd < 0)
        return fd;
    *resolved = xstrdup(reached);
    return 0;
}

static bool is_member(uid_t user, gid_t assumed, gid_t group)
{
    char storage[16384];
    struct passwd entry;
    struct passwd *found = NULL;
    if (getpwuid_r(user, &entry, storage, sizeof storage, &found) != 0 || !found)
        return assumed == group;
    int count = NGROUPS_MAX;
    AUTO_FREE gid_t *groups = xcalloc(NGROUPS_MAX, sizeof *groups);
    if (getgrouplist(entry.pw_name, entry.pw_gid, groups, &count) < 0)
        return false;
    while (count > 0 && groups[count - 1] != group)
        count--;
    return count > 0;
}

bool rights_allows(const struct stat *status, uid_t user, gid_t group, mode_t wanted)
{
    if (rights_is_trusted(user))
        return true;
    int shift = status->st_uid == user ? 6 : is_member(user, group, status->st_gid) ? 3 : 0;
    return (status->st_mode >> shift & wanted) == wanted;
}
