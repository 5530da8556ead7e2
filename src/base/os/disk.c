#include "base/os/disk.h"

#include <limits.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/os/files.h"
#include "base/text.h"

enum { MOST_EXTENTS = 32 };

/* A driver has this directory while the device is mounted. NULL if it is no block device. */
static char *driver_directory(const char *driver, dev_t device)
{
    char target[PATH_MAX] = "";
    AUTO_FREE char *link = xasprintf("/sys/dev/block/%u:%u", major(device), minor(device));
    if (readlink(link, target, sizeof target - 1) < 0)
        return NULL;
    return xasprintf("/sys/fs/%s/%s", driver, path_name(target));
}

/* sysfs gives each new directory a new inode number. */
uint64_t disk_mounting(dev_t device)
{
    static const char *const drivers[] = {"ext4", "xfs", "f2fs"};
    for (size_t i = 0; i < COUNT_OF(drivers); i++) {
        struct stat status;
        AUTO_FREE char *directory = driver_directory(drivers[i], device);
        if (directory && stat(directory, &status) == 0)
            return status.st_ino;
    }
    return 0;
}

bool disk_has_ext4_journal(dev_t device)
{
    AUTO_BUFFER struct buffer task = {0};
    AUTO_FREE char *directory = driver_directory("ext4", device);
    AUTO_FREE char *path = directory ? path_join(directory, "journal_task") : NULL;
    return path && read_file(path, (size_t)getpagesize(), &task) == 0 &&
           is_digit(*buffer_text(&task));
}

/* The kernel takes the file's lock before it finds that there is nothing to remove. */
int disk_await_write(int fd)
{
    int result = checked(fremovexattr(fd, "user.completion.absent"));
    return result == -ENODATA || result == -EOPNOTSUPP || result == -EACCES ? 0 : result;
}

int64_t disk_written_end(int fd, int64_t from, int64_t until)
{
    AUTO_FREE struct fiemap *map =
        xcalloc(1, sizeof *map + MOST_EXTENTS * sizeof(struct fiemap_extent));
    map->fm_start = (uint64_t)from;
    map->fm_length = (uint64_t)(until - from);
    map->fm_extent_count = MOST_EXTENTS;
    if (ioctl(fd, FS_IOC_FIEMAP, map) < 0)
        return last_error();
    int64_t end = map->fm_mapped_extents == MOST_EXTENTS ? until : 0;
    for (size_t i = 0; i < map->fm_mapped_extents; i++) {
        const struct fiemap_extent *extent = &map->fm_extents[i];
        if (!(extent->fe_flags & (FIEMAP_EXTENT_DELALLOC | FIEMAP_EXTENT_UNWRITTEN)))
            end = MAX(end, (int64_t)(extent->fe_logical + extent->fe_length));
    }
    return MIN(end, until);
}
