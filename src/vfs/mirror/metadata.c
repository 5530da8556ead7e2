/* stat, chmod, chown, truncate and their kin. */
#include "vfs/mirror/mirror.h"

#include <limits.h>
#include <sys/statvfs.h>
#include <unistd.h>

void tree_getattr(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    struct filesystem *fs = filesystem_of(request);
    struct node *node = node_of(fs, id);
    AUTO_LOCATED struct located located = LOCATED_NONE;
    bool lasting = false;
    int result = nodes_locate(fs->nodes, node, LOCATE_ANY_NAME, &located);
    /* The kernel does not tell stat from fstat, and fstat must work on a file that is open. */
    if (result == 0 && node->in_view && located.by_name && !info &&
        !view_shows(fs, &located.file, 0, &lasting) && !nodes_is_open(fs->nodes, node))
        result = -ENOENT;
    if (result < 0) {
        reply_result(request, result);
        return;
    }
    struct stat status;
    double seconds = describe_node(fs, node, &located.file, lasting, &status);
    (void)fuse_reply_attr(request, &status, located.by_name ? seconds : 0);
}

void requested_times(const struct stat *wanted, int changes, struct timespec times[2])
{
    const struct timespec now = {.tv_nsec = UTIME_NOW};
    const struct timespec unchanged = {.tv_nsec = UTIME_OMIT};
    times[0] = changes & FUSE_SET_ATTR_ATIME_NOW ? now
               : changes & FUSE_SET_ATTR_ATIME   ? wanted->st_atim
                                                 : unchanged;
    times[1] = changes & FUSE_SET_ATTR_MTIME_NOW ? now
               : changes & FUSE_SET_ATTR_MTIME   ? wanted->st_mtim
                                                 : unchanged;
}

void note_truncation(struct filesystem *fs, struct source_file *file)
{
    /* The offset is back at 0 in memory whatever happens, and is saved with the next batch. */
    if (file_status_at(file->fd, "", &file->status) == 0)
        (void)catalog_note_truncation(completion_catalog(fs->completion), file);
}

static int set_size(fuse_req_t request, struct source_file *file, off_t size,
                    const struct fuse_file_info *info)
{
    bool shrinks = size < file->status.stat.st_size;
    bool by_handle = info && handle_of(info)->writes;
    AUTO_CLOSE int opened = by_handle ? -1 : reopen_for_caller(request, file->fd, O_WRONLY);
    int fd = by_handle ? handle_of(info)->fd : opened;
    int result = fd < 0 ? fd : write_as_caller(request);
    if (result == 0)
        result = checked(ftruncate(fd, size));
    credentials_resume();
    if (result == 0 && shrinks)
        note_truncation(filesystem_of(request), file);
    return result;
}

/* The file's blocks move to the new group's quota. */
static int set_owner(fuse_req_t request, const struct source_file *file, uid_t uid, gid_t gid)
{
    int result = spend_as_caller(request);
    if (result == 0)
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
    int result = 0;
    if (changes & (FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID))
        result = set_owner(request, file, uid, gid);
    if (result == 0 && (changes & FUSE_SET_ATTR_MODE))
        result = S_ISLNK(file->status.stat.st_mode) ? -EOPNOTSUPP
                                                    : checked(chmod(path.text, wanted->st_mode));
    if (result == 0 && (changes & FUSE_SET_ATTR_SIZE))
        result = set_size(request, file, wanted->st_size, info);
    if (result == 0 && (times[0].tv_nsec != UTIME_OMIT || times[1].tv_nsec != UTIME_OMIT))
        result = checked(utimensat(AT_FDCWD, path.text, times, 0));
    return result;
}

void tree_setattr(fuse_req_t request, fuse_ino_t id, struct stat *wanted, int changes,
                  struct fuse_file_info *info)
{
    struct filesystem *fs = filesystem_of(request);
    struct node *node = node_of(fs, id);
    AUTO_LOCATED struct located located = LOCATED_NONE;
    /* truncate by path must not hit a log that has just been rotated away underneath. */
    unsigned flags = LOCATE_FD | (info || !(changes & FUSE_SET_ATTR_SIZE) ? LOCATE_ANY_NAME : 0);
    int result = node->in_view ? -EROFS : nodes_locate(fs->nodes, node, flags, &located);
    if (result == 0)
        result = change(request, &located.file, wanted, changes, info);
    if (result == 0)
        result = file_status_at(located.file.fd, "", &located.file.status);
    nodes_refresh_twins(fs, node);
    if (result < 0) {
        reply_result(request, result);
        return;
    }
    struct stat status;
    double seconds = describe_node(fs, node, &located.file, false, &status);
    (void)fuse_reply_attr(request, &status, seconds);
}

void tree_readlink(fuse_req_t request, fuse_ino_t id)
{
    struct filesystem *fs = filesystem_of(request);
    AUTO_LOCATED struct located located = LOCATED_NONE;
    char target[PATH_MAX + 1];
    int result = nodes_locate(fs->nodes, node_of(fs, id), LOCATE_FD, &located);
    ssize_t length = result < 0 ? 0 : readlinkat(located.file.fd, "", target, PATH_MAX);
    if (result < 0 || length < 0) {
        reply_result(request, result < 0 ? result : last_error());
        return;
    }
    target[length] = '\0';
    (void)fuse_reply_readlink(request, target);
}

void tree_statfs(fuse_req_t request, fuse_ino_t id)
{
    struct filesystem *fs = filesystem_of(request);
    AUTO_LOCATED struct located located = LOCATED_NONE;
    bool found = !is_sink_id(id) && nodes_locate(fs->nodes, node_of(fs, id),
                                                 LOCATE_FD | LOCATE_ANY_NAME, &located) == 0;
    struct statvfs status;
    if (fstatvfs(found ? located.file.fd : fs->options.paths.source, &status) < 0)
        reply_result(request, last_error());
    else
        (void)fuse_reply_statfs(request, &status);
}
