#include "mount/outbox/outbox.h"

#include "mount/common/operations.h"
#include "mount/fuse/loop.h"
#include "mount/outbox/files.h"

struct outboxes {
    struct area holder;
    struct node *root;
    struct area of[MOST_CONSUMER_NUMBERS];
};

static bool exists(const struct vfs *vfs)
{
    return index_has_consumers(vfs->index);
}

static mode_t shown_mode(struct vfs *vfs UNUSED, const struct area *area UNUSED, mode_t mode)
{
    return mode & ~(mode_t)0222;
}

/* The kernel keeps neither name, since a reload can take them away. */
static void describe_root(struct vfs *vfs, const struct area *area,
                          const struct source_file *source, bool counts,
                          struct fuse_entry_param *entry)
{
    struct node *root = ((const struct outboxes *)area)->root;
    *entry = (struct fuse_entry_param){.ino = counts ? node_id(root) : 0};
    entry->attr_timeout = describe_node(vfs, root, source, true, &entry->attr);
}

static int look_up(struct vfs *vfs, const char *name, struct fuse_entry_param *entry)
{
    struct source_file source = {.path = "", .directory = -1, .fd = vfs->paths.source};
    int number = index_number_of(vfs->index, name);
    int result = number < 0 ? number : file_status_at(source.fd, "", &source.status);
    if (result < 0)
        return result;
    struct node *root =
        nodes_add_root(vfs->nodes, AREA_FIRST_OUTBOX + (unsigned)number, &source.status);
    nodes_count_lookup(vfs->nodes, root);
    entry->ino = node_id(root);
    entry->attr_timeout = describe_node(vfs, root, &source, true, &entry->attr);
    return 0;
}

static void on_lookup(fuse_req_t request, fuse_ino_t parent UNUSED, const char *name)
{
    struct fuse_entry_param entry = {0};
    reply_entry(request, look_up(vfs_of(request), name, &entry), &entry);
}

static void read_directory(fuse_req_t request, size_t room, off_t position, bool plus)
{
    enum { DOTS = 2 };
    struct consumer_config *consumer_config = index_consumer_config(vfs_of(request)->index);
    struct page page = {.request = request,
                        .bytes = loop_scratch(),
                        .room = MIN(room, LARGEST_TRANSFER),
                        .plus = plus};
    for (size_t i = (size_t)position; i < DOTS + consumer_config->consumers.count; i++) {
        const char *name =
            i < DOTS ? &".."[1 - i] : consumer_config->consumers.items[i - DOTS].name;
        const struct fuse_entry_param entry = {
            .attr = {.st_ino = VIEW_INODE_BIT | i, .st_mode = S_IFDIR}};
        if (!page_add(&page, name, &entry, (off_t)i + 1))
            break;
    }
    consumer_config_release(consumer_config);
    reply_bytes(request, page.bytes, (ssize_t)page.size);
}

static void on_readdir(fuse_req_t request, fuse_ino_t id UNUSED, size_t size, off_t offset,
                       struct fuse_file_info *info UNUSED)
{
    read_directory(request, size, offset, false);
}

static void on_readdirplus(fuse_req_t request, fuse_ino_t id UNUSED, size_t size, off_t offset,
                           struct fuse_file_info *info UNUSED)
{
    read_directory(request, size, offset, true);
}

static void on_rmdir(fuse_req_t request, fuse_ino_t parent UNUSED, const char *name UNUSED)
{
    reply_result(request, -EBUSY);
}

static const struct fuse_lowlevel_ops operations = {
    .lookup = on_lookup,
    .getattr = source_getattr,
    .opendir = source_opendir,
    .readdir = on_readdir,
    .readdirplus = on_readdirplus,
    .releasedir = source_releasedir,
    .getxattr = source_getxattr,
    .listxattr = source_listxattr,
    .rmdir = on_rmdir,
};

int outboxes_new(struct vfs *vfs, struct outboxes **outboxes)
{
    struct file_status source;
    int result = file_status_at(vfs->paths.source, "", &source);
    if (result < 0)
        return result;
    ASSERT(vfs->areas.count == AREA_OUTBOXES);
    struct outboxes *made = *outboxes = NEW(struct outboxes);
    made->holder = (struct area){.operations = &operations,
                                 .refusal = -EROFS,
                                 .name = vfs->paths.outbox_name,
                                 .inode_bits = VIEW_INODE_BIT | (ino_t)1 << 49,
                                 .exists = exists,
                                 .describe_root = describe_root,
                                 .shown_mode = shown_mode};
    made->root = nodes_add_root(vfs->nodes, AREA_OUTBOXES, &source);
    ARRAY_PUSH(&vfs->areas, &made->holder);
    for (int number = 0; number < MOST_CONSUMER_NUMBERS; number++) {
        made->of[number] = outbox_area(number);
        ARRAY_PUSH(&vfs->areas, &made->of[number]);
    }
    return 0;
}

void outboxes_free(struct outboxes *outboxes)
{
    free(outboxes);
}
