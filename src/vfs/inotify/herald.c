#include "vfs/inotify/herald.h"

#include "os/log.h"
#include "os/now.h"
#include "os/wakeup.h"
#include "util/hash.h"
#include "util/text.h"
#include "vfs/common/vfs.h"
#include "vfs/inotify/fake_rename.h"
#include "vfs/inotify/notify_queue.h"

/* A removal that the watcher has not noticed after twice this long is forgotten. */
enum { REMOVALS_MS = 30000 };

struct herald {
    struct bus *bus;
    struct notify_queue *queue;
    struct vfs *vfs;
    int stop;
    pthread_t thread;
    struct notify_helper helper; /* the thread's own, as is the next */
    struct log_limit failures;
    pthread_mutex_t lock;    /* for what follows */
    struct hash removals[2]; /* hashes of paths: the newer and the older */
    int64_t removals_age_at;
};

void herald_expect_removal(struct herald *herald, const char *path)
{
    GUARD(&herald->lock);
    if (monotonic_ms() >= herald->removals_age_at) {
        hash_free_items(&herald->removals[1]);
        herald->removals[1] = herald->removals[0];
        herald->removals[0] = (struct hash){0};
        herald->removals_age_at = monotonic_ms() + REMOVALS_MS;
    }
    hash_insert(&herald->removals[0], NEW(struct hash_link), hash_text(path));
}

static bool take_removal(struct herald *herald, const char *path)
{
    uint64_t hash = hash_text(path);
    bool found = false;
    GUARD(&herald->lock);
    for (size_t i = 0; i < COUNT_OF(herald->removals); i++) {
        for (struct hash_link *link; (link = hash_first(&herald->removals[i], hash));) {
            hash_remove(&herald->removals[i], link);
            free(link);
            found = true;
        }
    }
    return found;
}

void herald_cancel_removal(struct herald *herald, const char *path)
{
    (void)take_removal(herald, path);
}

static const struct {
    enum event_kind kind;
    struct notification notification;
} meanings[] = {
    {EVENT_PUBLISHED, {.scope = IN_THE_MIRROR}},
    {EVENT_DIRECTORY_MADE, {.scope = IN_THE_MIRROR, .is_directory = true}},
    {EVENT_COMPLETED, {.scope = IN_COMPLETED}},
    {EVENT_UNCOMPLETED, {.scope = IN_COMPLETED, .departs = true}},
    {EVENT_OFFERED, {.scope = IN_AN_OUTBOX}},
    {EVENT_WITHDRAWN, {.scope = IN_AN_OUTBOX, .departs = true}},
    {EVENT_DIRECTORY_FOUND, {.scope = IN_EVERY_VIEW, .is_directory = true}},
    {EVENT_DIRECTORY_LOST, {.scope = IN_EVERY_VIEW, .is_directory = true, .departs = true}},
};

static bool is_for(enum notify_scope scope, unsigned area)
{
    if (area == AREA_MIRROR)
        return scope == IN_THE_MIRROR;
    return (area == AREA_FIRST_VIEW && (scope == IN_COMPLETED || scope == IN_EVERY_VIEW)) ||
           (area >= AREA_FIRST_OUTBOX && (scope == IN_AN_OUTBOX || scope == IN_EVERY_VIEW));
}

/* Asks no file system, so that a publisher pays next to nothing for a view that nobody uses. */
static bool may_be_watched(struct herald *herald, enum notify_scope scope)
{
    size_t count = 0;
    GUARD(&herald->lock);
    if (!herald->vfs) /* the last server's nodes are not at hand yet */
        return true;
    AUTO_FREE struct known_node *roots = nodes_known_roots(herald->vfs->nodes, &count);
    for (size_t i = 0; i < count; i++)
        if (is_for(scope, roots[i].area))
            return true;
    return false;
}

static void hear(const struct event *event, void *context)
{
    struct herald *herald = context;
    size_t i = 0;
    while (meanings[i].kind != event->kind)
        i++;
    struct notification notification = meanings[i].notification;
    notification.path = event->path;
    notification.consumer = event->consumer;
    bool was_removed = notification.scope == IN_COMPLETED && take_removal(herald, event->path);
    if (*event->path != '/' && !(was_removed && notification.departs) &&
        may_be_watched(herald, notification.scope))
        notify_queue_add(herald->queue, &notification);
}

struct herald *herald_new(struct bus *bus)
{
    struct herald *herald = NEW(struct herald);
    *herald = (struct herald){
        .bus = bus, .queue = notify_queue_open(), .stop = wakeup_new(), .helper.socket = -1};
    mutex_init(&herald->lock);
    for (size_t i = 0; i < COUNT_OF(meanings); i++)
        bus_subscribe(bus, meanings[i].kind, hear, herald);
    return herald;
}

void herald_free(struct herald *herald)
{
    if (!herald)
        return;
    ASSERT(!herald->vfs);
    for (size_t i = 0; i < COUNT_OF(herald->removals); i++)
        hash_free_items(&herald->removals[i]);
    notify_queue_close(herald->queue);
    close_fd(&herald->stop);
    free(herald);
}

/* The nodes that the kernel has for a directory of the source, for the caller to free. */
static struct known_node *find_known(const struct vfs *vfs, const char *path, size_t *count)
{
    struct file_status status;
    AUTO_CLOSE int fd = open_beneath(vfs->paths.source, path, O_PATH | O_DIRECTORY);
    *count = 0;
    return fd < 0 || file_status_at(fd, "", &status) < 0 ? NULL
                                                         : nodes_known(vfs->nodes, &status, count);
}

static bool is_known_in(const struct vfs *vfs, unsigned area, const char *directory)
{
    size_t count = 0;
    AUTO_FREE struct known_node *known = find_known(vfs, directory, &count);
    for (size_t i = 0; i < count; i++)
        if (known[i].area == area)
            return true;
    return false;
}

bool herald_knows(void *herald, const char *directory)
{
    return is_known_in(((struct herald *)herald)->vfs, AREA_FIRST_VIEW, directory);
}

static int ask_helper(struct herald *herald, struct expected_rename expected, const char *path)
{
    const struct vfs *vfs = herald->vfs;
    struct error error;
    if (herald->helper.socket < 0 &&
        notify_helper_start(vfs->paths.mountpoint, fake_rename_directory(vfs->fake_rename),
                            &herald->helper, &error) < 0) {
        log_limited(&herald->failures, "cannot raise inotify events: %s", error.message);
        return -ECHILD;
    }
    expected.helper = herald->helper.process.pid;
    fake_rename_expect(vfs->fake_rename, expected);
    int result = notify_helper_ask(&herald->helper, expected.action, path, herald->stop);
    fake_rename_expect(vfs->fake_rename, (struct expected_rename){0});
    if (result == -EPIPE)
        notify_helper_stop(&herald->helper);
    return result;
}

static char *outbox_root(const struct vfs *vfs, int number, const char *wanted)
{
    struct terms *terms = book_terms(vfs->book);
    char *root = NULL;
    for (size_t i = 0; i < terms->consumers.count && !root; i++) {
        const char *name = terms->consumers.items[i].name;
        if ((!*wanted || text_equals(name, wanted)) && book_number_of(vfs->book, name) == number)
            root = path_join(vfs->paths.outbox_name, name);
    }
    terms_release(terms);
    return root;
}

/* Where the area is below the mount point; NULL if the notification is not for it. */
static char *root_for(const struct vfs *vfs, unsigned area, const struct notification *notification)
{
    if (!is_for(notification->scope, area))
        return NULL;
    if (area >= AREA_FIRST_OUTBOX)
        return outbox_root(vfs, (int)(area - AREA_FIRST_OUTBOX), notification->consumer);
    return xstrdup(area == AREA_MIRROR ? "" : vfs->paths.completed_name);
}

static void raise_in(struct herald *herald, struct known_node parent,
                     const struct notification *notification)
{
    AUTO_FREE char *root = root_for(herald->vfs, parent.area, notification);
    if (!root)
        return;
    AUTO_FREE char *path = path_join(root, notification->path);
    const struct expected_rename expected = {.action = notification->departs ? NOTIFY_DEPARTURE
                                                                             : NOTIFY_ARRIVAL,
                                             .directory = parent.id,
                                             .name = path_name(notification->path),
                                             .is_directory = notification->is_directory};
    int result = ask_helper(herald, expected, path);
    if (result == -EPIPE) /* somebody has killed the helper */
        result = ask_helper(herald, expected, path);
    if (result < 0)
        log_debug("no inotify event for %s: %s", path, error_text(result));
    if (notification->is_directory && !notification->departs &&
        is_known_in(herald->vfs, parent.area, notification->path))
        (void)ask_helper(herald, (struct expected_rename){.action = NOTIFY_LOOKUP},
                         path); /* as any lookup would */
}

/* The sink also tells of files on remote stores, whose names may look like paths. */
static bool is_real(const struct vfs *vfs, const struct notification *notification)
{
    if (notification->scope != IN_THE_MIRROR)
        return true;
    AUTO_CLOSE int fd = open_beneath(vfs->paths.source, notification->path, O_PATH);
    return fd >= 0;
}

/* A directory that nobody had looked up, and how many notifications were already waiting then. */
struct unwatched {
    char *directory;
    uint64_t waiting;
};

static void announce(struct herald *herald, const struct notification *notification,
                     struct unwatched *unwatched)
{
    size_t count = 0;
    AUTO_FREE char *directory = path_directory(notification->path);
    if (!notification->is_directory && unwatched->waiting > 0 &&
        text_equals(directory, unwatched->directory)) {
        unwatched->waiting--;
        return;
    }
    AUTO_FREE struct known_node *parents = find_known(herald->vfs, directory, &count);
    replace_string(&unwatched->directory, directory);
    unwatched->waiting = count > 0 || notification->is_directory ? 0 : notification->behind;
    for (size_t i = 0; parents && i < count && is_real(herald->vfs, notification); i++)
        raise_in(herald, parents[i], notification);
}

static void *run(void *argument)
{
    struct herald *herald = argument;
    struct unwatched unwatched = {0};
    for (struct notification notification; notify_queue_await(herald->queue, &notification);) {
        announce(herald, &notification, &unwatched);
        notify_queue_done(herald->queue, &notification);
    }
    free(unwatched.directory);
    notify_helper_stop(&herald->helper);
    return NULL;
}

void herald_start(struct herald *herald, struct vfs *vfs)
{
    GUARD(&herald->lock);
    herald->vfs = vfs;
    vfs->herald = herald;
    vfs->bus = herald->bus;
    vfs->fake_rename = fake_rename_new();
    thread_start(&herald->thread, "herald", run, herald);
}

void herald_stop(struct herald *herald)
{
    if (!herald)
        return;
    notify_queue_stop(herald->queue);
    wakeup_send(herald->stop);
    thread_join(herald->thread);
    fake_rename_free(herald->vfs->fake_rename);
    GUARD(&herald->lock);
    herald->vfs = NULL;
}
