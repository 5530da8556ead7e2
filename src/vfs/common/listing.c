/* Reading directories. */
#include "vfs/mirror/mirror.h"

#include "fuse/loop.h"
#include "vfs/sink/operations.h"

/* Positions are the source's own, so that they stay valid while files come and go. The root starts
 * with the mount's two directories, at positions that no file system is likely to use. */
#define AFTER_VIEW (INT64_MAX - 1)
#define AFTER_SINK (INT64_MAX - 2)

enum { LOOKUPS_OF_A_LOOKER = 16 };

struct reply {
    fuse_req_t request;
    struct filesystem *fs;
    struct handle *handle;
    const char *directory_path;
    bool plus, with_attributes; /* the form has room for them; they are worth sending */
    char *bytes;
    size_t size, room;
};

static struct looker *looker_of(fuse_req_t request)
{
    return &filesystem_of(request)->lookers[(unsigned)fuse_req_ctx(request)->pid % LOOKER_SLOTS];
}

void listing_note_lookup(fuse_req_t request)
{
    struct looker *looker = looker_of(request);
    pid_t pid = fuse_req_ctx(request)->pid;
    if (atomic_exchange(&looker->pid, pid) != pid)
        looker->lookups = 0;
    looker->lookups += looker->lookups < LOOKUPS_OF_A_LOOKER;
}

/* Attributes save a request for each file, but triple the cost for those who want names alone. The
 * kernel's own guess misses programs that read a whole directory first, as du and rclone do. */
static bool wants_attributes(fuse_req_t request)
{
    const struct looker *looker = looker_of(request);
    return looker->pid == fuse_req_ctx(request)->pid && looker->lookups >= LOOKUPS_OF_A_LOOKER;
}

void tree_opendir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    struct filesystem *fs = filesystem_of(request);
    struct node *node = node_of(fs, id);
    AUTO_LOCATED struct located located = LOCATED_NONE;
    AUTO_CHARGE struct charge descriptor = {0};
    AUTO_CHARGE struct charge buffer = {0};
    int result = charge_take(&buffer, fs->limits.directories, fuse_req_ctx(request)->uid)
                     ? charge_caller(request, &descriptor)
                     : -EMFILE;
    if (result == 0)
        result = nodes_locate(fs->nodes, node, LOCATE_FD, &located);
    AUTO_CLOSE int fd = result < 0 ? result : reopen(located.file.fd, O_RDONLY | O_DIRECTORY);
    DIR *stream = fd < 0 ? NULL : fdopendir(fd);
    if (!stream) {
        reply_result(request, fd < 0 ? fd : last_error());
        return;
    }
    struct handle *handle = NEW(struct handle);
    *handle = (struct handle){.node = node,
                              .fd = take_fd(&fd),
                              .file = node->link.hash,
                              .charge = charge_move(&descriptor),
                              .listing = NEW(struct listing)};
    *handle->listing = (struct listing){
        .stream = stream, .device = located.file.status.id.device, .charge = charge_move(&buffer)};
    nodes_add_handle(fs->nodes, handle);
    info->fh = (uintptr_t)handle;
    if (fuse_reply_open(request, info) < 0)
        tree_close_handle(fs, handle);
}

/* False if there is no room. An entry with no node id is just a name. */
static bool add(struct reply *reply, const char *name, const struct fuse_entry_param *entry,
                off_t next)
{
    char *end = reply->bytes + reply->size;
    size_t room = reply->room - reply->size;
    size_t size = reply->plus
                      ? fuse_add_direntry_plus(reply->request, end, room, name, entry, next)
                      : fuse_add_direntry(reply->request, end, room, name, &entry->attr, next);
    if (size <= room)
        reply->size += size;
    else if (entry->ino)
        forget_id(reply->fs, entry->ino, 1);
    return size <= room;
}

static bool add_own_directories(struct reply *reply, off_t position)
{
    struct filesystem *fs = reply->fs;
    struct stat source;
    ino_t view_inode = fstat(reply->handle->fd, &source) == 0
                           ? shown_inode(fs, source.st_dev, source.st_ino, true)
                           : VIEW_INODE_BIT;
    const struct fuse_entry_param view = {.attr = {.st_mode = S_IFDIR, .st_ino = view_inode}};
    const struct fuse_entry_param sink = {.attr = sink_root_status(fs)};
    return (position == AFTER_VIEW ||
            add(reply, fs->options.paths.completed_name, &view, AFTER_VIEW)) &&
           add(reply, fs->options.paths.sink_name, &sink, AFTER_SINK);
}

/* False if the entry is left out. A file that cannot be looked at disturbs no listing. */
static bool describe(const struct reply *reply, const struct dirent *found,
                     struct fuse_entry_param *entry)
{
    struct filesystem *fs = reply->fs;
    struct node *directory = reply->handle->node;
    const struct listing *listing = reply->handle->listing;
    bool in_view = directory->in_view;
    *entry = (struct fuse_entry_param){
        .attr = {.st_mode = (mode_t)DTTOIF(found->d_type),
                 .st_ino = shown_inode(fs, listing->device, found->d_ino,
                                       in_view && found->d_type == DT_DIR)}};
    if (is_reserved_name(fs, directory, found->d_name))
        return false;
    if (is_dot_name(found->d_name) ||
        (!reply->with_attributes && (!in_view || found->d_type == DT_DIR)))
        return true;
    AUTO_FREE char *path = path_join(reply->directory_path, found->d_name);
    struct source_file file = {.path = path, .directory = reply->handle->fd, .fd = -1};
    int result = file_status_at(file.directory, found->d_name, &file.status);
    bool lasting = false;
    if (result < 0)
        return !in_view && result != -ENOENT;
    entry->attr.st_mode = file.status.stat.st_mode;
    return reply->with_attributes
               ? describe_child(fs, directory, &file, listing->number, entry) == 0
               : view_shows(fs, &file, listing->number, &lasting);
}

static int add_source_entries(struct reply *reply)
{
    struct listing *listing = reply->handle->listing;
    for (;; listing->unsent = NULL) {
        errno = 0;
        if (!listing->unsent)
            listing->unsent = readdir(listing->stream);
        const struct dirent *found = listing->unsent;
        struct fuse_entry_param entry;
        if (!found)
            return -errno;
        if (describe(reply, found, &entry) && !add(reply, found->d_name, &entry, found->d_off))
            return 0;
        listing->position = found->d_off;
    }
}

static void read_directory(fuse_req_t request, size_t size, off_t position,
                           const struct fuse_file_info *info, bool plus)
{
    struct filesystem *fs = filesystem_of(request);
    struct handle *handle = handle_of(info);
    struct listing *listing = handle->listing;
    AUTO_FREE char *path = nodes_path(fs->nodes, handle->node);
    struct reply reply = {.request = request,
                          .fs = fs,
                          .handle = handle,
                          .directory_path = path,
                          .plus = plus,
                          .with_attributes = plus && wants_attributes(request),
                          .bytes = loop_scratch(),
                          .room = MIN(size, LARGEST_TRANSFER)};
    bool has_own = node_id(fs, handle->node) == FUSE_ROOT_ID && !fs->options.hide_views;
    bool room = true;
    if (position == 0) {
        sink_await(fs->sink, path);
        listing->number = completion_new_listing(fs->completion);
    }
    if (has_own && (position == 0 || position == AFTER_VIEW))
        room = add_own_directories(&reply, position);
    if (has_own && (position == AFTER_VIEW || position == AFTER_SINK))
        position = 0;
    if (position != listing->position || position == 0) {
        seekdir(listing->stream, position);
        listing->position = position;
        listing->unsent = NULL;
    }
    int result = room ? add_source_entries(&reply) : 0;
    reply_bytes(request, reply.bytes, result < 0 && reply.size == 0 ? result : (ssize_t)reply.size);
}

void tree_readdir(fuse_req_t request, fuse_ino_t id UNUSED, size_t size, off_t offset,
                  struct fuse_file_info *info)
{
    read_directory(request, size, offset, info, false);
}

void tree_readdirplus(fuse_req_t request, fuse_ino_t id UNUSED, size_t size, off_t offset,
                      struct fuse_file_info *info)
{
    read_directory(request, size, offset, info, true);
}
