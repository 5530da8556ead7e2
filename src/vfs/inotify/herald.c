#include "vfs/inotify/herald.h"

#include "os/log.h"
#include "os/now.h"
#include "os/wakeup.h"
#include "util/hash.h"
#include "util/text.h"
#include "vfs/common/vfs.h"
#include "vfs/inotify/stage.h"
#include "vfs/inotify/tidings.h"

/* A removal that the watcher has not noticed after twice this long is forgotten. */
enum { REMOVALS_MS = 30000 };

struct herald {
    struct bus *bus;
    struct tidings *tidings;
    struct vfs *vfs;
    int stop;
    pthread_t thread;
    struct crier crier; /* the thread's own, as is the next */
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
    struct tiding tiding;
} meanings[] = {
    {EVENT_PUBLISHED, {.place = IN_THE_MIRROR}},
    {EVENT_DIRECTORY_MADE, {.place = IN_THE_MIRROR, .is_directory = true}},
    {EVENT_COMPLETED, {.place = IN_COMPLETED}},
    {EVENT_UNCOMPLETED, {.place = IN_COMPLETED, .departs = true}},
    {EVENT_OFFERED, {.place = IN_AN_OUTBOX}},
    {EVENT_WITHDRAWN, {.place = IN_AN_OUTBOX, .departs = true}},
    {EVENT_DIRECTORY_FOUND, {.place = IN_EVERY_VIEW, .is_directory = true}},
    {EVENT_DIRECTORY_LOST, {.place = IN_EVERY_VIEW, .is_directory = true, .departs = true}},
};

static bool is_for(enum tiding_place place, unsigned area)
{
    if (area == AREA_MIRROR)
        return place == IN_THE_MIRROR;
    return (area == AREA_FIRST_VIEW && (place == IN_COMPLETED || place == IN_EVERY_VIEW)) ||
           (area >= AREA_FIRST_OUTBOX && (place == IN_AN_OUTBOX || place == IN_EVERY_VIEW));
}

/* Asks no file system, so that a publisher pays next to nothing for a view that nobody uses. */
static bool may_be_heard(struct herald *herald, enum tiding_place place)
{
    size_t count = 0;
    GUARD(&herald->lock);
    if (!herald->vfs) /* the last server's nodes are not at hand yet */
        return true;
    AUTO_FREE struct known_node *roots = nodes_known_roots(herald->vfs->nodes, &count);
    for (size_t i = 0; i < count; i++)
        if (is_for(place, roots[i].area))
            return true;
    return false;
}

static void hear(const struct event *event, void *context)
{
    struct herald *herald = context;
    size_t i = 0;
    while (meanings[i].kind != event->kind)
        i++;
    struct tiding tiding = meanings[i].tiding;
    tiding.path = event->path;
    tiding.consumer = event->consumer;
    bool was_removed = tiding.place == IN_COMPLETED && take_removal(herald, event->path);
    if (*event->path != '/' && !(was_removed && tiding.departs) &&
        may_be_heard(herald, tiding.place))
        tidings_add(herald->tidings, &tiding);
}

struct herald *herald_new(struct bus *bus)
{
    struct herald *herald = NEW(struct herald);
    *herald = (struct herald){
        .bus = bus, .tidings = tidings_open(), .stop = wakeup_new(), .crier.socket = -1};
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
    tidings_close(herald->tidings);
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

static int perform(struct herald *herald, struct scene scene, const char *path)
{
    const struct vfs *vfs = herald->vfs;
    struct error error;
    if (herald->crier.socket < 0 &&
        crier_start(vfs->paths.mountpoint, stage_wing(vfs->stage), &herald->crier, &error) < 0) {
        log_limited(&herald->failures, "cannot raise inotify events: %s", error.message);
        return -ECHILD;
    }
    scene.crier = herald->crier.process.pid;
    stage_set(vfs->stage, scene);
    int result = crier_cry(&herald->crier, scene.cry, path, herald->stop);
    stage_set(vfs->stage, (struct scene){0});
    if (result == -EPIPE)
        crier_stop(&herald->crier);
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

/* Where the area is below the mount point; NULL if the tiding is not for it. */
static char *root_for(const struct vfs *vfs, unsigned area, const struct tiding *tiding)
{
    if (!is_for(tiding->place, area))
        return NULL;
    if (area >= AREA_FIRST_OUTBOX)
        return outbox_root(vfs, (int)(area - AREA_FIRST_OUTBOX), tiding->consumer);
    return xstrdup(area == AREA_MIRROR ? "" : vfs->paths.completed_name);
}

static void raise_in(struct herald *herald, struct known_node parent, const struct tiding *tiding)
{
    AUTO_FREE char *root = root_for(herald->vfs, parent.area, tiding);
    if (!root)
        return;
    AUTO_FREE char *path = path_join(root, tiding->path);
    const struct scene scene = {.cry = tiding->departs ? CRY_DEPARTURE : CRY_ARRIVAL,
                                .directory = parent.id,
                                .name = path_name(tiding->path),
                                .is_directory = tiding->is_directory};
    int result = perform(herald, scene, path);
    if (result == -EPIPE) /* somebody has killed the crier */
        result = perform(herald, scene, path);
    if (result < 0)
        log_debug("no inotify event for %s: %s", path, error_text(result));
    if (tiding->is_directory && !tiding->departs &&
        is_known_in(herald->vfs, parent.area, tiding->path))
        (void)perform(herald, (struct scene){.cry = CRY_LOOKUP}, path); /* as any lookup would */
}

/* The sink also tells of files on remote stores, whose names may look like paths. */
static bool is_real(const struct vfs *vfs, const struct tiding *tiding)
{
    if (tiding->place != IN_THE_MIRROR)
        return true;
    AUTO_CLOSE int fd = open_beneath(vfs->paths.source, tiding->path, O_PATH);
    return fd >= 0;
}

/* A directory that nobody had looked up, and how many tidings were already waiting then. */
struct unheard {
    char *directory;
    uint64_t tidings;
};

static void announce(struct herald *herald, const struct tiding *tiding, struct unheard *unheard)
{
    size_t count = 0;
    AUTO_FREE char *directory = path_directory(tiding->path);
    if (!tiding->is_directory && unheard->tidings > 0 &&
        text_equals(directory, unheard->directory)) {
        unheard->tidings--;
        return;
    }
    AUTO_FREE struct known_node *parents = find_known(herald->vfs, directory, &count);
    replace_string(&unheard->directory, directory);
    unheard->tidings = count > 0 || tiding->is_directory ? 0 : tiding->behind;
    for (size_t i = 0; parents && i < count && is_real(herald->vfs, tiding); i++)
        raise_in(herald, parents[i], tiding);
}

static void *run(void *argument)
{
    struct herald *herald = argument;
    struct unheard unheard = {0};
    for (struct tiding tiding; tidings_await(herald->tidings, &tiding);) {
        announce(herald, &tiding, &unheard);
        tidings_done(herald->tidings, &tiding);
    }
    free(unheard.directory);
    crier_stop(&herald->crier);
    return NULL;
}

void herald_start(struct herald *herald, struct vfs *vfs)
{
    GUARD(&herald->lock);
    herald->vfs = vfs;
    vfs->herald = herald;
    vfs->bus = herald->bus;
    vfs->stage = stage_new();
    thread_start(&herald->thread, "herald", run, herald);
}

void herald_stop(struct herald *herald)
{
    if (!herald)
        return;
    tidings_stop(herald->tidings);
    wakeup_send(herald->stop);
    thread_join(herald->thread);
    stage_free(herald->vfs->stage);
    GUARD(&herald->lock);
    herald->vfs = NULL;
}
