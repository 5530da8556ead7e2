#include "mount/common/status.h"

#include <limits.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "mount/common/lookup.h"
#include "mount/common/waits.h"

void source_getattr(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    struct vfs *vfs = vfs_of(request);
    struct node *node = node_of(vfs, id);
    AUTO_LOCATED struct located located = LOCATED_NONE;
    bool lasting = false;
    int result = locate(vfs, node, LOCATE_ANY_NAME, &located);
    if (result == 0)
        result = await_records(vfs, &located.file);
    /* The kernel does not tell stat from fstat, and fstat must work on a file that is open. */
    int shown = result == 0 && located.by_name && !info
                    ? check_shown(vfs, node, &located.file, 0, &lasting)
                    : 0;
    if (shown < 0 && !nodes_is_open(vfs->nodes, node))
        result = shown;
    if (result < 0) {
        reply_result(request, result);
        return;
    }
    struct stat status;
    double seconds = describe_node(vfs, node, &located.file, lasting, &status);
    reply_attributes(request, &status, located.by_name ? seconds : 0);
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

void source_readlink(fuse_req_t request, fuse_ino_t id)
{
    struct vfs *vfs = vfs_of(request);
    AUTO_LOCATED struct located located = LOCATED_NONE;
    char target[PATH_MAX + 1];
    int result = locate(vfs, node_of(vfs, id), LOCATE_FD, &located);
    ssize_t length = result < 0 ? 0 : readlinkat(located.file.fd, "", target, PATH_MAX);
    if (result < 0 || length < 0) {
        reply_result(request, result < 0 ? result : last_error());
        return;
    }
    target[length] = '\0';
    reply_bytes(request, target, (ssize_t)strlen(target));
}

void source_statfs(fuse_req_t request, fuse_ino_t id)
{
    struct vfs *vfs = vfs_of(request);
    AUTO_LOCATED struct located located = LOCATED_NONE;
    bool found = node_area(node_of(vfs, id)) != AREA_SINK &&
                 locate(vfs, node_of(vfs, id), LOCATE_FD | LOCATE_ANY_NAME, &located) == 0;
    struct statvfs status;
    if (fstatvfs(found ? located.file.fd : vfs->paths.source, &status) < 0)
        reply_result(request, last_error());
    else
        (void)fuse_reply_statfs(answering(request), &status);
}
