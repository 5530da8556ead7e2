/* Finding names, and what the kernel is told about them. */
#include "vfs/mirror/mirror.h"

#include "util/text.h"
#include "vfs/common/mount_flags.h"
#include "vfs/sink/operations.h"

bool view_shows(struct filesystem *fs, const struct source_file *file, uint64_t listing,
                bool *lasting)
{
    struct judgement judgement;
    *lasting = S_ISDIR(file->status.stat.st_mode);
    if (!S_ISREG(file->status.stat.st_mode))
        return *lasting;
    completion_judge(fs->completion, file, listing, &judgement);
    *lasting = judgement.verdict.lasting && !clock_is_rehearsal(fs->clock);
    return judgement.verdict.state == SETTLEFS_COMPLETED;
}

int describe_shipment(fuse_req_t request, const struct source_file *file, struct shipment *shipment)
{
    struct file_status directory;
    int result = file_status_at(file->directory, "", &directory);
    if (result < 0)
        return result;
    *shipment =
        (struct shipment){.path = file->path,
                          .directory = hash_mix(hash_mix(directory.id.device, directory.id.inode),
                                                (uint64_t)directory.id.birth_ns),
                          .uid = fuse_req_ctx(request)->uid,
                          .version = source_file_version(&file->status),
                          .now = clock_now(filesystem_of(request)->clock)};
    return 0;
}

ino_t shown_inode(const struct filesystem *fs, uint64_t device, uint64_t inode, bool view_directory)
{
    /* A directory needs another number in the view, or find and du would see a loop. */
    if (device != fs->source_device)
        inode ^= hash_mix(device, 0) >> 48 << 44;
    return view_directory ? inode ^ VIEW_INODE_BIT : inode;
}

static bool is_temporary(const struct source_file *file)
{
    return text_starts_with(path_name(file->path), TEMPORARY_PREFIX);
}

double describe_node(struct filesystem *fs, struct node *node, const struct source_file *file,
                     bool lasting, struct stat *status)
{
    *status = file->status.stat;
    bool directory = S_ISDIR(status->st_mode);
    status->st_ino = shown_inode(fs, status->st_dev, status->st_ino, directory && node->in_view);
    node->reported = status_stamp(status);
    if (directory)
        return CACHE_SECONDS;
    mount_flags_disarm(fs->granted_flags, file, status);
    /* These change without the kernel seeing it: by another name, by a write, by the sink. */
    if (status->st_nlink > 1 || (status->st_mode & (S_ISUID | S_ISGID)) || is_temporary(file))
        return 0;
    /* With no cached attributes, every use of a name in the view asks again whether it is there. */
    return !node->in_view || (lasting && !nodes_has_writer(fs->nodes, node)) ? CACHE_SECONDS : 0;
}

int describe_child(struct filesystem *fs, struct node *parent, const struct source_file *file,
                   uint64_t listing, struct fuse_entry_param *entry)
{
    bool lasting = false;
    if (parent->in_view && !view_shows(fs, file, listing, &lasting))
        return -ENOENT;
    struct node *node = nodes_get(fs->nodes, parent, path_name(file->path), &file->status);
    *entry = (struct fuse_entry_param){.ino = node_id(fs, node),
                                       .entry_timeout = is_temporary(file) ? 0 : CACHE_SECONDS};
    entry->attr_timeout = describe_node(fs, node, file, lasting, &entry->attr);
    return 0;
}

int lookup_child(struct filesystem *fs, struct node *parent, const struct located *directory,
                 const char *name, struct fuse_entry_param *entry)
{
    AUTO_FREE char *path = path_join(directory->path, name);
    struct source_file file = {.path = path, .directory = directory->file.fd, .fd = -1};
    int result = file_status_at(file.directory, name, &file.status);
    /* A script that has just closed a sink file finds its final name, and no temporary one. */
    if ((result == -ENOENT || is_temporary(&file)) && sink_is_closing(fs->sink))
        sink_await(fs->sink, directory->path);
    if (result == -ENOENT || is_temporary(&file))
        result = file_status_at(file.directory, name, &file.status);
    return result < 0 ? result : describe_child(fs, parent, &file, 0, entry);
}

bool is_reserved_name(const struct filesystem *fs, const struct node *parent, const char *name)
{
    const struct layout_paths *paths = &fs->options.paths;
    return nodes_is_root(fs->nodes, parent) &&
           (text_equals(name, paths->completed_name) || text_equals(name, paths->sink_name));
}

void reply_entry(fuse_req_t request, int result, const struct fuse_entry_param *entry)
{
    struct filesystem *fs = filesystem_of(request);
    if (result < 0)
        reply_result(request, result);
    else if (fuse_reply_entry(request, entry) < 0)
        forget_id(fs, entry->ino, 1);
}

void tree_lookup(fuse_req_t request, fuse_ino_t parent_id, const char *name)
{
    struct filesystem *fs = filesystem_of(request);
    struct node *parent = node_of(fs, parent_id);
    struct fuse_entry_param entry = {.entry_timeout = CACHE_SECONDS};
    AUTO_LOCATED struct located directory = LOCATED_NONE;
    int result =
        is_dot_name(name) ? -ENOENT : nodes_locate(fs->nodes, parent, LOCATE_FD, &directory);
    if (result < 0 || !is_reserved_name(fs, parent, name)) {
        result = result < 0 ? result : lookup_child(fs, parent, &directory, name, &entry);
    } else if (parent->in_view) {
        result = -ENOENT;
    } else if (text_equals(name, fs->options.paths.sink_name)) {
        describe_sink_root(fs, &entry);
    } else {
        entry.ino = node_id(fs, nodes_view_root(fs->nodes));
        entry.attr_timeout =
            describe_node(fs, nodes_view_root(fs->nodes), &directory.file, true, &entry.attr);
    }
    if (result == 0 && S_ISREG(entry.attr.st_mode))
        listing_note_lookup(request);
    reply_entry(request, result, &entry);
}
