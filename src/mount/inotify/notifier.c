#include "mount/inotify/notifier.h"

#include "base/hash.h"
#include "base/os/log.h"
#include "base/os/now.h"
#include "base/os/thread.h"
#include "base/os/wakeup.h"
#include "base/text.h"
#include "mount/common/vfs.h"
#include "mount/inotify/fake_rename.h"
#include "mount/inotify/notify_queue.h"

/* A removal that the watcher has not noticed after twice this long is forgotten. */
enum { REMOVALS_MS = 30000 };

struct notifier {
    struct bus *bus;
    struct notify_queue *queue;
    struct vfs *vfs;
    int stop;
    pthread_t thread;
    struct notify_helper helper; /* the thread's own, as is the next */
    struct log_limit failures;
    struct mutex lock;       /* for what follows */
    struct hash removals[2]; /* hashes of paths: the newer and the older */
    int64_t removals_age_at;
};

void notifier_expect_removal(struct notifier *notifier, const char *path)
{
    GUARD(&notifier->lock);
    if (monotonic_ms() >= notifier->removals_age_at) {
        hash_free_items(&notifier->removals[1]);
        notifier->removals[1] = notifier->removals[0];
        notifier->removals[0] = (struct hash){0};
        notifier->removals_age_at = monotonic_ms() + REMOVALS_MS;
    }
    hash_insert(&notifier->removals[0], NEW(struct hash_link), hash_text(path));
}

static bool take_removal(struct notifier *notifier, const char *path)
{
    uint64_t hash = hash_text(path);
    bool found = false;
    GUARD(&notifier->lock);
    for (size_t i = 0; i < COUNT_OF(notifier->removals); i++) {
        for (struct hash_link *link; (link = hash_first(&notifier->removals[i], hash));) {
            hash_remove(&notifier->removals[i], link);
            free(link);
            found = true;
        }
    }
    return found;
}

void notifier_cancel_removal(struct notifier *notifier, const char *path)
{
    (void)take_removal(notifier, path);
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
static bool may_be_watched(struct notifier *notifier, enum notify_scope scope)
{
    size_t count = 0;
    GUARD(&notifier->lock);
    if (!notifier->vfs) /* the last server's nodes are not at hand yet */
        return true;
    AUTO_FREE struct known_node *roots = nodes_known_roots(notifier->vfs->nodes, &count);
    for (size_t i = 0; i < count; i++)
        if (is_for(scope, roots[i].area))
            return true;
    return false;
}

static void hear(const struct event *event, void *context)
{
    struct notifier *notifier = context;
    size_t i = 0;
    while (meanings[i].kind != event->kind)
        i++;
    struct notification notification = meanings[i].notification;
    notification.path = event->path;
    notification.consumer = event->consumer;
    bool was_removed = notification.scope == IN_COMPLETED && take_removal(notifier, event->path);
    if (*event->path != '/' && !(was_removed && notification.departs) &&
        may_be_watched(notifier, notification.scope))
        notify_queue_add(notifier->queue, &notification);
}

struct notifier *notifier_new(struct bus *bus)
{
    struct notifier *notifier = NEW(struct notifier);
    *notifier = (struct notifier){
        .bus = bus, .queue = notify_queue_open(), .stop = wakeup_new(), .helper.socket = -1};
    mutex_init(&notifier->lock, LOCK_NOTIFIER);
    for (size_t i = 0; i < COUNT_OF(meanings); i++)
        bus_subscribe(bus, meanings[i].kind, hear, notifier);
    return notifier;
}

void notifier_free(struct notifier *notifier)
{
    if (!notifier)
        return;
    ASSERT(!notifier->vfs);
    for (size_t i = 0; i < COUNT_OF(notifier->removals); i++)
        hash_free_items(&notifier->removals[i]);
    notify_queue_close(notifier->queue);
    close_fd(&notifier->stop);
    free(notifier);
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

bool notifier_knows(void *notifier, const char *directory)
{
    return is_known_in(((struct notifier *)notifier)->vfs, AREA_FIRST_VIEW, directory);
}

static int ask_helper(struct notifier *notifier, struct expected_rename expected, const char *path)
{
    const struct vfs *vfs = notifier->vfs;
    struct error error;
    if (notifier->helper.socket < 0 &&
        notify_helper_start(vfs->paths.mountpoint, fake_rename_directory(vfs->fake_rename),
                            &notifier->helper, &error) < 0) {
        log_limited(&notifier->failures, "cannot raise inotify events: %s", error.message);
        return -ECHILD;
    }
    expected.helper = notifier->helper.process.pid;
    fake_rename_expect(vfs->fake_rename, expected);
    int result = notify_helper_ask(&notifier->helper, expected.action, path, notifier->stop);
    fake_rename_expect(vfs->fake_rename, (struct expected_rename){0});
    if (result == -EPIPE)
        notify_helper_stop(&notifier->helper);
    return result;
}

static char *outbox_root(const struct vfs *vfs, int number, const char *wanted)
{
    struct consumer_config *consumer_config = index_consumer_config(vfs->index);
    char *root = NULL;
    for (size_t i = 0; i < consumer_config->consumers.count && !root; i++) {
        const char *name = consumer_config->consumers.items[i].name;
        if ((!*wanted || text_equals(name, wanted)) && index_number_of(vfs->index, name) == number)
            root = path_join(vfs->paths.outbox_name, name);
    }
    consumer_config_release(consumer_config);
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

static void raise_in(struct notifier *notifier, struct known_node parent,
                     const struct notification *notification)
{
    AUTO_FREE char *root = root_for(notifier->vfs, parent.area, notification);
    if (!root)
        return;
    AUTO_FREE char *path = path_join(root, notification->path);
    const struct expected_rename expected = {.action = notification->departs ? NOTIFY_DEPARTURE
                                                                             : NOTIFY_ARRIVAL,
                                             .directory = parent.id,
                                             .name = path_name(notification->path),
                                             .is_directory = notification->is_directory};
    int result = ask_helper(notifier, expected, path);
    if (result == -EPIPE) /* somebody has killed the helper */
        result = ask_helper(notifier, expected, path);
    if (result < 0)
        log_debug("no inotify event for %s: %s", path, error_text(result));
    if (notification->is_directory && !notification->departs &&
        is_known_in(notifier->vfs, parent.area, notification->path))
        (void)ask_helper(notifier, (struct expected_rename){.action = NOTIFY_LOOKUP},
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

static void announce(struct notifier *notifier, const struct notification *notification,
                     struct unwatched *unwatched)
{
    size_t count = 0;
    AUTO_FREE char *directory = path_directory(notification->path);
    if (!notification->is_directory && unwatched->waiting > 0 &&
        text_equals(directory, unwatched->directory)) {
        unwatched->waiting--;
        return;
    }
    AUTO_FREE struct known_node *parents = find_known(notifier->vfs, directory, &count);
    replace_string(&unwatched->directory, directory);
    unwatched->waiting = count > 0 || notification->is_directory ? 0 : notification->behind;
    for (size_t i = 0; parents && i < count && is_real(notifier->vfs, notification); i++)
        raise_in(notifier, parents[i], notification);
}

static void *run(void *argument)
{
    struct notifier *notifier = argument;
    struct unwatched unwatched = {0};
    for (struct notification notification; notify_queue_await(notifier->queue, &notification);) {
        announce(notifier, &notification, &unwatched);
        notify_queue_done(notifier->queue, &notification);
    }
    free(unwatched.directory);
    notify_helper_stop(&notifier->helper);
    return NULL;
}

void notifier_start(struct notifier *notifier, struct vfs *vfs)
{
    GUARD(&notifier->lock);
    notifier->vfs = vfs;
    vfs->notifier = notifier;
    vfs->bus = notifier->bus;
    vfs->fake_rename = fake_rename_new();
    thread_start(&notifier->thread, "notifier", run, notifier);
}

void notifier_stop(struct notifier *notifier)
{
    if (!notifier)
        return;
    notify_queue_stop(notifier->queue);
    wakeup_send(notifier->stop);
    thread_join(notifier->thread);
    fake_rename_free(notifier->vfs->fake_rename);
    GUARD(&notifier->lock);
    notifier->vfs = NULL;
}
