/* Where journals are kept: in the state folder or in the source, whichever is on the disk of the
 * output. */
#include "sink/journal/private.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "util/units.h"

/* A journal fails a write that only partly fits by storing that part, and needs room to be routed.
 */
#define LEAST_ROOM (128 * MIB)

/* These can punch holes, and commit changes in the order made. */
static bool suits_journals(const struct statfs *disk)
{
    uint32_t type = (uint32_t)disk->f_type;
    return type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC || type == TMPFS_MAGIC;
}

int homes_choose(const struct journals *journals, const char *path, struct journal_folder *folder)
{
    dev_t device = 0;
    int result = routes_journal_device(journals->streams->routes, path, &device);
    if (result < 0)
        return result;
    for (size_t i = 0; i < HOME_COUNT; i++) {
        struct stat status;
        struct statfs disk;
        *folder = journals->homes[i];
        if (fstat(folder->parent, &status) < 0 || status.st_dev != device)
            continue;
        if (fstatfs(folder->parent, &disk) < 0)
            return last_error();
        if (!suits_journals(&disk))
            return -EOPNOTSUPP;
        return (int64_t)disk.f_bavail * disk.f_bsize < LEAST_ROOM ? -ENOSPC : 0;
    }
    return -EXDEV;
}

/* Several mounts may share a source. */
char *homes_name(const struct journals *journals, uint64_t number)
{
    return xasprintf("%s-%" PRIu64, journals->parts->instance, number);
}

void homes_tidy(const struct journals *journals)
{
    const struct journal_folder *folder = &journals->homes[HOME_SOURCE];
    (void)unlinkat(folder->parent, folder->name, AT_REMOVEDIR); /* mostly there is none */
}
