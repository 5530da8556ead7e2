/* Listing the sink's directories. */
#include "vfs/sink/private.h"

#include "fuse/loop.h"
#include "sink/namespace/entry.h"

struct stat sink_status_of(struct entry *entry)
{
    entry_observe_journals(entry);
    struct stat status = entry_stat(entry);
    status.st_ino |= SINK_INODE_BITS;
    return status;
}

struct listed {
    uint64_t inode;
    mode_t mode;
    char *name;
};

struct snapshot {
    ARRAY(struct listed) entries;
    uint64_t after;
};

static void note_entry(const char *name, const struct stat *status, void *context)
{
    struct snapshot *snapshot = context;
    if (status->st_ino + 2 > snapshot->after)
        ARRAY_PUSH(&snapshot->entries,
                   (struct listed){status->st_ino, status->st_mode, xstrdup(name)});
}

static int by_inode(const void *a, const void *b)
{
    return ORDER_OF(((const struct listed *)a)->inode, ((const struct listed *)b)->inode);
}

/* Inode numbers only grow, so they serve as positions, behind those of . and .. */
static void read_directory(fuse_req_t request, fuse_ino_t id, size_t room, off_t position,
                           bool plus)
{
    struct snapshot snapshot = {.after = (uint64_t)position};
    for (off_t dot = position; dot < 2; dot++)
        ARRAY_PUSH(&snapshot.entries, (struct listed){0, S_IFDIR, xstrdup(dot == 0 ? "." : "..")});
    size_t dots = snapshot.entries.count;
    entry_list(sink_entry_of(request, id), note_entry, &snapshot);
    if (snapshot.entries.count > dots)
        qsort(snapshot.entries.items + dots, snapshot.entries.count - dots, sizeof(struct listed),
              by_inode);
    struct page page = {.request = request,
                        .bytes = loop_scratch(),
                        .room = MIN(room, LARGEST_TRANSFER),
                        .plus = plus};
    bool has_room = true;
    for (size_t i = 0; i < snapshot.entries.count; i++) {
        const struct listed *listed = &snapshot.entries.items[i];
        const struct fuse_entry_param entry = {
            .attr = {.st_ino = i < dots ? sink_status_of(sink_entry_of(request, id)).st_ino
                                        : listed->inode | SINK_INODE_BITS,
                     .st_mode = listed->mode}};
        off_t next = i < dots ? position + (off_t)i + 1 : (off_t)listed->inode + 2;
        has_room = has_room && page_add(&page, listed->name, &entry, next);
        free(listed->name);
    }
    free(snapshot.entries.items);
    reply_bytes(request, page.bytes, (ssize_t)page.size);
}

void sink_on_readdir(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
                     struct fuse_file_info *info UNUSED)
{
    read_directory(request, id, size, offset, false);
}

void sink_on_readdirplus(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
                         struct fuse_file_info *info UNUSED)
{
    read_directory(request, id, size, offset, true);
}

void sink_on_opendir(fuse_req_t request, fuse_ino_t id UNUSED, struct fuse_file_info *info)
{
    (void)reply_open(request, info, 0);
}

void sink_on_releasedir(fuse_req_t request, fuse_ino_t id UNUSED,
                        struct fuse_file_info *info UNUSED)
{
    reply_result(request, 0);
}
