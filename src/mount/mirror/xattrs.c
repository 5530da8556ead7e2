#include "mount/mirror/xattrs.h"

#include <sys/xattr.h>

#include "base/os/rights.h"
#include "base/text.h"
#include "mount/common/locate.h"
#include "mount/common/xattrs.h"
#include "mount/fuse/caller.h"

/* Writing a file is not enough, since an override can have it removed. */
static bool may_override(fuse_req_t request, const struct source_file *file)
{
    const uid_t caller = fuse_req_ctx(request)->uid;
    struct stat directory;
    if (caller == file->status.stat.st_uid || rights_is_trusted(caller))
        return true;
    return rights_speaks_for(caller, file->status.stat.st_uid, file->directory) &&
           fstat(file->directory, &directory) == 0 &&
           (caller == directory.st_uid ||
            directory.st_mode &
                (caller_is_in_group(request, directory.st_gid) ? S_IWGRP : S_IWOTH));
}

static int set_override(struct vfs *vfs, const struct source_file *file, const char *value,
                        size_t size, int flags)
{
    if (!S_ISREG(file->status.stat.st_mode))
        return value ? -EOPNOTSUPP : -ENODATA;
    struct slice trimmed = slice_trim((struct slice){value ? value : "", size});
    AUTO_FREE char *word = xmemdup(trimmed.data, trimmed.size);
    enum override override = text_equals_any_case(word, "COMPLETED") ? OVERRIDE_COMPLETED
                             : text_equals_any_case(word, "PENDING") ? OVERRIDE_PENDING
                                                                     : OVERRIDE_NONE;
    bool exists = catalog_look(completion_catalog(vfs->completion), file).override != OVERRIDE_NONE;
    if (value && override == OVERRIDE_NONE)
        return -EINVAL;
    exists = request_first_saw(exists);
    if (exists ? (flags & XATTR_CREATE) != 0 : !value || (flags & XATTR_REPLACE))
        return exists ? -EEXIST : -ENODATA;
    return catalog_set_override(completion_catalog(vfs->completion), file, override);
}

/* A NULL value removes. */
static int change(fuse_req_t request, struct node *node, const char *name, const char *value,
                  size_t size, int flags)
{
    struct vfs *vfs = vfs_of(request);
    AUTO_LOCATED struct located located = LOCATED_NONE;
    bool override = text_equals(name, OVERRIDE_NAME);
    if (!override &&
        (text_starts_with(name, COMPLETION_PREFIX) || text_equals(name, CONTROL_ATTRIBUTE)))
        return -EOPNOTSUPP;
    int result = locate(vfs, node, LOCATE_FD | (override ? 0 : LOCATE_ANY_NAME), &located);
    if (result == 0 && override && !may_override(request, &located.file))
        return -EPERM;
    if (result < 0 || override)
        return result < 0 ? result : set_override(vfs, &located.file, value, size, flags);
    /* An ACL sets the mode, and so clears the set-group-id bit of a file in another's group. */
    const struct stat *status = &located.file.status.stat;
    bool clears_setgid =
        (status->st_mode & S_ISGID) && !caller_is_in_group(request, status->st_gid);
    const struct fd_path path = fd_path(located.file.fd);
    result = clears_setgid ? write_as_caller(request) : spend_as_caller(request);
    if (result < 0)
        return result;
    bool existed = request_first_saw(getxattr(path.text, name, NULL, 0) >= 0);
    result = checked(value ? setxattr(path.text, name, value, size, flags)
                           : removexattr(path.text, name));
    credentials_resume();
    return attribute_result(result, existed, !value);
}

static void change_and_reply(fuse_req_t request, fuse_ino_t id, const char *name, const char *value,
                             size_t size, int flags)
{
    struct vfs *vfs = vfs_of(request);
    int result = change(request, node_of(vfs, id), name, value, size, flags);
    if (result == 0)
        refresh_twins(vfs, node_of(vfs, id));
    reply_result(request, result);
}

void mirror_setxattr(fuse_req_t request, fuse_ino_t id, const char *name, const char *value,
                     size_t size, int flags)
{
    change_and_reply(request, id, name, value, size, flags);
}

void mirror_removexattr(fuse_req_t request, fuse_ino_t id, const char *name)
{
    change_and_reply(request, id, name, NULL, 0, 0);
}
