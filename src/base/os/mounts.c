#include "base/os/mounts.h"

#include <inttypes.h>
#include <limits.h>
#include <mntent.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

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
