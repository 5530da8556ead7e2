#include "mount/mirror/metadata.h"

#include <unistd.h>

#include "mount/common/lookup.h"
#include "mount/common/open.h"
#include "mount/common/status.h"

void note_truncated(struct vfs *vfs, struct source_file *file)
{
    /* The offset is back at 0 in memory whatever happens, and is saved with the next batch. */
    if (file_status_at(file->fd, "", &file->status) == 0)
        (void)catalog_note_truncation(completion_catalog(vfs->completion), file);
}

static int set_size(fuse_req_t request, struct source_file *file, off_t size,
                    const struct fuse_file_info *info)
{
    bool shrinks = size < file->status.stat.st_size;
    bool by_handle = info && handle_of(request, info)->slot->writes;
    AUTO_CLOSE int opened = by_handle ? -1 : reopen_for_caller(request, file->fd, O_WRONLY);
    int fd = by_handle ? handle_of(request, info)->slot->fd : opened;
    int result = fd < 0 ? fd : write_as_caller(request);
    if (result < 0)
        return result;
    result = checked(ftruncate(fd, size));
    credentials_resume();
    if (result == 0 && shrinks)
        note_truncated(vfs_of(request), file);
    return result;
}

/* The file's blocks move to the new group's quota. */
static int set_owner(fuse_req_t request, const struct source_file *file, uid_t uid, gid_t gid)
{
    int result = spend_as_caller(request);
    if (result < 0)
        return result;
    result = checked(fchownat(file->fd, "", uid, gid, AT_EMPTY_PATH));
    credentials_resume();
    return result;
}

static int change(fuse_req_t request, struct source_file *file, const struct stat *wanted,
                  int changes, const struct fuse_file_info *info)
{
    const struct fd_path path = fd_path(file->fd);
    uid_t uid = changes & FUSE_SET_ATTR_UID ? wanted->st_uid : (uid_t)-1;
    gid_t gid = changes & FUSE_SET_ATTR_GID ? wanted->st_gid : (gid_t)-1;
    struct timespec times[2];
    requested_times(wanted, changes, times);
    int result =
        changes & (FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID) ? set_owner(request, file, uid, gid) : 0;
    if (result < 0)
        return result;
    if (changes & FUSE_SET_ATTR_MODE)
        result = S_ISLNK(file->status.stat.st_mode) ? -EOPNOTSUPP
                                                    : checked(chmod(path.text, wanted->st_mode));
    if (result < 0)
        return result;
    if (changes & FUSE_SET_ATTR_SIZE)
        result = set_size(request, file, wanted->st_size, info);
    if (result < 0)
        return result;
    if (times[0].tv_nsec != UTIME_OMIT || times[1].tv_nsec != UTIME_OMIT)
        result = checked(utimensat(AT_FDCWD, path.text, times, 0));
    return result < 0 ? result : file_status_at(file->fd, "", &file->status);
}

void mirror_setattr(fuse_req_t request, fuse_ino_t id, struct stat *wanted, int changes,
                    struct fuse_file_info *info)
{
    struct vfs *vfs = vfs_of(request);
    struct node *node = node_of(vfs, id);
    AUTO_LOCATED struct located located = LOCATED_NONE;
    /* truncate by path must not hit a log that has just been rotated away underneath. */
    unsigned flags = LOCATE_FD | (info || !(changes & FUSE_SET_ATTR_SIZE) ? LOCATE_ANY_NAME : 0);
    int result = locate(vfs, node, flags, &located);
    if (result == 0)
        result = change(request, &located.file, wanted, changes, info);

    refresh_twins(vfs, node);
    if (result < 0) {
        reply_result(request, result);
        return;
    }
    struct stat status;
    double seconds = describe_node(vfs, node, &located.file, false, &status);
    reply_attributes(request, &status, seconds);
}
