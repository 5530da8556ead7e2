#include "mount/filesystem.h"

#include "mount/common/listing.h"
#include "mount/common/locks.h"
#include "mount/common/mount_flags.h"
#include "mount/common/open.h"
#include "mount/common/watches.h"
#include "mount/dispatch.h"
#include "mount/fuse/loop.h"
#include "mount/fuse/session.h"
#include "mount/inotify/notifier.h"
#include "mount/mirror/mirror.h"
#include "mount/outbox/outbox.h"
#include "mount/sink/operations.h"
#include "mount/takeover.h"
#include "mount/view/view.h"

struct filesystem {
    struct vfs vfs;
    struct area sink;
    struct view *completed;
    struct outboxes *outboxes;
    struct loop_options serving;
    struct loop *loop;
};

static int open_session(struct vfs *vfs, const struct strings *options, struct error *error)
{
    AUTO_STRINGS struct strings all = strings_copy(options);
    int result = mount_flags_inherit(vfs->paths.source, &all, &vfs->granted_flags);
    if (result < 0)
        return FAIL_CODE(error, result, "cannot read %s", vfs->paths.source_path);
    return session_open(&vfs->connection, &dispatch_operations, vfs->paths.source_path, &all,
                        error);
}

int filesystem_new(const struct filesystem_options *options, struct filesystem **filesystem,
                   struct error *error)
{
    struct file_status root;
    int result = file_status_at(options->paths.source, "", &root);
    if (result < 0)
        return FAIL_CODE(error, result, "cannot read %s", options->paths.source_path);
    struct filesystem *made = NEW(struct filesystem);
    struct vfs *vfs = &made->vfs;
    vfs->paths = options->paths;
    result = open_session(vfs, options->fuse_options, error);
    if (result < 0) {
        free(made);
        return result;
    }
    vfs->connection.allow_passthrough = options->allow_passthrough;
    vfs->state_path = options->state_path;
    vfs->show_views = options->show_views;
    vfs->source_device = root.id.device;
    vfs->nodes = nodes_new();
    vfs->handles = handles_new();
    vfs->watches = watches_new();
    mutex_init(&vfs->renaming, LOCK_RENAMING);
    for (size_t i = 0; i < LEAVING_LOCKS; i++)
        mutex_init(&vfs->leaving[i], LOCK_LEAVING_VIEW);
    nodes_add_root(vfs->nodes, AREA_MIRROR, &root);
    made->sink = sink_area(options->paths.sink_name);
    ARRAY_PUSH(&vfs->areas, &mirror_area);
    ARRAY_PUSH(&vfs->areas, &made->sink);
    made->serving = (struct loop_options){.connection = &vfs->connection,
                                          .nodes = vfs->nodes,
                                          .max_threads = options->max_threads,
                                          .ended = options->ended};
    *filesystem = made;
    return 0;
}

int filesystem_check_device(struct error *error)
{
    return session_check_device(error);
}

void filesystem_set_index(struct filesystem *fs, struct index *index, struct following *following,
                          struct watcher *watcher)
{
    fs->vfs.index = index;
    fs->vfs.following = following;
    fs->vfs.watcher = watcher;
}

int filesystem_mount(struct filesystem *fs, struct database *database, struct clock *clock,
                     struct completion *completion, struct sink *sink, struct notifier *notifier,
                     struct error *error)
{
    struct vfs *vfs = &fs->vfs;
    vfs->clock = clock;
    vfs->completion = completion;
    vfs->sink = sink;
    limits_init(&vfs->limits);
    int result = view_new(vfs, vfs->paths.completed_name, database, &fs->completed);
    if (result < 0)
        return FAIL_CODE(error, result, "cannot read the state in %s", vfs->state_path);
    if ((result = outboxes_new(vfs, &fs->outboxes)) < 0)
        return FAIL_CODE(error, result, "cannot read %s", vfs->paths.source_path);
    vfs->locks = locks_new(vfs->limits.descriptors);
    if (session_mount(&vfs->connection, vfs->paths.mountpoint) < 0)
        return FAIL(error, -EIO, "cannot mount on %s", vfs->paths.mountpoint);
    fs->serving.cells = cells_new(vfs->connection.slot->device);
    if (shared_state_is_inherited())
        take_over(vfs, fs->serving.cells);
    notifier_start(notifier, vfs);
    result = loop_start(&fs->serving, &fs->loop);
    return result < 0 ? FAIL_CODE(error, result, "cannot serve %s", vfs->paths.mountpoint) : 0;
}

void filesystem_claim_descriptors(void)
{
    session_claim_device();
    handles_claim_descriptors();
    locks_claim_descriptors();
}

void filesystem_hand_over(struct filesystem *fs)
{
    if (fs->loop)
        loop_hand_over(fs->loop);
}

bool filesystem_unmount(struct filesystem *fs)
{
    /* If the last server was killed while it unmounted, programs may still have files open. */
    bool ended = fs->loop && loop_stop(fs->loop) && !fs->vfs.connection.slot->closed;
    session_unmount(&fs->vfs.connection, fs->vfs.paths.mountpoint);
    return ended;
}

/* The streams of sink files are the sink's to close. */
static void dispose(struct handle *handle)
{
    (handle->slot->kind == HANDLE_DIRECTORY && handle->listing ? listing_dispose
                                                               : handle_dispose)(handle);
}

void filesystem_free(struct filesystem *fs)
{
    if (!fs)
        return;
    struct vfs *vfs = &fs->vfs;
    session_close(&vfs->connection);
    loop_free(fs->loop);
    notifier_stop(vfs->notifier);
    cells_free(fs->serving.cells);
    locks_free(vfs->locks);
    watches_free(vfs->watches);
    handles_free(vfs->handles, dispose);
    nodes_free(vfs->nodes);
    view_free(fs->completed);
    outboxes_free(fs->outboxes);
    limits_free(&vfs->limits);
    free(vfs->areas.items);
    free(fs);
}

bool filesystem_uses_passthrough(const struct filesystem *fs)
{
    return fs->vfs.connection.slot->passthrough;
}

json_t *filesystem_count_requests(const struct filesystem *fs)
{
    return loop_count_requests(fs->loop);
}

const char *filesystem_library_version(void)
{
    return fuse_pkgversion();
}
