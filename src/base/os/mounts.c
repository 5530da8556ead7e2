#include "base/os/mounts.h"

#include <inttypes.h>
#include <limits.h>
#include <mntent.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/os/files.h"
#include "base/os/process.h"
#include "base/text.h"

static unsigned option_number(const struct mntent *entry, const char *name)
{
    const char *option = hasmntopt(entry, name);
    return option && option[strlen(name)] ? (unsigned)strtoul(option + strlen(name) + 1, NULL, 10)
                                          : 0;
}

int mount_find(const char *path, char **mountpoint, uid_t *user, gid_t *group)
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    if (!table)
        return last_error();
    char storage[3 * PATH_MAX];
    size_t longest = 0;
    for (struct mntent entry; getmntent_r(table, &entry, storage, sizeof storage);) {
        if (!path_below(entry.mnt_dir, path) || strlen(entry.mnt_dir) < longest)
            continue;
        longest = strlen(entry.mnt_dir);
        replace_string(mountpoint,
                       text_equals(entry.mnt_type, "fuse.settlefs") ? entry.mnt_dir : NULL);
        *user = option_number(&entry, "user_id");
        *group = option_number(&entry, "group_id");
    }
    endmntent(table);
    return *mountpoint ? 0 : -ENOENT;
}

uint64_t mount_number(const char *path)
{
    struct statx status; /* asked for nothing, so that no daemon has to answer */
    return statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, 0, &status) < 0
               ? 0
               : makedev(status.stx_dev_major, status.stx_dev_minor);
}

/* The first of a device is the mount itself, and the rest are bind mounts. */
static bool is_new_device(const char *mountpoint, struct strings *devices)
{
    uint64_t number = mount_number(mountpoint);
    AUTO_FREE char *device = xasprintf("%" PRIu64, number);
    size_t known = devices->count;
    return number == 0 || strings_intern(devices, device) == known;
}

int mounts_list(uid_t user, struct strings *mountpoints)
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    if (!table)
        return last_error();
    char storage[3 * PATH_MAX];
    AUTO_STRINGS struct strings devices = {0};
    for (struct mntent entry; getmntent_r(table, &entry, storage, sizeof storage);)
        if (text_equals(entry.mnt_type, "fuse.settlefs") &&
            (user == 0 || user == option_number(&entry, "user_id")) &&
            is_new_device(entry.mnt_dir, &devices))
            strings_add(mountpoints, entry.mnt_dir);
    endmntent(table);
    return 0;
}

/* Any user can give a mount any source's name. */
static bool speaks_for_source(const struct mntent *entry)
{
    uid_t user = option_number(entry, "user_id");
    struct stat status;
    return user == 0 || user == geteuid() ||
           (lstat(entry->mnt_fsname, &status) == 0 && status.st_uid == user);
}

int mount_find_by_source(const char *path, char **mounted)
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    if (!table)
        return last_error();
    char storage[3 * PATH_MAX];
    AUTO_STRINGS struct strings devices = {0};
    AUTO_FREE char *found = NULL;
    size_t longest = 0;
    bool several = false;
    for (struct mntent entry; getmntent_r(table, &entry, storage, sizeof storage);) {
        if (!text_equals(entry.mnt_type, "fuse.settlefs") || *entry.mnt_fsname != '/')
            continue;
        const char *below = path_below(entry.mnt_fsname, path);
        size_t length = strlen(entry.mnt_fsname);
        if (!below || length < longest || !speaks_for_source(&entry) ||
            !is_new_device(entry.mnt_dir, &devices))
            continue;
        several = length == longest;
        longest = length;
        free(found);
        found = path_join(entry.mnt_dir, below);
    }
    endmntent(table);
    if (!found || several)
        return found ? -ENOTUNIQ : -ENOENT;
    *mounted = xstrdup(found);
    return 0;
}

static const struct {
    const char *on, *off;
    unsigned long flag;
} flag_words[] = {
    {"ro", "rw", MS_RDONLY},          {"nosuid", "suid", MS_NOSUID},
    {"nodev", "dev", MS_NODEV},       {"noexec", "exec", MS_NOEXEC},
    {"noatime", "atime", MS_NOATIME}, {"sync", "async", MS_SYNCHRONOUS},
    {"dirsync", "", MS_DIRSYNC},      {"nosymfollow", "symfollow", MS_NOSYMFOLLOW},
};

unsigned long mount_flags_of(const struct strings *options, unsigned long flags)
{
    for (size_t i = 0; i < options->count; i++) {
        for (size_t k = 0; k < COUNT_OF(flag_words); k++) {
            if (text_equals(options->items[i], flag_words[k].on))
                flags |= flag_words[k].flag;
            else if (text_equals(options->items[i], flag_words[k].off))
                flags &= ~flag_words[k].flag;
        }
    }
    return flags;
}

int mount_get_flags(const char *path, unsigned long *flags)
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    if (!table)
        return last_error();
    char storage[3 * PATH_MAX];
    int result = -ENOENT;
    for (struct mntent entry; getmntent_r(table, &entry, storage, sizeof storage);) {
        if (!text_equals(entry.mnt_dir, path))
            continue;
        result = text_equals(entry.mnt_type, "fuse.settlefs") ? 0 : -ENOENT;
        *flags = 0;
        for (size_t i = 0; i < COUNT_OF(flag_words); i++)
            *flags |= hasmntopt(&entry, flag_words[i].on) ? flag_words[i].flag : 0;
    }
    endmntent(table);
    return result;
}

int mount_set_flags(const char *path, unsigned long flags, struct error *error)
{
    unsigned long now = 0;
    if (mount(NULL, path, NULL, MS_REMOUNT | flags | (flags & MS_NOATIME ? 0 : MS_RELATIME), NULL) <
        0)
        return FAIL_CODE(error, last_error(), "cannot change the flags of the mount at %s", path);
    /* A kernel ignores a flag that it does not know. */
    if (mount_get_flags(path, &now) == 0 && (flags & ~now & MS_NOSYMFOLLOW))
        return FAIL(error, -ENOTSUP, "-o nosymfollow needs Linux 5.10");
    return 0;
}

enum mount_condition mount_condition(const char *path)
{
    AUTO_FREE char *mountpoint = NULL;
    struct statfs status;
    if (mount_find(path, &mountpoint, &(uid_t){0}, &(gid_t){0}) < 0 ||
        !text_equals(mountpoint, path))
        return MOUNT_ABSENT;
    /* Unlike stat, this is never answered from the kernel's cache. */
    return statfs(path, &status) < 0 && (errno == ENOTCONN || errno == ECONNABORTED) ? MOUNT_DEAD
                                                                                     : MOUNT_ALIVE;
}

int mount_detach(const char *path, struct error *error)
{
    AUTO_BUFFER struct buffer output = {0};
    if (umount2(path, MNT_DETACH | UMOUNT_NOFOLLOW) == 0 ||
        process_run((struct process_options){.arguments = (const char *[]){"fusermount3", "-u",
                                                                           "-z", "--", path, NULL}},
                    &output, error) == 0)
        return 0;
    return FAIL(error, -EBUSY,
                "a dead mount is still at %s; as its owner or root, run: fusermount3 -uz %s", path,
                path);
}
