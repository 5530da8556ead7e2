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

/* Whether its ACL gives some user or group less than `mode` gives to others. */
static bool acl_shuts_out(int fd, mode_t mode)
{
    struct {
        struct posix_acl_xattr_header header;
        struct posix_acl_xattr_entry entries[128];
    } acl = {0};
    if (getxattr(fd_path(fd).text, "system.posix_acl_access", &acl, sizeof acl) < 0)
        return errno == ERANGE;
    for (size_t i = 0; i < sizeof acl.entries / sizeof *acl.entries; i++)
        if ((le16toh(acl.entries[i].e_tag) & (ACL_USER | ACL_GROUP_OBJ | ACL_GROUP | ACL_MASK)) &&
            (mode & 07 & ~(mode_t)le16toh(acl.entries[i].e_perm)))
            return true;
    return false;
}

void way_add(struct way *way, const char *name, int directory)
{
    struct stat status = {.st_uid = geteuid(), .st_mode = 0700};
    if (directory >= 0 && fstat(directory, &status) == 0 && has_acl(directory) &&
        (!(status.st_mode & S_IXOTH) || acl_shuts_out(directory, status.st_mode & 05)))
        status.st_mode &= 0700;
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

static void pass_gate(const struct gate *gate, struct stat *status)
{
    const bool lets_group = gate->mode & S_IXGRP;
    mode_t group = status->st_mode & 070;
    mode_t others = status->st_mode & 07;
    if (gate->mode & S_IXOTH) {
        others = lets_group || status->st_gid == gate->group ? others : 0;
        group = lets_group ? group : 0;
    } else if (lets_group && status->st_gid != gate->group) { /* they read it as others */
        group &= others << 3;
        others = 0;
        status->st_gid = gate->group;
    } else {
        group = lets_group ? group : 0;
        others = 0;
    }
    status->st_mode = (status->st_mode & ~(mode_t)077) | group | others;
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

static int open_step(int parent, const char *name, bool makes, const struct way *way)
{
    int fd = checked_fd(openat(parent, name, O_PATH | O_NOFOLLOW | O_CLOEXEC));
    if (fd != -ENOENT || !makes)
        return fd;
    int result = make_directory(parent, name, way);
    return result < 0 ? result : checked_fd(openat(parent, name, O_PATH | O_NOFOLLOW | O_CLOEXEC));
}

int rights_open_directory(const char *path, bool makes, const struct way *way)
{
    AUTO_FREE char *names = xstrdup(path);
    AUTO_CLOSE int fd = checked_fd(open("/", O_PATH | O_CLOEXEC));
    int links = 0;
    for (char *rest = names, *name; fd >= 0 && (name = strsep(&rest, "/"));) {
        struct stat status;
        char target[PATH_MAX] = "";
        AUTO_CLOSE int next = open_step(fd, *name ? name : ".", makes, way);
        if (next < 0 || fstat(next, &status) < 0)
            return next < 0 ? next : last_error();
        if (!S_ISLNK(status.st_mode)) {
            close_fd(&fd);
            fd = take_fd(&next);
            continue;
        }
        if (!rights_is_trusted(status.st_uid) || ++links > MOST_LINKS)
            return -ELOOP;
        if (readlinkat(next, "", target, sizeof target - 1) < 0)
            return last_error();
        if (*target == '/') {
            close_fd(&fd);
            fd = checked_fd(open("/", O_PATH | O_CLOEXEC));
        }
        rest = xasprintf("%s/%s", target, rest ? rest : "");
        free(names);
        names = rest;
    }
    return fd < 0 ? fd : checked_fd(openat(fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

int rights_resolve(const char *path, char **resolved)
{
    char text[PATH_MAX] = "";
    if (*path != '/' && !getcwd(text, sizeof text))
        return last_error();
    AUTO_FREE char *whole = path_join(text, path);
    for (int links = 0; links < MOST_LINKS; links++) {
        struct stat status;
        AUTO_FREE char *parent = path_directory(whole);
        AUTO_CLOSE int directory = rights_open_directory(parent, false, NULL);
        AUTO_CLOSE int fd =
            directory < 0 ? directory : open_step(directory, path_name(whole), false, NULL);
        if (fd < 0 || fstat(fd, &status) < 0 || !fd_target(directory, text))
            return fd < 0 ? fd : last_error();
        if (!S_ISLNK(status.st_mode)) {
            *resolved = path_join(text, path_name(whole));
            return 0;
        }
        char target[PATH_MAX] = "";
        if (!rights_is_trusted(status.st_uid))
            break;
        if (readlinkat(fd, "", target, sizeof target - 1) < 0)
            return last_error();
        free(whole);
        whole = path_join(*target == '/' ? "" : text, target);
    }
    return -ELOOP;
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
