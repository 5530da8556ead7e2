/* Making, removing and renaming. */
#include "vfs/mirror/mirror.h"

#include <stdio.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "os/thread.h"
#include "vfs/view/removal.h"

int locate_for_creating(struct filesystem *fs, struct node *parent, const char *name,
                        struct located *directory)
{
    if (parent->in_view || is_reserved_name(fs, parent, name))
        return parent->in_view ? -EROFS : -EEXIST;
    return nodes_locate(fs->nodes, parent, LOCATE_FD, directory);
}

mode_t creation_mode(fuse_req_t request, int directory, mode_t mode)
{
    mode_t mask = fuse_req_ctx(request)->umask;
    return !(mode & mask) ||
                   getxattr(fd_path(directory).text, "system.posix_acl_default", NULL, 0) > 0
               ? mode
               : mode & ~mask;
}

static void make(fuse_req_t request, fuse_ino_t parent_id, const char *name, mode_t mode,
                 dev_t device, const char *target)
{
    struct filesystem *fs = filesystem_of(request);
    struct node *parent = node_of(fs, parent_id);
    struct fuse_entry_param entry;
    AUTO_LOCATED struct located directory = LOCATED_NONE;
    int result = locate_for_creating(fs, parent, name, &directory);
    int fd = directory.file.fd;
    if (result == 0) {
        mode = creation_mode(request, fd, mode);
        result = spend_as_caller(request);
        if (result == 0)
            result = checked(target          ? symlinkat(target, fd, name)
                             : S_ISDIR(mode) ? mkdirat(fd, name, mode)
                                             : mknodat(fd, name, mode, device));
        credentials_resume();
    }
    reply_entry(request, result < 0 ? result : lookup_child(fs, parent, &directory, name, &entry),
                &entry);
}

void tree_mknod(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode, dev_t device)
{
    make(request, parent, name, mode, device, NULL);
}

void tree_mkdir(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode)
{
    make(request, parent, name, S_IFDIR | mode, 0, NULL);
}

void tree_symlink(fuse_req_t request, const char *target, fuse_ino_t parent, const char *name)
{
    make(request, parent, name, 0, 0, target);
}

void tree_link(fuse_req_t request, fuse_ino_t id, fuse_ino_t parent_id, const char *name)
{
    struct filesystem *fs = filesystem_of(request);
    struct node *node = node_of(fs, id);
    struct node *parent = node_of(fs, parent_id);
    struct fuse_entry_param entry;
    AUTO_LOCATED struct located directory = LOCATED_NONE;
    AUTO_LOCATED struct located existing = LOCATED_NONE;
    bool lasting = false;
    int result = locate_for_creating(fs, parent, name, &directory);
    if (result == 0)
        result = nodes_locate(fs->nodes, node, LOCATE_FD, &existing);
    if (result == 0 && node->in_view && !view_shows(fs, &existing.file, 0, &lasting))
        result = -ENOENT;
    if (result == 0)
        result = spend_as_caller(request);
    if (result == 0)
        result = checked(linkat(AT_FDCWD, fd_path(existing.file.fd).text, directory.file.fd, name,
                                AT_SYMLINK_FOLLOW));
    credentials_resume();
    if (result == 0)
        result = lookup_child(fs, parent, &directory, name, &entry);
    if (result == 0)
        nodes_refresh_twins(fs, node_of(fs, entry.ino));
    reply_entry(request, result, &entry);
}

/* A name that is about to be removed, replaced or moved. */
struct subject {
    struct filesystem *fs;
    struct node *parent, *node; /* no node: there is no such name */
    struct located directory;
    char *path;
    struct source_file file;
};

static void subject_close(struct subject *subject)
{
    if (subject->node)
        nodes_forget(subject->fs->nodes, subject->node, 1);
    located_close(&subject->directory);
    free(subject->path);
}

#define AUTO_SUBJECT __attribute__((cleanup(subject_close)))

/* The kernel has checked permissions, the sticky bit's among them, for the file it knows by that
 * name. If another is there now, it must look again. */
static int find_subject(struct subject *subject, struct filesystem *fs, fuse_ino_t parent,
                        const char *name)
{
    *subject = (struct subject){.fs = fs, .parent = node_of(fs, parent), .directory = LOCATED_NONE};
    if (is_reserved_name(fs, subject->parent, name))
        return -EBUSY;
    int result = nodes_locate(fs->nodes, subject->parent, LOCATE_FD, &subject->directory);
    if (result < 0)
        return result;
    subject->path = path_join(subject->directory.path, name);
    subject->file = (struct source_file){
        .path = subject->path, .directory = subject->directory.file.fd, .fd = -1};
    result = file_status_at(subject->file.directory, name, &subject->file.status);
    if (result < 0)
        return result == -ENOENT ? 0 : result;
    subject->node = nodes_find(fs->nodes, subject->parent, name, &subject->file.status);
    return subject->node ? 0 : -ESTALE;
}

static void note_gone(const struct subject *subject)
{
    const struct file_status *status = &subject->file.status;
    subject->node->unlinked = true;
    if (S_ISREG(status->stat.st_mode) && status->stat.st_nlink == 1)
        catalog_forget(completion_catalog(subject->fs->completion), status->id);
    nodes_refresh_twins(subject->fs, subject->node);
}

static int rename_subjects(fuse_req_t request, const struct subject *from, const struct subject *to,
                           unsigned flags)
{
    struct filesystem *fs = from->fs;
    const char *name = path_name(from->path);
    const char *new_name = path_name(to->path);
    /* Two names of one file: rename does nothing, but the kernel, which sees two files, moves its
     * entry all the same. The nodes follow suit, and the old name gets a new one. */
    if (to->node && file_id_equals(from->file.status.id, to->file.status.id) &&
        !(flags & RENAME_EXCHANGE)) {
        if (flags & RENAME_NOREPLACE)
            return -EEXIST;
        nodes_move(fs->nodes, from->node, to->parent, new_name);
        to->node->unlinked = true;
        return 0;
    }
    GUARD(nodes_renaming(fs->nodes));
    int result = spend_as_caller(request);
    if (result == 0)
        result =
            checked(renameat2(from->file.directory, name, to->file.directory, new_name, flags));
    credentials_resume();
    if (result < 0)
        return result;
    nodes_move(fs->nodes, from->node, to->parent, new_name);
    if (to->node && (flags & RENAME_EXCHANGE))
        nodes_move(fs->nodes, to->node, from->parent, name);
    else if (to->node)
        note_gone(to);
    return 0;
}

/* Unlinks a file, or renames it if there is a `to`. That says that it has been shipped, so it must
 * still be finished, still be what the caller opened, and have no writer. */
static int take_out_of_view(fuse_req_t request, const struct subject *from,
                            const struct subject *to, unsigned flags)
{
    struct filesystem *fs = from->fs;
    struct shipment shipment;
    bool lasting = false;
    if (!view_shows(fs, &from->file, 0, &lasting))
        return -ENOENT;
    int result = describe_shipment(request, &from->file, &shipment);
    if (result < 0)
        return result;
    if (!shipments_allow_removal(fs->shipments, &shipment))
        return -EBUSY;
    struct lease lease = LEASE_NONE;
    pthread_mutex_t *leaving = nodes_leaving(fs->nodes, &from->file.status);
    mutex_lock(leaving);
    result = nodes_has_writer(fs->nodes, from->node) ? -EBUSY : removal_begin(&from->file, &lease);
    if (result == 0)
        result =
            to ? rename_subjects(request, from, to, flags) : removal_unlink(&from->file, &lease);
    mutex_unlock(leaving);
    /* This frees the file's blocks, which can be slow. */
    lease_release(&lease);
    if (result == 0)
        shipments_note_removal(fs->shipments, &shipment);
    return result;
}

static int remove_subject(fuse_req_t request, const struct subject *subject, int flags)
{
    if (!subject->node)
        return -ENOENT;
    if (subject->parent->in_view && !S_ISDIR(subject->file.status.stat.st_mode))
        return take_out_of_view(request, subject, NULL, 0);
    return checked(unlinkat(subject->file.directory, path_name(subject->path), flags));
}

static void remove_name(fuse_req_t request, fuse_ino_t parent, const char *name, int flags)
{
    AUTO_SUBJECT struct subject subject;
    int result = find_subject(&subject, filesystem_of(request), parent, name);
    if (result == 0)
        result = remove_subject(request, &subject, flags);
    if (result == 0)
        note_gone(&subject);
    reply_result(request, result);
}

void tree_unlink(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    remove_name(request, parent, name, 0);
}

void tree_rmdir(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    remove_name(request, parent, name, AT_REMOVEDIR);
}

static int move_subject(fuse_req_t request, const struct subject *from, const struct subject *to,
                        unsigned flags)
{
    if (!from->node)
        return -ENOENT;
    if (to->parent->in_view)
        return -EROFS;
    if (!from->parent->in_view)
        return rename_subjects(request, from, to, flags);
    if (S_ISDIR(from->file.status.stat.st_mode) || (flags & RENAME_EXCHANGE))
        return -EROFS;
    return take_out_of_view(request, from, to, flags);
}

void tree_rename(fuse_req_t request, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
                 const char *new_name, unsigned flags)
{
    struct filesystem *fs = filesystem_of(request);
    AUTO_SUBJECT struct subject from;
    AUTO_SUBJECT struct subject to;
    int result = find_subject(&from, fs, parent, name);
    int target_result = find_subject(&to, fs, new_parent, new_name);
    if (result == 0)
        result = target_result < 0 ? target_result : move_subject(request, &from, &to, flags);
    if (result == 0)
        nodes_refresh_twins(fs, from.node);
    if (result == 0 && to.node && (flags & RENAME_EXCHANGE))
        nodes_refresh_twins(fs, to.node);
    reply_result(request, result);
}
