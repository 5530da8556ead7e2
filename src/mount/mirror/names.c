#include "mount/mirror/names.h"

#include <sys/xattr.h>
#include <unistd.h>

#include "mount/common/lookup.h"
#include "mount/common/subject.h"

int locate_for_creating(struct vfs *vfs, struct node *parent, const char *name,
                        struct located *directory)
{
    return is_reserved_name(vfs, parent, name) ? -EEXIST
                                               : locate(vfs, parent, LOCATE_FD, directory);
}

mode_t creation_mode(fuse_req_t request, int directory, mode_t mode)
{
    mode_t mask = fuse_req_ctx(request)->umask;
    return !(mode & mask) ||
                   getxattr(fd_path(directory).text, "system.posix_acl_default", NULL, 0) > 0
               ? mode
               : mode & ~mask;
}

bool has_appeared(int directory, const char *name, struct file_status *status)
{
    bool exists = file_status_at(directory, name, status) == 0;
    return !request_first_saw(exists) && exists;
}

bool is_callers_new_file(fuse_req_t request, const struct file_status *status, mode_t type)
{
    const struct stat *stat = &status->stat;
    return (stat->st_mode & S_IFMT) == (type & S_IFMT) && (S_ISDIR(type) || stat->st_nlink == 1) &&
           stat->st_uid == (geteuid() == 0 ? fuse_req_ctx(request)->uid : geteuid());
}

/* One of a mode, the target of a symbolic link, and a file to link to. */
struct making {
    mode_t mode;
    dev_t device;
    const char *target;
    struct node *existing;
};

static int make_link(fuse_req_t request, struct node *node, int directory, const char *name)
{
    struct vfs *vfs = vfs_of(request);
    AUTO_LOCATED struct located existing = LOCATED_NONE;
    bool lasting = false;
    int result = locate(vfs, node, LOCATE_FD, &existing);
    if (result < 0)
        return result;
    result = check_shown(vfs, node, &existing.file, 0, &lasting);
    if (result < 0)
        return result;
    result = spend_as_caller(request);
    if (result < 0)
        return result;
    return checked(
        linkat(AT_FDCWD, fd_path(existing.file.fd).text, directory, name, AT_SYMLINK_FOLLOW));
}

static int make_new(fuse_req_t request, const struct making *making, int directory,
                    const char *name)
{
    mode_t mode = creation_mode(request, directory, making->mode);
    int result = spend_as_caller(request);
    if (result < 0)
        return result;
    if (making->target)
        return checked(symlinkat(making->target, directory, name));
    return checked(S_ISDIR(mode) ? mkdirat(directory, name, mode)
                                 : mknodat(directory, name, mode, making->device));
}

static bool was_made(fuse_req_t request, const struct making *making, int directory,
                     const char *name)
{
    struct file_status status;
    if (!has_appeared(directory, name, &status))
        return false;
    return making->existing
               ? node_is_file(making->existing, &status)
               : is_callers_new_file(request, &status, making->target ? S_IFLNK : making->mode);
}

static int make_child(fuse_req_t request, struct node *parent, const char *name,
                      const struct making *making, struct fuse_entry_param *entry)
{
    struct vfs *vfs = vfs_of(request);
    AUTO_LOCATED struct located directory = LOCATED_NONE;
    int result = locate_for_creating(vfs, parent, name, &directory);
    if (result < 0)
        return result;
    AUTO_FREE char *path = path_join(directory.path, name);
    struct source_file file = {.path = path, .directory = directory.file.fd, .fd = -1};
    if (!was_made(request, making, file.directory, name))
        result = making->existing ? make_link(request, making->existing, file.directory, name)
                                  : make_new(request, making, file.directory, name);
    credentials_resume();
    if (result < 0)
        return result;
    result = file_status_at(file.directory, name, &file.status);
    return result < 0 ? result : describe_child(vfs, parent, &file, 0, entry);
}

static void make(fuse_req_t request, fuse_ino_t parent, const char *name, struct making making)
{
    struct vfs *vfs = vfs_of(request);
    struct fuse_entry_param entry = {0};
    int result = make_child(request, node_of(vfs, parent), name, &making, &entry);
    if (result == 0 && making.existing)
        refresh_twins(vfs, node_of(vfs, entry.ino));
    reply_entry(request, result, &entry);
}

void mirror_mknod(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
                  dev_t device)
{
    make(request, parent, name, (struct making){.mode = mode, .device = device});
}

void mirror_mkdir(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode)
{
    make(request, parent, name, (struct making){.mode = S_IFDIR | mode});
}

void mirror_symlink(fuse_req_t request, const char *target, fuse_ino_t parent, const char *name)
{
    make(request, parent, name, (struct making){.target = target});
}

void mirror_link(fuse_req_t request, fuse_ino_t id, fuse_ino_t parent, const char *name)
{
    make(request, parent, name, (struct making){.existing = node_of(vfs_of(request), id)});
}

void mirror_unlink(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    serve_removal(request, parent, name, unlink_subject);
}

void mirror_rename(fuse_req_t request, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
                   const char *new_name, unsigned flags)
{
    serve_rename(request, parent, name, new_parent, new_name, flags, rename_subjects);
}
