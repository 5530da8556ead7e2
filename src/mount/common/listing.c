#include "mount/common/listing.h"

#include "base/os/thread.h"
#include "mount/fuse/loop.h"

#include "base/os/dirents.h"
#include "files/catalog/removal.h"
#include "mount/common/lookup.h"
#include "mount/common/open.h"
#include "mount/common/waits.h"

/* Positions are the source's own, so that they stay valid while files come and go. The root starts
 * with the mount's own directories, at positions that no file system is likely to use. */
#define AFTER_OWN(count) (INT64_MAX - (off_t)(count))

/* An outbox starts with its files, likewise, and the source gives it only directories. */
#define AFTER_OFFER(serial) (INT64_MAX - ((off_t)1 << 36) + (off_t)(serial))

enum { LISTED_AREAS = AREA_FIRST_VIEW + 1 };

/* A directory that is being read. */
struct listing {
    struct mutex lock; /* for the next two: a request reads ahead after it has answered */
    struct dirents dirents;
    off_t position;
    uint64_t device, number;
    struct charge charge;
    unsigned sink_changes; /* when it was opened */
};

struct reply {
    struct page page;
    struct vfs *vfs;
    struct handle *handle;
    struct buffer path; /* of the entry at hand */
    size_t prefix;      /* the part of it that is its directory's */
    struct prefilter prefilter;
    bool with_attributes; /* the form has room for them, and they are worth sending */
    bool is_full;
};

static struct listing *listing_new(int fd, uint64_t device)
{
    struct listing *listing = NEW(struct listing);
    *listing = (struct listing){.dirents = dirents_of(fd), .device = device};
    mutex_init(&listing->lock, LOCK_LISTING);
    return listing;
}

void listing_dispose(struct handle *handle)
{
    struct listing *listing = handle->listing;
    mutex_lock(&listing->lock);
    dirents_free(&listing->dirents);
    mutex_unlock(&listing->lock);
    charge_release(&listing->charge);
    free(listing);
    handle_dispose(handle);
}

void listing_resume(struct vfs *vfs, struct handle *handle)
{
    struct file_status status = {0};
    (void)file_status_at(handle->slot->fd, "", &status); /* only inode numbers are at stake */
    struct listing *listing = handle->listing = listing_new(handle->slot->fd, status.id.device);
    /* What the last server had read ahead is lost, so the next request must seek. */
    listing->position = -1;
    listing->number = completion_new_listing(vfs->completion);
    (void)charge_take(&listing->charge, vfs->limits.directories, handle->slot->uid);
}

static void close_listing(struct vfs *vfs, struct handle *handle)
{
    detach_handle(vfs, handle);
    listing_dispose(handle);
    handles_remove(vfs->handles, handle);
}

static int await_files(struct vfs *vfs, const struct node *directory, const char *path)
{
    return area_of(vfs, directory)->list_files ? await_index(vfs, path)
                                               : await_final_names(vfs, path, NULL);
}

static int begin_listing(fuse_req_t request, struct node *node, struct fuse_file_info *info)
{
    struct vfs *vfs = vfs_of(request);
    AUTO_LOCATED struct located located = LOCATED_NONE;
    AUTO_CHARGE struct charge descriptor = {0};
    AUTO_CHARGE struct charge buffer = {0};
    int result = locate(vfs, node, LOCATE_FD, &located);
    if (result < 0)
        return result;
    /* Here, because the kernel locks a directory while it is read, and not while it is opened. */
    result = await_files(vfs, node, located.path);
    if (result < 0)
        return result;
    result = charge_for_handle(request, vfs->limits.directories, &buffer);
    if (result < 0)
        return result;
    result = charge_for_handle(request, vfs->limits.descriptors, &descriptor);
    if (result < 0)
        return result;
    AUTO_CLOSE int fd = reopen(located.file.fd, O_RDONLY | O_DIRECTORY);
    if (fd < 0)
        return fd;

    struct listing *listing = listing_new(fd, located.file.status.id.device);
    listing->charge = charge_move(&buffer);
    listing->sink_changes = vfs->sink_changes;
    struct handle_slot slot = {.kind = HANDLE_DIRECTORY, .fd = take_fd(&fd)};
    add_handle(request, node, &slot, &descriptor, info)->listing = listing;
    return 0;
}

void source_opendir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    struct vfs *vfs = vfs_of(request);
    int result = begin_listing(request, node_of(vfs, id), info);
    if (result < 0)
        reply_result(request, result);
    else if (reply_open(request, info, 0) < 0)
        close_listing(vfs, handles_get(vfs->handles, info->fh));
}

void source_releasedir(fuse_req_t request, fuse_ino_t id UNUSED, struct fuse_file_info *info)
{
    close_listing(vfs_of(request), handle_of(request, info));
    reply_result(request, 0);
}

/* False if there is no room. An entry with no node id is just a name. */
static bool add(struct reply *reply, const char *name, const struct fuse_entry_param *entry,
                off_t next)
{
    bool fits = page_add(&reply->page, name, entry, next);
    if (!fits && entry->ino)
        forget_id(reply->vfs, entry->ino, 1);
    return fits;
}

/* From the last area to the first, but for the `sent` that the caller has. False if there is no
 * room. */
static bool add_own_directories(struct reply *reply, size_t sent)
{
    struct vfs *vfs = reply->vfs;
    struct source_file source = {.path = "", .directory = -1, .fd = reply->handle->slot->fd};
    if (file_status_at(source.fd, "", &source.status) < 0)
        source.status = (struct file_status){0}; /* only an inode number is at stake */
    while (++sent < LISTED_AREAS) {
        const struct area *area = vfs->areas.items[LISTED_AREAS - sent];
        struct fuse_entry_param entry = {0};
        area->describe_root(vfs, area, &source, false, &entry);
        if (!add(reply, area->name, &entry, AFTER_OWN(sent)))
            return false;
    }
    return true;
}

/* False if the entry is left out. A file that cannot be looked at disturbs no listing. */
static bool describe(struct reply *reply, const struct dirent64 *found,
                     struct fuse_entry_param *entry)
{
    struct vfs *vfs = reply->vfs;
    struct node *directory = reply->handle->node;
    const struct listing *listing = reply->handle->listing;
    const struct area *area = area_of(vfs, directory);
    *entry = (struct fuse_entry_param){
        .attr = {.st_mode = (mode_t)DTTOIF(found->d_type),
                 .st_ino = shown_inode(vfs, area, listing->device, found->d_ino,
                                       found->d_type == DT_DIR)}};
    if ((area->list_files && found->d_type != DT_DIR && found->d_type != DT_UNKNOWN) ||
        is_reserved_name(vfs, directory, found->d_name) ||
        removal_tidy(reply->handle->slot->fd, found->d_name))
        return false;
    if (is_dot_name(found->d_name) ||
        (!reply->with_attributes && (!area->shows || found->d_type == DT_DIR)))
        return true;
    reply->path.size = reply->prefix;
    buffer_add_text(&reply->path, found->d_name);
    const char *path = buffer_text(&reply->path);
    enum hint hint = found->d_type == DT_REG
                         ? prefilter_judge(&reply->prefilter, path, found->d_ino)
                         : HINT_NONE;
    if (hint == HINT_NOT_COMPLETED || (hint == HINT_COMPLETED && !reply->with_attributes))
        return hint == HINT_COMPLETED;
    struct source_file file = {.path = path, .directory = reply->handle->slot->fd, .fd = -1};
    int result = file_status_at(file.directory, found->d_name, &file.status);
    bool lasting = false;
    if (result < 0)
        return !area->shows && result != -ENOENT;
    if (area->list_files && !S_ISDIR(file.status.stat.st_mode))
        return false;
    entry->attr.st_mode = file.status.stat.st_mode;
    return reply->with_attributes
               ? describe_child(vfs, directory, &file, listing->number, entry) == 0
               : check_shown(vfs, directory, &file, listing->number, &lasting) == 0;
}

static int add_source_entries(struct reply *reply)
{
    struct listing *listing = reply->handle->listing;
    for (;; dirents_skip(&listing->dirents)) {
        const struct dirent64 *found = NULL;
        struct fuse_entry_param entry;
        int result = dirents_peek(&listing->dirents, &found);
        if (!found)
            return result;
        reply->is_full =
            describe(reply, found, &entry) && !add(reply, found->d_name, &entry, found->d_off);
        if (reply->is_full)
            return 0;
        listing->position = found->d_off;
    }
}

static int list_source(struct reply *reply, const char *path, off_t position)
{
    const struct handle *handle = reply->handle;
    if (position != handle->listing->position || position == 0) {
        int result = dirents_seek(&handle->listing->dirents, position);
        if (result < 0)
            return result;
        handle->listing->position = position;
    }

    buffer_add_text(&reply->path, path);
    buffer_add_text(&reply->path, *path ? "/" : "");
    reply->prefix = reply->path.size;
    if (node_area(handle->node) == AREA_FIRST_VIEW)
        reply->prefilter =
            prefilter_begin(reply->vfs->completion, handle->slot->fd, handle->listing->number);
    int result = add_source_entries(reply);
    prefilter_end(&reply->prefilter);
    buffer_free(&reply->path);
    return result;
}

/* Opening has waited already, unless this is a later pass or the sink has moved on since. */
static int begin_pass(struct vfs *vfs, const struct handle *handle, const char *path)
{
    struct listing *listing = handle->listing;
    int result = request_await_closes(CLOSES_IN_SINK, NULL);
    if (result < 0)
        return result;
    bool waited = listing->number == 0 && listing->sink_changes == vfs->sink_changes;
    result = waited ? 0 : await_files(vfs, handle->node, path);
    if (result < 0)
        return result;
    listing->number = completion_new_listing(vfs->completion);
    return 0;
}

static bool add_row(void *context, const char *name, mode_t type, uint64_t inode, int64_t serial)
{
    struct reply *reply = context;
    const struct fuse_entry_param entry = {
        .attr = {.st_mode = type,
                 .st_ino = shown_inode(reply->vfs, area_of(reply->vfs, reply->handle->node),
                                       reply->handle->listing->device, inode, S_ISDIR(type))}};
    reply->is_full = !add(reply, name, &entry, AFTER_OFFER(serial));
    return !reply->is_full;
}

/* Adds what comes before the source's entries, and then sets `position` to their start. */
static int add_opening(struct reply *reply, const char *path, off_t *position)
{
    struct vfs *vfs = reply->vfs;
    const struct area *area = area_of(vfs, reply->handle->node);
    bool has_own = node_id(reply->handle->node) == FUSE_ROOT_ID && vfs->show_views;
    off_t first = area->list_files ? AFTER_OFFER(0) : AFTER_OWN(LISTED_AREAS);
    off_t from = *position;
    if ((!has_own && !area->list_files) || (from != 0 && (from <= first || from == INT64_MAX)))
        return 0;
    *position = 0;
    if (area->list_files)
        return area->list_files(vfs, area, path, from == 0 ? 0 : from - first, add_row, reply);
    reply->is_full = !add_own_directories(reply, from == 0 ? 0 : (size_t)(INT64_MAX - from));
    return 0;
}

static void read_directory(fuse_req_t request, size_t size, off_t position,
                           const struct fuse_file_info *info, bool plus)
{
    struct vfs *vfs = vfs_of(request);
    struct handle *handle = handle_of(request, info);
    struct listing *listing = handle->listing;
    AUTO_FREE char *path = nodes_path(vfs->nodes, handle->node);
    struct reply reply = {.page = {.request = request,
                                   .bytes = loop_scratch(),
                                   .room = MIN(size, LARGEST_TRANSFER),
                                   .plus = plus},
                          .vfs = vfs,
                          .handle = handle,
                          .with_attributes = plus && wants_attributes(request)};

    int result = position == 0 ? begin_pass(vfs, handle, path) : 0;
    if (result < 0 || (result = add_opening(&reply, path, &position)) < 0) {
        reply_result(request, result);
        return;
    }
    GUARD(&listing->lock);
    bool reaches_source = !reply.is_full;
    result = reaches_source ? list_source(&reply, path, position) : 0;
    reply_bytes(request, reply.page.bytes,
                result < 0 && reply.page.size == 0 ? result : (ssize_t)reply.page.size);
    /* While the caller is busy with these entries. */
    if (reaches_source && reply.is_full)
        dirents_read_ahead(&listing->dirents);
}

void source_readdir(fuse_req_t request, fuse_ino_t id UNUSED, size_t size, off_t offset,
                    struct fuse_file_info *info)
{
    read_directory(request, size, offset, info, false);
}

void source_readdirplus(fuse_req_t request, fuse_ino_t id UNUSED, size_t size, off_t offset,
                        struct fuse_file_info *info)
{
    read_directory(request, size, offset, info, true);
}
