#include "mount/outbox/files.h"

#include <linux/limits.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/duration.h"
#include "base/text.h"
#include "base/time/timespec.h"
#include "mount/common/operations.h"
#include "mount/common/waits.h"
#include "mount/fuse/loop.h"

/* For the digest of the copy that has taken the place of a file which a consumer has open. */
#define COPY_PATIENCE MINUTE

enum { ROWS_AT_A_TIME = 512 };

/* The index does not hear of a writer that has only opened a file, and is told here. It does hear
 * of the files beside one, if they matter: a rotated log is not live again because the next is
 * gone.
 */
static bool has_turned_pending(struct vfs *vfs, const struct source_file *file,
                               const struct judgement *judgement)
{
    if (judgement->verdict.state == SETTLEFS_COMPLETED)
        return false;
    if (judgement->verdict.depends_on && text_equals(judgement->strategy, "rotated"))
        return false;
    completion_note_change(vfs->completion, file->path);
    return true;
}

static int shows(struct vfs *vfs, const struct area *area, const struct source_file *file,
                 uint64_t listing, bool *lasting)
{
    AUTO_FILE_ROW struct file_row row = {0};
    struct judgement judgement;
    *lasting = false;
    if (!S_ISREG(file->status.stat.st_mode))
        return S_ISDIR(file->status.stat.st_mode) ? 0 : -ENOENT;
    if (file->directory < 0) /* it is held, and was found by its row */
        return 0;
    int result = index_find_file(vfs->index, area->consumer, file, &row);
    if (result < 0 || (result = judge_file(vfs, file, listing, &judgement)) < 0)
        return result;
    return has_turned_pending(vfs, file, &judgement) ? -ENOENT : 0;
}

static char *find_in_source(struct vfs *vfs, const struct area *area, const char *path)
{
    AUTO_FILE_ROW struct file_row row = {0};
    AUTO_FILE_ROW struct file_row gone = {0};
    if (index_find_shown(vfs->index, area->consumer, path, &row) == 0)
        return xstrdup(row.path);
    file_row_free(&row);
    return index_find_replaced(vfs->index, area->consumer, path, &gone, &row) == 0
               ? xstrdup(row.path)
               : NULL;
}

static int find_held_directory(struct vfs *vfs, const char *path, struct source_file *file)
{
    *file = (struct source_file){
        .path = path, .directory = -1, .fd = index_open_held_directory(vfs->index, path)};
    return file->fd < 0 ? file->fd : file_status_at(file->fd, "", &file->status);
}

static int find_held(struct vfs *vfs, const struct area *area, const char *path,
                     struct source_file *file)
{
    AUTO_FILE_ROW struct file_row row = {0};
    if (index_find_shown(vfs->index, area->consumer, path, &row) < 0 || row.state != ROW_HELD)
        return find_held_directory(vfs, path, file);
    int result = index_open_owed(vfs->index, area->consumer, &row, file);
    file->path = path;
    return result;
}

/* The kernel lets a user remove only what is in a directory that it may write. So with a
 * `consumer.user`, all who may enter a directory seem to, and on_unlink sorts them out. */
static mode_t shown_mode(struct vfs *vfs, const struct area *area, mode_t mode)
{
    uid_t user = 0;
    if (!S_ISDIR(mode) || !index_user_of(vfs->index, area->consumer, &user))
        return mode;
    return (mode | (mode & 0111) << 1) & ~(mode_t)S_ISVTX;
}

/* The same for an ACL, whose entries are a tag, permissions and an id behind a version. */
static void on_getxattr(fuse_req_t request, fuse_ino_t id, const char *name, size_t size)
{
    enum { HEADER = 4, ENTRY = 8, PERMISSIONS = 2 };
    struct vfs *vfs = vfs_of(request);
    struct node *node = node_of(vfs, id);
    AUTO_LOCATED struct located located = LOCATED_NONE;
    uid_t user = 0;
    char *acl = loop_scratch();
    ssize_t length = text_equals(name, "system.posix_acl_access") &&
                             index_user_of(vfs->index, area_of(vfs, node)->consumer, &user) &&
                             locate(vfs, node, LOCATE_FD, &located) == 0 &&
                             S_ISDIR(located.file.status.stat.st_mode)
                         ? getxattr(fd_path(located.file.fd).text, name, acl, XATTR_SIZE_MAX)
                         : -1;
    if (length < 0) {
        source_getxattr(request, id, name, size);
        return;
    }
    for (ssize_t at = HEADER + PERMISSIONS; at < length; at += ENTRY)
        acl[at] = (char)(acl[at] | (acl[at] & 1) << 1);
    reply_value(request, size, 0, (struct slice){acl, (size_t)length});
}

/* A file that the consumer is owed, found by its name in the outbox. */
struct owed_file {
    struct file_row row;
    struct source_file file;
    bool is_replaced; /* by its compressed copy, which `file` is; it can only be acknowledged */
};

#define OWED_FILE_NONE ((struct owed_file){.file = {.directory = -1, .fd = -1}})
#define AUTO_OWED_FILE __attribute__((cleanup(owed_file_close)))

static void owed_file_close(struct owed_file *owed)
{
    source_file_close(&owed->file);
    file_row_free(&owed->row);
}

/* It keeps the size and time that it had, which rsync checks before it removes a file. */
static int find_replaced(struct vfs *vfs, const struct area *area, const char *path,
                         struct owed_file *owed)
{
    AUTO_FILE_ROW struct file_row gone = {0};
    int result = index_find_replaced(vfs->index, area->consumer, path, &gone, &owed->row);
    if (result < 0 || source_file_find(vfs->paths.source, owed->row.path, &owed->file) < 0)
        return result < 0 ? result : -ENOENT;
    owed->file.status.stat.st_size = gone.size;
    owed->file.status.stat.st_mtim = timespec_of_ns(gone.modified_ns);
    owed->is_replaced = true;
    return 0;
}

static void on_getattr(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    struct vfs *vfs = vfs_of(request);
    struct node *node = node_of(vfs, id);
    AUTO_FREE char *path = nodes_path(vfs->nodes, node);
    AUTO_OWED_FILE struct owed_file owed = OWED_FILE_NONE;
    struct stat status;
    if (find_replaced(vfs, area_of(vfs, node), path, &owed) < 0 ||
        !node_is_file(node, &owed.file.status)) {
        source_getattr(request, id, info);
        return;
    }
    describe_node(vfs, node, &owed.file, false, &status);
    reply_attributes_and_birth(request, &status, owed.file.status.id.birth_ns, 0);
}

/* If it is not where the index says, the watcher may not have heard of a change yet. May park. */
static int find_owed(struct vfs *vfs, const struct node *parent, const char *name,
                     struct owed_file *owed)
{
    const struct area *area = area_of(vfs, parent);
    AUTO_FREE char *directory = nodes_path(vfs->nodes, parent);
    AUTO_FREE char *path = path_join(directory, name);
    bool lasting = false;
    int result = index_find_shown(vfs->index, area->consumer, path, &owed->row);
    if (result == 0)
        result = index_open_owed(vfs->index, area->consumer, &owed->row, &owed->file);
    if (result == 0)
        result = S_ISREG(owed->file.status.stat.st_mode)
                     ? shows(vfs, area, &owed->file, 0, &lasting)
                     : -ENOENT;
    if (!is_not_there(result))
        return result;
    if (await_index(vfs, directory) == PARKED)
        return PARKED;
    owed_file_close(owed);
    *owed = OWED_FILE_NONE;
    result = find_replaced(vfs, area, path, owed);
    if (result == -EINPROGRESS)
        result = request_is_interrupted() ? -EINTR : request_retry(COPY_PATIENCE, NULL);
    return result == -ETIMEDOUT ? -ENOENT : result;
}

static int look_up(struct vfs *vfs, struct node *parent, const char *name,
                   struct fuse_entry_param *entry)
{
    AUTO_LOCATED struct located directory = LOCATED_NONE;
    AUTO_OWED_FILE struct owed_file owed = OWED_FILE_NONE;
    int result = is_dot_name(name) || is_reserved_name(vfs, parent, name)
                     ? -ENOENT
                     : locate(vfs, parent, LOCATE_FD, &directory);
    if (result < 0)
        return result;
    AUTO_FREE char *path = path_join(directory.path, name);
    struct source_file file = {.path = path, .directory = directory.file.fd, .fd = -1};
    if (directory.by_name && file_status_at(file.directory, name, &file.status) == 0 &&
        S_ISDIR(file.status.stat.st_mode))
        return describe_child(vfs, parent, &file, 0, entry);
    if ((result = find_owed(vfs, parent, name, &owed)) == -ENOENT) {
        AUTO_SOURCE_FILE struct source_file gone;
        return find_held_directory(vfs, path, &gone) < 0
                   ? -ENOENT
                   : describe_child(vfs, parent, &gone, 0, entry);
    }
    if (result < 0)
        return result;
    struct node *node = nodes_look_up(vfs->nodes, parent, name, &owed.file.status);
    entry->ino = node_id(node);
    entry->attr_timeout = describe_node(vfs, node, &owed.file, false, &entry->attr);
    return 0;
}

static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    struct vfs *vfs = vfs_of(request);
    struct fuse_entry_param entry = {0};
    reply_entry(request, look_up(vfs, node_of(vfs, parent), name, &entry), &entry);
}

static bool is_withdrawn(struct vfs *vfs, int directory, const char *path, uint64_t listing)
{
    struct source_file file = {.path = path, .directory = directory, .fd = -1};
    struct judgement judgement;
    return directory >= 0 && file_status_at(directory, path_name(path), &file.status) == 0 &&
           S_ISREG(file.status.stat.st_mode) && judge_file(vfs, &file, listing, &judgement) == 0 &&
           has_turned_pending(vfs, &file, &judgement);
}

struct gone_directory {
    int64_t serial;
    uint64_t inode;
    char name[NAME_MAX + 1];
};

static int by_serial(const void *a, const void *b)
{
    return ORDER_OF(((const struct gone_directory *)a)->serial,
                    ((const struct gone_directory *)b)->serial);
}

/* The directories of held files that `own`, which is open on the source's, does not have. They come
 * after every file. */
static int list_gone_directories(struct vfs *vfs, const char *directory, int own, int64_t after,
                                 file_lister *add, void *context)
{
    const int64_t first = INT64_C(1) << 35;
    ARRAY(struct gone_directory) found = {0};
    AUTO_CLOSEDIR DIR *listing = NULL;
    AUTO_CLOSE int held = index_open_held_directory(vfs->index, directory);
    int result = held < 0 ? held : open_listing(held, "", &listing);
    for (struct dirent *entry;
         result == 0 && (result = read_entry(listing, &entry)) == 0 && entry;) {
        struct file_status status;
        struct gone_directory gone = {first + (int64_t)(entry->d_ino % (uint64_t)(first - 1)),
                                      entry->d_ino, ""};
        text_format(gone.name, sizeof gone.name, "%s", entry->d_name);
        if (gone.serial > after &&
            (file_status_at(own, gone.name, &status) < 0 || !S_ISDIR(status.stat.st_mode)))
            ARRAY_PUSH(&found, gone);
    }
    if (found.items)
        qsort(found.items, found.count, sizeof *found.items, by_serial);
    for (size_t i = 0; i < found.count; i++)
        if (!add(context, found.items[i].name, S_IFDIR, found.items[i].inode,
                 found.items[i].serial))
            break;
    free(found.items);
    return is_not_there(result) ? 0 : result;
}

static int list_files(struct vfs *vfs, const struct area *area, const char *directory,
                      int64_t after, file_lister *add, void *context)
{
    AUTO_CLOSE int fd = open_beneath(vfs->paths.source, directory, O_PATH | O_DIRECTORY);
    uint64_t listing = completion_new_listing(vfs->completion);
    for (;;) {
        AUTO_FILE_ROWS struct file_rows rows = {0};
        int result =
            index_list(vfs->index, area->consumer, directory, after, ROWS_AT_A_TIME, &rows);
        for (size_t i = 0; result == 0 && i < rows.count; i++) {
            const struct file_row *row = &rows.items[i];
            after = row->serial;
            if ((row->state == ROW_HELD || !is_withdrawn(vfs, fd, row->path, listing)) &&
                !add(context, row->shown, S_IFREG, row->inode, after))
                return 0;
        }
        if (result < 0 || rows.count < ROWS_AT_A_TIME)
            return result < 0 || fd < 0
                       ? result
                       : list_gone_directories(vfs, directory, fd, after, add, context);
    }
}

static int open_node(fuse_req_t request, struct node *node, struct located *located,
                     struct fuse_file_info *info)
{
    struct vfs *vfs = vfs_of(request);
    AUTO_CHARGE struct charge charge = {0};
    bool lasting = false;
    int result = charge_for_handle(request, vfs->limits.descriptors, &charge);
    if (result < 0 || (result = locate(vfs, node, LOCATE_FD, located)) < 0)
        return result;
    if ((info->flags & O_ACCMODE) != O_RDONLY || (info->flags & O_TRUNC))
        return -EROFS;
    if ((result = check_shown(vfs, node, &located->file, 0, &lasting)) < 0)
        return result == -ENOENT ? -ESTALE : result; /* so that the kernel looks it up again */
    AUTO_FILE_ROW struct file_row row = {0};
    AUTO_FREE char *path = nodes_path(vfs->nodes, node);
    if ((result = index_find_shown(vfs->index, area_of(vfs, node)->consumer, path, &row)) < 0)
        return result;
    struct handle_slot slot = {.kind = HANDLE_FILE,
                               .fd = open_located(request, located, info->flags)};
    if (slot.fd < 0)
        return slot.fd;
    add_handle(request, node, &slot, &charge, info);
    index_note_open(vfs->index, area_of(vfs, node)->consumer, &row);
    info->direct_io = vfs->connection.maps_direct_files; /* it is read once */
    return 0;
}

static void on_open(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    serve_open(request, id, info, open_node);
}

static int check_remover(fuse_req_t request, const struct area *area)
{
    uid_t caller = fuse_req_ctx(request)->uid;
    uid_t user = 0;
    if (!index_user_of(vfs_of(request)->index, area->consumer, &user))
        return 0; /* the kernel has checked the directory's own permissions */
    return caller == user || caller == 0 || caller == geteuid() ? 0 : -EACCES;
}

static void forget_name(struct vfs *vfs, struct node *parent, const char *name,
                        const struct file_status *status)
{
    struct node *node = nodes_hold(vfs->nodes, parent, name, status);
    if (!node)
        return;
    node_set_unlinked(node);
    nodes_release(vfs->nodes, node);
}

/* A file that has changed has another name here, so what is acknowledged is what was read. */
static int acknowledge(fuse_req_t request, struct node *parent, const char *name)
{
    struct vfs *vfs = vfs_of(request);
    AUTO_OWED_FILE struct owed_file owed = OWED_FILE_NONE;
    bool has_begun = false;
    int result = check_remover(request, area_of(vfs, parent));
    if (result < 0)
        return result;
    result = find_owed(vfs, parent, name, &owed);
    if (result < 0) /* the last server may have done it */
        return result == -ENOENT && request_recall(&has_begun, sizeof has_begun) ? 0 : result;
    request_note(&has_begun, sizeof has_begun);
    result =
        index_acknowledge(vfs->index, area_of(vfs, parent)->consumer, &owed.row, !owed.is_replaced);
    if (result == 0)
        forget_name(vfs, parent, name, &owed.file.status);
    return result;
}

static void on_unlink(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    reply_result(request, acknowledge(request, node_of(vfs_of(request), parent), name));
}

/* The directory is back at the next look, as another node, since the kernel has buried this one. */
static int remove_directory(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    struct vfs *vfs = vfs_of(request);
    struct node *above = node_of(vfs, parent);
    const struct area *area = area_of(vfs, above);
    AUTO_FILE_ROWS struct file_rows owed = {0};
    AUTO_FREE char *directory = nodes_path(vfs->nodes, above);
    AUTO_FREE char *path = path_join(directory, name);
    AUTO_SOURCE_FILE struct source_file file = {
        .directory = -1, .fd = open_beneath(vfs->paths.source, path, O_PATH | O_DIRECTORY)};
    int result = file.fd < 0 ? find_held_directory(vfs, path, &file)
                             : file_status_at(file.fd, "", &file.status);
    if (result < 0 || (result = check_remover(request, area)) < 0 ||
        (result = index_list(vfs->index, area->consumer, path, 0, 1, &owed)) < 0)
        return result;
    if (owed.count > 0)
        return -ENOTEMPTY;
    forget_name(vfs, above, name, &file.status);
    return 0;
}

static void on_rmdir(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    reply_result(request, remove_directory(request, parent, name));
}

/* So that mv copies, and then acknowledges. */
static void on_rename(fuse_req_t request, fuse_ino_t parent UNUSED, const char *name UNUSED,
                      fuse_ino_t new_parent UNUSED, const char *new_name UNUSED,
                      unsigned flags UNUSED)
{
    reply_result(request, -EXDEV);
}

static const struct fuse_lowlevel_ops operations = {
    SOURCE_READING,  .lookup = on_lookup, .getattr = on_getattr, .getxattr = on_getxattr,
    .open = on_open, .unlink = on_unlink, .rmdir = on_rmdir,     .rename = on_rename,
};

struct area outbox_area(int consumer)
{
    return (struct area){.operations = &operations,
                         .refusal = -EROFS,
                         .inode_bits =
                             VIEW_INODE_BIT | (ino_t)(consumer + 2) << 50 | (ino_t)1 << 49,
                         .consumer = consumer,
                         .shows = shows,
                         .find_in_source = find_in_source,
                         .find_held = find_held,
                         .shown_mode = shown_mode,
                         .list_files = list_files};
}
