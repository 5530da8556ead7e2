#include "completion/watched_source.h"

#include <sys/inotify.h>
#include <unistd.h>

#include "catalog/notes.h"
#include "os/log.h"
#include "os/walk.h"
#include "util/hash.h"
#include "util/list.h"

#define NAME_EVENTS (IN_CREATE | IN_DELETE | IN_MOVED_FROM | IN_MOVED_TO)
#define WATCHED_EVENTS (NAME_EVENTS | IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE)

struct directory {
    struct named path;
    struct hash_link by_watch;
    struct directory *parent; /* NULL for the root, and once the parent is dropped */
    struct list children;
    struct list_link sibling;
    int watch; /* negative if it has none */
    struct hash files;
    struct strings touched; /* names to judge again */
    unsigned needs;         /* every dependency that a file here has had */
    unsigned happened;      /* the dependencies met since the last update */
    bool queued;
    unsigned scan;
};

/* Kept only while there is something to remember, so a pending file under eof has none. */
struct file {
    struct named name;
    struct directory *directory;
    struct deadline due;
    uint64_t announced; /* the version last found completed, or 0 */
    unsigned depends_on, scan;
    bool touched;
};

struct watched_source {
    struct completion *completion;
    struct hooks *hooks;
    struct bus *bus;
    const struct source_observer *observer;
    struct ledger *ledger;
    struct change change;
    int source, inotify;
    struct hash directories, watches;
    struct heap dues;
    struct strings queued, new_subtrees; /* paths of directories */
    struct directory *scanning;
    uint64_t listing;
    unsigned scan;
    bool rescan, blind, warned, silent, resuming;
};

static const struct note_key watching_key = {NOTE_WATCHING, 0, 0};

static struct note_key announced_key(const struct file *file)
{
    const char *directory = file->directory->path.name;
    return (struct note_key){NOTE_ANNOUNCED, hash_bytes(directory, strlen(directory)),
                             hash_bytes(file->name.name, strlen(file->name.name))};
}

static void set_announced(struct watched_source *watched, struct file *file, uint64_t version)
{
    if (version == file->announced)
        return;
    file->announced = version;
    if (version)
        CHANGE_PUT(&watched->change, announced_key(file), &version);
    else
        change_delete(&watched->change, announced_key(file));
    ledger_commit(watched->ledger, &watched->change);
}

static struct file *file_named(struct directory *directory, const char *name)
{
    struct file *file = hash_find_name(&directory->files, name);
    if (!file) {
        file = NEW(struct file);
        file->directory = directory;
        hash_insert_name(&directory->files, &file->name, name);
    }
    return file;
}

static void drop_file(struct watched_source *watched, struct file *file)
{
    set_announced(watched, file, 0);
    heap_set(&watched->dues, &file->due, NEVER);
    hash_remove_name(&file->directory->files, &file->name);
    free(file);
}

static void lose_file(struct watched_source *watched, struct file *file)
{
    AUTO_FREE char *path = path_join(file->directory->path.name, file->name.name);
    if (watched->observer)
        watched->observer->lost(watched->observer->context, path);
    drop_file(watched, file);
}

static void forget_watch(struct watched_source *watched, struct directory *directory)
{
    if (directory->watch >= 0)
        hash_remove(&watched->watches, &directory->by_watch);
    directory->watch = -1;
}

static void set_parent(struct directory *directory, struct directory *parent)
{
    if (directory->parent)
        list_remove(&directory->parent->children, &directory->sibling);
    directory->parent = parent;
    if (parent)
        list_append(&parent->children, &directory->sibling);
}

static void drop_directory(struct watched_source *watched, struct directory *directory)
{
    LIST_EACH (struct directory, child, &directory->children, sibling)
        set_parent(child, NULL);
    set_parent(directory, NULL);
    HASH_EACH (struct file, file, &directory->files)
        lose_file(watched, file);
    hash_free(&directory->files);
    strings_free(&directory->touched);
    if (directory->watch >= 0)
        (void)inotify_rm_watch(watched->inotify,
                               directory->watch); /* gone already if it was deleted */
    forget_watch(watched, directory);
    hash_remove_name(&watched->directories, &directory->path);
    free(directory);
}

static struct directory *directory_of_watch(const struct watched_source *watched, int watch)
{
    struct hash_link *link = watch < 0 ? NULL : hash_first(&watched->watches, (uint64_t)watch);
    return link ? CONTAINER_OF(link, struct directory, by_watch) : NULL;
}

static void judge(struct watched_source *watched, struct file *file,
                  const struct source_file *source)
{
    struct judgement judgement;
    completion_judge(watched->completion, source, watched->listing, &judgement);
    const struct settlefs_verdict *verdict = &judgement.verdict;
    uint64_t version =
        verdict->state == SETTLEFS_COMPLETED ? source_file_version(&source->status) : 0;
    const struct source_observer *observer = watched->observer;
    uint64_t id = observer ? observer->saw(observer->context, source, &judgement) : 0;
    uint64_t noted = 0;
    if (watched->resuming && LEDGER_READ(watched->ledger, announced_key(file), &noted, NULL))
        file->announced = noted;
    if (version && version != file->announced && !watched->silent)
        bus_publish(watched->bus, &(struct event){.kind = EVENT_COMPLETED,
                                                  .path = source->path,
                                                  .size = source->status.stat.st_size,
                                                  .id = id ? id : version});
    if (version && judgement.has_command && judgement.progress.handled != version)
        hooks_add(watched->hooks, source->path);
    /* It went back to pending, so its next completion is a new one. */
    if (!version && file->announced && judgement.progress.handled)
        catalog_set_handled(completion_catalog(watched->completion), source, 0);
    bool waits = !version && verdict->due != NEVER && verdict->due > judgement.now;
    heap_set(&watched->dues, &file->due, waits ? verdict->due : NEVER);
    set_announced(watched, file, version);
    file->depends_on = verdict->depends_on;
    file->directory->needs |= verdict->depends_on;
    file->scan = watched->scan;
    if (!version && !waits && !file->depends_on)
        drop_file(watched, file);
}

static void scan_directory(const char *path, int fd, void *context)
{
    struct watched_source *watched = context;
    struct directory *directory = hash_find_name(&watched->directories, path);
    if (!directory) {
        directory = NEW(struct directory);
        directory->watch = -1;
        hash_insert_name(&watched->directories, &directory->path, path);
    }
    AUTO_FREE char *above = path_directory(path);
    set_parent(directory, *path ? hash_find_name(&watched->directories, above) : NULL);
    int watch = watched->inotify < 0
                    ? watched->inotify
                    : checked_fd(inotify_add_watch(watched->inotify, fd_path(fd).text,
                                                   WATCHED_EVENTS | IN_EXCL_UNLINK));
    /* A directory that was renamed keeps its watch. */
    struct directory *previous = directory_of_watch(watched, watch);
    if (previous)
        forget_watch(watched, previous);
    forget_watch(watched, directory);
    directory->watch = watch;
    if (watch >= 0)
        hash_insert(&watched->watches, &directory->by_watch, (uint64_t)watch);
    else if (!watched->warned)
        log_warning("cannot watch /%s (%s), so the source will be rescanned every few seconds; see "
                    "fs.inotify.max_user_watches",
                    path, error_text(watch));
    watched->blind |= watch < 0;
    watched->warned |= watch < 0;
    directory->scan = watched->scan;
    watched->scanning = directory;
    watched->listing = completion_new_listing(watched->completion);
}

static bool scan_file(const char *path, int directory, const struct file_status *status,
                      void *context)
{
    struct watched_source *watched = context;
    const struct source_file source = {
        .path = path, .directory = directory, .fd = -1, .status = *status};
    judge(watched, file_named(watched->scanning, path_name(path)), &source);
    return true;
}

static void scan(struct watched_source *watched, const char *path)
{
    const struct walker walker = {
        .directory = scan_directory, .file = scan_file, .context = watched};
    watched->blind |= walk_tree(watched->source, path, &walker) < 0;
}

static void rescan(struct watched_source *watched)
{
    log_debug("watcher: scanning the whole source");
    watched->scan++;
    watched->rescan = watched->blind = false;
    scan(watched, "");
    HASH_EACH (struct directory, directory, &watched->directories) {
        HASH_EACH (struct file, file, &directory->files)
            if (file->scan != watched->scan && !file->touched)
                drop_file(watched, file);
        if (directory->scan != watched->scan)
            drop_directory(watched, directory);
    }
}

static void queue(struct watched_source *watched, struct directory *directory)
{
    if (!directory->queued)
        strings_add(&watched->queued, directory->path.name);
    directory->queued = true;
}

static void touch(struct watched_source *watched, struct file *file)
{
    if (!file->touched)
        strings_add(&file->directory->touched, file->name.name);
    file->touched = true;
    queue(watched, file->directory);
}

static void drop_subtree(struct watched_source *watched, const char *path)
{
    struct directory *top = hash_find_name(&watched->directories, path);
    ARRAY(struct directory *) doomed = {0};
    if (top)
        ARRAY_PUSH(&doomed, top);
    for (size_t i = 0; i < doomed.count; i++) {
        LIST_EACH (struct directory, child, &doomed.items[i]->children, sibling)
            ARRAY_PUSH(&doomed, child);
        drop_directory(watched, doomed.items[i]);
    }
    free(doomed.items);
}

static void handle_event(struct watched_source *watched, const struct inotify_event *event)
{
    struct directory *directory = directory_of_watch(watched, event->wd);
    watched->rescan |= (event->mask & IN_Q_OVERFLOW) != 0;
    if (directory && (event->mask & IN_IGNORED)) {
        drop_directory(watched, directory);
        return;
    }
    if (!directory || event->len == 0)
        return;
    directory->happened |=
        event->mask & NAME_EVENTS ? SETTLEFS_NAMES_BESIDE : SETTLEFS_WRITES_BESIDE;
    queue(watched, directory);
    if (!(event->mask & IN_ISDIR)) {
        touch(watched, file_named(directory, event->name));
        return;
    }
    AUTO_FREE char *path = path_join(directory->path.name, event->name);
    if (event->mask & IN_MOVED_FROM)
        drop_subtree(watched, path);
    else if ((event->mask & (IN_CREATE | IN_MOVED_TO)) ||
             ((event->mask & IN_ATTRIB) && !hash_find_name(&watched->directories, path)))
        strings_add(&watched->new_subtrees, path);
}

static void read_events(struct watched_source *watched)
{
    _Alignas(struct inotify_event) char events[32768];
    /* Bounded, or a busy writer could keep this thread here for good. */
    for (int round = 0; round < 64 && watched->inotify >= 0; round++) {
        ssize_t size = read(watched->inotify, events, sizeof events);
        watched->rescan |= size < 0 && errno != EAGAIN;
        for (ssize_t at = 0; at < size;) {
            const struct inotify_event *event = (const void *)(events + at);
            handle_event(watched, event);
            at += (ssize_t)(sizeof *event + event->len);
        }
        if (size <= 0)
            return;
    }
}

void watched_source_touch(struct watched_source *watched, const char *path)
{
    AUTO_FREE char *parent = path_directory(path);
    struct directory *directory = hash_find_name(&watched->directories, parent);
    if (directory)
        touch(watched, file_named(directory, path_name(path)));
}

void watched_source_touch_all(struct watched_source *watched)
{
    watched->rescan = true;
}

static void update_directory(struct watched_source *watched, struct directory *directory)
{
    if (directory->happened & directory->needs) {
        HASH_EACH (struct file, file, &directory->files)
            if (file->depends_on & directory->happened)
                touch(watched, file);
    }
    AUTO_STRINGS struct strings names = directory->touched;
    directory->touched = (struct strings){0};
    directory->happened = 0;
    directory->queued = false;
    watched->listing = completion_new_listing(watched->completion);
    AUTO_CLOSE int fd = open_beneath(watched->source, directory->path.name, O_PATH | O_DIRECTORY);
    for (size_t i = 0; i < names.count; i++) {
        struct file *file = file_named(directory, names.items[i]);
        AUTO_FREE char *path = path_join(directory->path.name, names.items[i]);
        struct source_file source = {.path = path, .directory = fd, .fd = -1};
        int result = fd < 0 ? fd : file_status_at(fd, names.items[i], &source.status);
        file->touched = false;
        watched->blind |=
            result < 0 && result != -ENOENT && result != -ENOTDIR && result != -EACCES;
        if (result == 0 && S_ISREG(source.status.stat.st_mode))
            judge(watched, file, &source);
        else
            lose_file(watched, file);
    }
}

void watched_source_observe(struct watched_source *watched, const struct source_observer *observer)
{
    watched->rescan |= observer && !watched->observer;
    watched->observer = observer;
}

static void begin_pass(const struct watched_source *watched, bool whole)
{
    if (watched->observer)
        watched->observer->begin(watched->observer->context, whole);
}

static bool end_pass(const struct watched_source *watched, bool whole)
{
    return watched->observer && watched->observer->end(watched->observer->context, whole);
}

bool watched_source_update(struct watched_source *watched, int64_t now)
{
    begin_pass(watched, false);
    read_events(watched);
    bool whole = watched->rescan;
    if (whole) {
        begin_pass(watched, true);
        rescan(watched);
    }
    for (size_t i = 0; i < watched->new_subtrees.count; i++)
        scan(watched, watched->new_subtrees.items[i]);
    strings_free(&watched->new_subtrees);
    for (struct deadline *due; (due = heap_pop_due(&watched->dues, now));)
        touch(watched, CONTAINER_OF(due, struct file, due));
    for (size_t i = 0; i < watched->queued.count; i++) {
        struct directory *directory =
            hash_find_name(&watched->directories, watched->queued.items[i]);
        if (directory && directory->queued)
            update_directory(watched, directory);
    }
    strings_free(&watched->queued);
    return end_pass(watched, whole);
}

struct watched_source *watched_source_new(struct completion *completion, struct hooks *hooks,
                                          int source, struct bus *bus,
                                          const struct source_observer *observer)
{
    struct watched_source *watched = NEW(struct watched_source);
    *watched =
        (struct watched_source){.completion = completion,
                                .hooks = hooks,
                                .bus = bus,
                                .observer = observer,
                                .source = source,
                                .inotify = checked_fd(inotify_init1(IN_CLOEXEC | IN_NONBLOCK)),
                                .ledger = catalog_ledger(completion_catalog(completion))};
    uint64_t nothing = 0;
    watched->resuming = LEDGER_READ(watched->ledger, watching_key, &nothing, NULL);
    watched->silent = !watched->resuming;
    if (watched->silent)
        watched_source_forget(completion);
    begin_pass(watched, true);
    rescan(watched);
    (void)end_pass(watched, true); /* an update follows */
    watched->silent = watched->resuming = false;
    CHANGE_PUT(&watched->change, watching_key, &nothing);
    ledger_commit(watched->ledger, &watched->change);
    return watched;
}

void watched_source_forget(struct completion *completion)
{
    struct ledger *ledger = catalog_ledger(completion_catalog(completion));
    ledger_delete(ledger, watching_key);
    AUTO_NOTE_KEYS struct note_keys keys = ledger_list(ledger, NOTE_ANNOUNCED);
    for (size_t i = 0; i < keys.count; i++)
        ledger_delete(ledger, keys.items[i]);
}

void watched_source_free(struct watched_source *watched)
{
    if (!watched)
        return;
    watched->observer = NULL;
    ledger_delete(watched->ledger, watching_key);
    HASH_EACH (struct directory, directory, &watched->directories)
        drop_directory(watched, directory);
    change_free(&watched->change);
    hash_free(&watched->directories);
    hash_free(&watched->watches);
    heap_free(&watched->dues);
    strings_free(&watched->queued);
    strings_free(&watched->new_subtrees);
    close_fd(&watched->inotify);
    free(watched);
}

int watched_source_fd(const struct watched_source *watched)
{
    return watched->inotify;
}

bool watched_source_is_blind(const struct watched_source *watched)
{
    return watched->blind;
}

int64_t watched_source_next_due(const struct watched_source *watched)
{
    return heap_earliest(&watched->dues);
}
