#include "mount/common/status.h"

#include <limits.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/os/rights.h"
#include "mount/common/lookup.h"
#include "mount/common/waits.h"
#include "mount/fuse/caller.h"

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
    reply_attributes_and_birth(request, &status, located.file.status.id.birth_ns,
                               located.by_name ? seconds : 0);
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

/* A user can also rename a link of root's, or a directory above it. */
static bool is_trusted_link(const struct vfs *vfs, const struct source_file *link)
{
    AUTO_FREE char *directory = path_directory(link->path);
    AUTO_WAY struct way way = {0};
    way_find(vfs->paths.source, directory, &way);
    const mode_t writers = geteuid() == 0 ? S_IWGRP | S_IWOTH : S_IWOTH;
    for (size_t i = 0; i < way.count; i++)
        if (!rights_is_trusted(way.items[i].owner) || (way.items[i].mode & writers))
            return false;
    return rights_is_trusted(link->status.stat.st_uid);
}

/* The kernel asks each time that it follows a link, so here a command is kept from being led away
 * from its file. */
void source_readlink(fuse_req_t request, fuse_ino_t id)
{
    struct vfs *vfs = vfs_of(request);
    AUTO_LOCATED struct located located = LOCATED_NONE;
    char target[PATH_MAX + 1];
    int result = locate(vfs, node_of(vfs, id), LOCATE_FD, &located);
    if (result == 0 && caller_is_command(request) && !is_trusted_link(vfs, &located.file))
        result = -EACCES;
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
