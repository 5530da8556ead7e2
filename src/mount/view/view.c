#include "mount/view/view.h"

#include <stdio.h>

#include "base/hash.h"
#include "base/os/thread.h"
#include "base/text.h"
#include "files/catalog/removal.h"
#include "mount/common/io.h"
#include "mount/common/listing.h"
#include "mount/common/lookup.h"
#include "mount/common/open.h"
#include "mount/common/operations.h"
#include "mount/common/status.h"
#include "mount/common/subject.h"
#include "mount/common/waits.h"
#include "mount/common/xattrs.h"
#include "mount/inotify/notifier.h"
#include "mount/view/opens.h"

enum { OPENS_PER_USER = 250000, OPENS_PER_MOUNT = 1000000 };

/* A larger file in the view is read past the page cache. Filling a second cache beside the source's
 * halves the speed of the first read, and such a file is seldom read twice. */
enum { LARGEST_CACHED = 16 * 1024 * 1024 };

struct view {
    struct area area;
    struct node *root;
    struct view_opens *opens;
};

static const struct view *view_of(const struct area *area)
{
    return (const struct view *)area;
}

static int shows(struct vfs *vfs, const struct area *area UNUSED, const struct source_file *file,
                 uint64_t listing, bool *lasting)
{
    struct judgement judgement;
    *lasting = S_ISDIR(file->status.stat.st_mode);
    if (!S_ISREG(file->status.stat.st_mode))
        return *lasting ? 0 : -ENOENT;
    int result = judge_file(vfs, file, listing, &judgement);
    if (result < 0)
        return result;
    *lasting = judgement.verdict.lasting && !clock_is_rehearsal(vfs->clock);
    return judgement.verdict.state == SETTLEFS_COMPLETED ? 0 : -ENOENT;
}

/* The caller's use of a file that was found by name. */
static int describe_use(fuse_req_t request, const struct source_file *file, struct name_use *use)
{
    struct file_status directory;
    int result = file_status_at(file->directory, "", &directory);
    if (result < 0)
        return result;
    *use = (struct name_use){.path = file->path,
                             .directory = file_id_hash(directory.id),
                             .uid = fuse_req_ctx(request)->uid,
                             .version = source_file_version(&file->status),
                             .now = clock_now(vfs_of(request)->clock)};
    return 0;
}

static void describe_root(struct vfs *vfs, const struct area *area,
                          const struct source_file *source, bool counts,
                          struct fuse_entry_param *entry)
{
    struct node *root = view_of(area)->root;
    if (counts) {
        nodes_count_lookup(vfs->nodes, root);
        note_directory_lookup(vfs, root, "");
    }
    *entry = (struct fuse_entry_param){.ino = counts ? node_id(root) : 0,
                                       .entry_timeout = CACHE_SECONDS};
    entry->attr_timeout = describe_node(vfs, root, source, true, &entry->attr);
}

static int record_open(fuse_req_t request, const struct area *area, const struct source_file *file)
{
    struct name_use use;
    int result = describe_use(request, file, &use);
    if (result < 0)
        return result;
    view_opens_note_open(view_of(area)->opens, &use);
    return 0;
}

static int open_node(fuse_req_t request, struct node *node, struct located *located,
                     struct fuse_file_info *info)
{
    struct vfs *vfs = vfs_of(request);
    const struct area *area = area_of(vfs, node);
    AUTO_CHARGE struct charge charge = {0};
    bool lasting = false;
    /* It may just have been moved out to the mirror. The kernel then looks the name up again. */
    if (area->shows != shows)
        return -ESTALE;
    int result = charge_for_handle(request, vfs->limits.descriptors, &charge);
    if (result < 0)
        return result;
    result = locate(vfs, node, LOCATE_FD, located);
    if (result < 0)
        return result;
    if ((info->flags & O_ACCMODE) != O_RDONLY || (info->flags & O_TRUNC))
        return -EROFS;
    result = shows(vfs, area, &located->file, 0, &lasting);
    if (result < 0)
        return result;
    AUTO_CLOSE int fd = open_located(request, located, info->flags);
    if (fd < 0)
        return fd;
    /* Only once the file is open: an attempt that fails has shipped nothing. */
    result = located->by_name ? record_open(request, area, &located->file) : 0;
    if (result < 0)
        return result;
    const struct stat *status = &located->file.status.stat;
    struct handle_slot slot = {.kind = HANDLE_FILE, .fd = take_fd(&fd)};
    add_handle(request, node, &slot, &charge, info);
    info->keep_cache = node_renew_cache(node, status);
    info->direct_io = status->st_size > LARGEST_CACHED && vfs->connection.maps_direct_files;
    return 0;
}

static void on_open(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    serve_open(request, id, info, open_node);
}

/* Unlinks a file, or renames it if there is a `to`. That says that it has been shipped, so it must
 * still be finished, still be what the caller opened, have no writer, and be owed to no consumer.
 */
static int take_out_of_view(fuse_req_t request, const struct subject *from,
                            const struct subject *to, unsigned flags)
{
    struct vfs *vfs = from->vfs;
    const struct view *view = view_of(area_of(vfs, from->parent));
    struct name_use use;
    bool lasting = false;
    int result = shows(vfs, &view->area, &from->file, 0, &lasting);
    if (result < 0)
        return result;
    AUTO_STRINGS struct strings owed = {0};
    if ((result = list_owed(vfs, &from->file, &owed)) < 0 ||
        (result = describe_use(request, &from->file, &use)) < 0)
        return result;
    if (owed.count > 0 || !view_opens_allow_removal(view->opens, &use))
        return -EBUSY;
    struct lease lease = LEASE_NONE;
    struct mutex *leaving = leaving_lock(vfs, from->node);
    mutex_lock(leaving);
    result = nodes_has_writer(vfs->nodes, from->node) ? -EBUSY : removal_begin(&from->file, &lease);
    if (result == 0 && !to)
        note_removal(from);
    notifier_expect_removal(vfs->notifier, from->file.path);
    if (result == 0)
        result =
            to ? rename_subjects(request, from, to, flags) : removal_unlink(&from->file, &lease);
    if (result < 0)
        notifier_cancel_removal(vfs->notifier, from->file.path);
    mutex_unlock(leaving);
    /* This frees the file's blocks, which can be slow. */
    lease_release(&lease);
    if (result == 0)
        view_opens_note_removal(view->opens, &use);
    return result;
}

static int finish_removal(fuse_req_t request, const struct source_file *file, uint64_t version,
                          fuse_ino_t parent)
{
    const struct vfs *vfs = vfs_of(request);
    struct name_use use;
    int result = removal_finish(file, version);
    if (result == 0 && describe_use(request, file, &use) == 0)
        view_opens_note_removal(view_of(area_of(vfs, node_of(vfs, parent)))->opens, &use);
    return result;
}

static int remove_file(fuse_req_t request, const struct subject *subject)
{
    return S_ISDIR(subject->file.status.stat.st_mode) ? -EISDIR
                                                      : take_out_of_view(request, subject, NULL, 0);
}

static int move_out(fuse_req_t request, const struct subject *from, const struct subject *to,
                    unsigned flags)
{
    if (S_ISDIR(from->file.status.stat.st_mode) || (flags & RENAME_EXCHANGE))
        return -EROFS;
    return take_out_of_view(request, from, to, flags);
}

static void on_unlink(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    serve_removal(request, parent, name, remove_file);
}

static void on_rename(fuse_req_t request, fuse_ino_t parent, const char *name,
                      fuse_ino_t new_parent, const char *new_name, unsigned flags)
{
    serve_rename(request, parent, name, new_parent, new_name, flags, move_out);
}

static void on_removexattr(fuse_req_t request, fuse_ino_t id UNUSED, const char *name)
{
    bool is_computed =
        text_starts_with(name, COMPLETION_PREFIX) || text_equals(name, CONTROL_ATTRIBUTE);
    reply_result(request, is_computed && !text_equals(name, OVERRIDE_NAME) ? -EOPNOTSUPP : -EROFS);
}

static void on_setxattr(fuse_req_t request, fuse_ino_t id, const char *name,
                        const char *value UNUSED, size_t size UNUSED, int flags UNUSED)
{
    on_removexattr(request, id, name);
}

static const struct fuse_lowlevel_ops operations = {
    SOURCE_OPERATIONS,   .open = on_open,         .unlink = on_unlink,
    .rename = on_rename, .setxattr = on_setxattr, .removexattr = on_removexattr,
};

int view_new(struct vfs *vfs, const char *name, struct database *database, struct view **view)
{
    struct file_status source;
    struct view_opens *opens = NULL;
    int result = file_status_at(vfs->paths.source, "", &source);
    if (result < 0)
        return result;
    result = view_opens_new(database, OPENS_PER_USER, OPENS_PER_MOUNT, &opens);
    if (result < 0)
        return result;
    unsigned number = (unsigned)vfs->areas.count;
    struct view *made = *view = NEW(struct view);
    made->area =
        (struct area){.operations = &operations,
                      .refusal = -EROFS,
                      .name = name,
                      .inode_bits = VIEW_INODE_BIT | (ino_t)(number - AREA_FIRST_VIEW) << 52,
                      .describe_root = describe_root,
                      .shows = shows,
                      .finish_removal = finish_removal};
    made->root = nodes_add_root(vfs->nodes, number, &source);
    made->opens = opens;
    ARRAY_PUSH(&vfs->areas, &made->area);
    return 0;
}

void view_free(struct view *view)
{
    if (!view)
        return;
    view_opens_free(view->opens);
    free(view);
}
