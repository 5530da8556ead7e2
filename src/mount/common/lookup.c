#include "mount/common/lookup.h"

#include "base/hash.h"
#include "base/text.h"
#include "mount/common/mount_flags.h"
#include "mount/common/waits.h"

int judge_file(struct vfs *vfs, const struct source_file *file, uint64_t listing,
               struct judgement *judgement)
{
    struct crash_mark mark;
    if (!request_begin_judging(hash_mix(file->status.id.device, file->status.id.inode), &mark))
        return -EIO;
    completion_judge(vfs->completion, file, listing, judgement);
    request_end_judging(&mark);
    return judgement->crashed ? -EIO : 0;
}

int check_shown(struct vfs *vfs, const struct node *node, const struct source_file *file,
                uint64_t listing, bool *lasting)
{
    const struct area *area = area_of(vfs, node);
    return area->shows ? area->shows(vfs, area, file, listing, lasting) : 0;
}

ino_t shown_inode(const struct vfs *vfs, const struct area *area, uint64_t device, uint64_t inode,
                  bool is_directory)
{
    if (device != vfs->source_device)
        inode ^= hash_mix(device, 0) >> 48 << 44;
    return is_directory ? inode ^ area->inode_bits : inode;
}

enum { LOOKUPS_OF_A_LOOKER = 16 };

double describe_node(struct vfs *vfs, struct node *node, const struct source_file *file,
                     bool lasting, struct stat *status)
{
    *status = file->status.stat;
    bool directory = S_ISDIR(status->st_mode);
    status->st_ino =
        shown_inode(vfs, area_of(vfs, node), status->st_dev, status->st_ino, directory);
    node_set_reported(node, status);
    if (area_of(vfs, node)->shown_mode) {
        status->st_mode = area_of(vfs, node)->shown_mode(vfs, area_of(vfs, node), status->st_mode);
        if (directory)
            return 0; /* a reload can change it */
    }
    if (directory)
        return CACHE_SECONDS;
    mount_flags_disarm(vfs->granted_flags, file, status);
    /* These change without the kernel seeing it: by another name, by a write, by the sink. */
    if (status->st_nlink > 1 || (status->st_mode & (S_ISUID | S_ISGID)) || is_temporary(file->path))
        return 0;
    /* With no cached attributes, every use of a name in a view asks again whether it is there. */
    return !area_of(vfs, node)->shows || (lasting && !nodes_has_writer(vfs->nodes, node))
               ? CACHE_SECONDS
               : 0;
}

void note_directory_lookup(struct vfs *vfs, const struct node *node, const char *path)
{
    if (node_area(node) == AREA_FIRST_VIEW && nodes_is_fresh(vfs->nodes, node))
        bus_publish(vfs->bus, &(struct event){.kind = EVENT_LOOKED_UP, .path = path, .fd = -1});
}

int describe_child(struct vfs *vfs, struct node *parent, const struct source_file *file,
                   uint64_t listing, struct fuse_entry_param *entry)
{
    bool lasting = false;
    int result = check_shown(vfs, parent, file, listing, &lasting);
    if (result < 0)
        return result;
    struct node *node = nodes_look_up(vfs->nodes, parent, path_name(file->path), &file->status);
    if (S_ISDIR(file->status.stat.st_mode))
        note_directory_lookup(vfs, node, file->path);
    *entry = (struct fuse_entry_param){
        .ino = node_id(node), .entry_timeout = is_temporary(file->path) ? 0 : CACHE_SECONDS};
    entry->attr_timeout = describe_node(vfs, node, file, lasting, &entry->attr);
    return 0;
}

/* The area that has this name in the mount's root, and so hides any file of that name; or NULL. */
static const struct area *area_named(const struct vfs *vfs, const struct node *parent,
                                     const char *name)
{
    for (size_t i = 0; node_is_root(parent) && i < AREA_FIRST_OUTBOX; i++) {
        const struct area *area = vfs->areas.items[i];
        if (area->name && text_equals(name, area->name) && (!area->exists || area->exists(vfs)))
            return area;
    }
    return NULL;
}

bool is_reserved_name(const struct vfs *vfs, const struct node *parent, const char *name)
{
    return area_named(vfs, parent, name) ||
           (node_is_root(parent) && text_equals(name, JOURNALS_NAME));
}

void forget_id(struct vfs *vfs, fuse_ino_t id, uint64_t lookups)
{
    struct node *node = nodes_find(vfs->nodes, id);
    if (!node)
        return;
    const struct area *area = area_of(vfs, node);
    void *entry = node_entry(node);
    lookups = nodes_forget(vfs->nodes, node, lookups);
    if (area->forget && lookups > 0)
        area->forget(entry, lookups);
}

void reply_entry(fuse_req_t request, int result, const struct fuse_entry_param *entry)
{
    struct vfs *vfs = vfs_of(request);
    if (result < 0)
        reply_result(request, result);
    else if (fuse_reply_entry(answering(request), entry) < 0)
        forget_id(vfs, entry->ino, 1);
}

static struct looker *looker_of(fuse_req_t request)
{
    return &vfs_of(request)->lookers[(unsigned)fuse_req_ctx(request)->pid % LOOKER_SLOTS];
}

static void note_lookup(fuse_req_t request)
{
    struct looker *looker = looker_of(request);
    pid_t pid = fuse_req_ctx(request)->pid;
    if (atomic_exchange(&looker->pid, pid) != pid)
        looker->lookups = 0;
    looker->lookups += looker->lookups < LOOKUPS_OF_A_LOOKER;
}

bool wants_attributes(fuse_req_t request)
{
    const struct looker *looker = looker_of(request);
    return looker->pid == fuse_req_ctx(request)->pid && looker->lookups >= LOOKUPS_OF_A_LOOKER;
}

static int find_child(struct vfs *vfs, const struct located *directory, const char *name,
                      struct source_file *file)
{
    if (!is_temporary(file->path)) {
        int result = file_status_at(file->directory, name, &file->status);
        if (result != -ENOENT)
            return result;
    }
    int result = await_final_names(vfs, directory->path, name);
    return result < 0 ? result : file_status_at(file->directory, name, &file->status);
}

static int look_up(struct vfs *vfs, struct node *parent, const char *name,
                   struct fuse_entry_param *entry)
{
    AUTO_LOCATED struct located directory = LOCATED_NONE;
    int result = is_dot_name(name) ? -ENOENT : locate(vfs, parent, LOCATE_FD, &directory);
    if (result < 0)
        return result;
    const struct area *area = area_named(vfs, parent, name);
    if (area ? node_id(parent) != FUSE_ROOT_ID : is_reserved_name(vfs, parent, name))
        return -ENOENT;
    if (area) {
        area->describe_root(vfs, area, &directory.file, true, entry);
        return 0;
    }
    AUTO_FREE char *path = path_join(directory.path, name);
    struct source_file file = {.path = path, .directory = directory.file.fd, .fd = -1};
    result = find_child(vfs, &directory, name, &file);
    return result < 0 ? result : describe_child(vfs, parent, &file, 0, entry);
}

void source_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    struct vfs *vfs = vfs_of(request);
    struct fuse_entry_param entry = {0};
    int result = look_up(vfs, node_of(vfs, parent), name, &entry);
    if (result == 0 && S_ISREG(entry.attr.st_mode))
        note_lookup(request);
    reply_entry(request, result, &entry);
}
