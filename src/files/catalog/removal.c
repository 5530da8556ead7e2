#include "files/catalog/removal.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/os/log.h"

static int check_unchanged(const struct source_file *file, const char *name)
{
    struct file_status now;
    int result = file_status_at(file->directory, name, &now);
    if (result < 0)
        return result;
    return source_file_version(&now) == source_file_version(&file->status) ? 0 : -EBUSY;
}

int removal_begin(const struct source_file *file, struct lease *lease)
{
    int fd = source_file_open(file);
    int result = fd < 0 ? fd : lease_take(lease, fd);
    if (result == -EAGAIN || result == -ESTALE)
        return -EBUSY;
    if (result < 0 && result != -EACCES && result != -EINVAL)
        return result;
    if (result < 0) /* its writers cannot be known */
        lease_release(lease);
    return check_unchanged(file, path_name(file->path));
}

static int unlink_unless_wanted(const struct source_file *file, const char *name,
                                const struct lease *lease)
{
    if (lease->fd >= 0 && lease_confirm(lease) < 0)
        return -EBUSY;
    return checked(unlinkat(file->directory, name, 0));
}

static void put_back(const struct source_file *file, const char *aside)
{
    const char *name = path_name(file->path);
    if (rename_exclusive(file->directory, aside, file->directory, name) == 0)
        return;
    AUTO_FREE char *other = xasprintf("kept-%" PRIu64 "-%s", file->status.id.inode, name);
    bool renamed = rename_exclusive(file->directory, aside, file->directory, other) == 0;
    log_warning("%s was not removed, and cannot have its name back; it is now %s", file->path,
                renamed ? other : aside);
}

static char *name_aside(const struct source_file *file)
{
    return xasprintf(TEMPORARY_PREFIX "removed-%" PRIu64, file->status.id.inode);
}

/* A writer that is waiting for the lease has found the file already, and an unlink cannot be
 * undone. So the file first moves to where no further writer finds it, and is then checked again.
 */
int removal_unlink(const struct source_file *file, const struct lease *lease)
{
    const char *name = path_name(file->path);
    /* Renaming a file of an overlay's lower layer would copy it. */
    if (lease->fd < 0 || (lease->on_overlay && lease->upper < 0))
        return unlink_unless_wanted(file, name, lease);
    AUTO_FREE char *aside = name_aside(file);
    int result = rename_exclusive(file->directory, name, file->directory, aside);
    /* A full disk may have no room for another name, and is in need of this removal. */
    if (result == -ENOSPC || result == -EDQUOT)
        return unlink_unless_wanted(file, name, lease);
    if (result < 0)
        return result;
    result = check_unchanged(file, aside);
    if (result == 0)
        result = unlink_unless_wanted(file, aside, lease);
    if (result < 0)
        put_back(file, aside);
    return result;
}

int removal_finish(const struct source_file *file, uint64_t version)
{
    AUTO_FREE char *aside = name_aside(file);
    struct source_file moved = {.path = aside, .directory = file->directory, .fd = -1};
    int result = file_status_at(file->directory, aside, &moved.status);
    if (result < 0 || !file_id_equals(moved.status.id, file->status.id))
        return result == -ENOENT ? 0 : result;
    struct lease lease = LEASE_NONE;
    result = source_file_version(&moved.status) == version ? removal_begin(&moved, &lease) : -EBUSY;
    if (result == 0)
        result = unlink_unless_wanted(file, aside, &lease);
    if (result < 0)
        put_back(file, aside);
    lease_release(&lease);
    return result;
}
