#include "completion/watched_source.h"

#include <sys/inotify.h>
#include <unistd.h>

#include "completion/mark_set.h"
#include "os/lease.h"
#include "os/log.h"
#include "os/now.h"
#include "os/walk.h"
#include "util/hash.h"
#include "util/list.h"

#define NAME_EVENTS (IN_CREATE | IN_DELETE | IN_MOVED_FROM | IN_MOVED_TO)
#define WATCHED_EVENTS (NAME_EVENTS | IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE)

/* How long a directory stays awake for a program to look it up, once it has been told of it. */
enum { DOZE_MS = 5000 };

/* A directory's value in the roster. */
enum { GONE, ASLEEP, AWAKE };

/* One that is asleep is kept only to tell it from a new one. */
struct directory {
    struct named path;
    struct hash_link by_watch;
    struct directory *parent; /* NULL for the root */
    struct list children;
    struct list_link sibling;
    int watch; /* negative if it has none */
    roster_mark mark;
    struct hash files;
    struct mark_set nameless; /* completed files of which nothing else needs to be known */
    struct strings touched;   /* names to judge again */
    unsigned needs;           /* every dependency that a file here has had */
    unsigned happened;        /* the dependencies met since the last update */
    int64_t awake_until;      /* in monotonic_ms(); after that, only while it is needed */
    struct moment since;      /* until its first scan is over, what is older is no news */
    bool queued, blind;
    uint8_t scan;
};

/* Kept only while there is something to remember, so a pending file under eof has none. There are
 * millions, so it is kept small. */
struct file {
    struct hash_link link;
    struct timer *timer;
    roster_mark mark; /* for the version last found completed */
    uint8_t depends_on, scan;
    bool touched;
    char name[];
};

struct timer {
    struct deadline due;
    struct directory *directory;
    struct file *file;
};

struct watched_source {
    struct watched_source_options with;
    const struct source_observer *observer;
    struct roster *roster;
    int inotify;
    struct hash directories, watches;
    struct heap dues;
    struct strings queued, unscanned; /* paths of directories */
    struct directory *scanning;
    uint64_t listing;
    size_t awake, blind; /* counts of directories */
    uint8_t scan;
    bool everything, rescan, rescanning, failed, warned;
    bool has_news; /* this pass has judged or lost something */
};

static const struct moment no_moment = {NEVER, NEVER};

static void publish(const struct watched_source *watched, enum event_kind kind, const char *path)
{
    bus_publish(watched->with.bus, &(struct event){.kind = kind, .path = path, .fd = -1});
}

static struct file *file_named(struct watched_source *watched, struct directory *directory,
                               const char *name)
{
    size_t length = strlen(name);
    uint64_t hash = hash_bytes(name, length);
    struct file *file = hash_first(&directory->files, hash);
    while (file && strcmp(file->name, name) != 0)
        file = hash_next(&file->link);
    if (file)
        return file;
    file = xcalloc(1, MAX(sizeof *file, offsetof(struct file, name) + length + 1));
    memcpy(file->name, name, length + 1);
    hash_insert(&directory->files, &file->link, hash);
    AUTO_FREE char *path = path_join(directory->path.name, name);
    file->mark = mark_set_take(&directory->nameless, watched->roster, path);
    if (!file->mark)
        file->mark = roster_inherit(watched->roster, path);
    return file;
}

static void set_timer(struct watched_source *watched, struct directory *directory,
                      struct file *file, int64_t when)
{
    if (!file->timer && when == NEVER)
        return;
    if (!file->timer) {
        file->timer = NEW(struct timer);
        *file->timer = (struct timer){.directory = directory, .file = file};
    }
    heap_set(&watched->dues, &file->timer->due, when);
    if (when != NEVER)
        return;
    free(file->timer);
    file->timer = NULL;
}

static void drop_file(struct watched_source *watched, struct directory *directory,
                      struct file *file)
{
    roster_set(watched->roster, &file->mark, "", 0);
    set_timer(watched, directory, file, NEVER);
    hash_remove(&directory->files, &file->link);
    free(file);
}

static void lose_file(struct watched_source *watched, struct directory *directory,
                      struct file *file)
{
    AUTO_FREE char *path = path_join(directory->path.name, file->name);
    watched->has_news = true;
    if (watched->observer && !watched->rescanning)
        watched->observer->lost(watched->observer->context, path);
    if (file->mark)
        publish(watched, EVENT_UNCOMPLETED, path);
    drop_file(watched, directory, file);
}

static void forget_watch(struct watched_source *watched, struct directory *directory)
{
    if (directory->watch >= 0)
        hash_remove(&watched->watches, &directory->by_watch);
    directory->watch = -1;
}

static void set_blind(struct watched_source *watched, struct directory *directory, bool blind)
{
    watched->blind = watched->blind - directory->blind + blind;
    directory->blind = blind;
}

static void set_state(struct watched_source *watched, struct directory *directory, uint64_t state)
{
    roster_set(watched->roster, &directory->mark, directory->path.name, state);
}

static bool is_awake(const struct directory *directory)
{
    return directory && directory->awake_until;
}

static bool has_been_scanned(const struct watched_source *watched,
                             const struct directory *directory)
{
    return roster_get(watched->roster, directory->mark) == AWAKE;
}

static void wake(struct watched_source *watched, struct directory *directory, struct moment since)
{
    watched->awake += !is_awake(directory);
    directory->awake_until = monotonic_ms() + DOZE_MS;
    directory->since = since;
}

static void put_to_sleep(struct watched_source *watched, struct directory *directory)
{
    set_state(watched, directory, ASLEEP);
    HASH_EACH (struct file, file, &directory->files)
        drop_file(watched, directory, file);
    hash_free(&directory->files);
    mark_set_clear(&directory->nameless, watched->roster);
    strings_free(&directory->touched);
    /* It is gone already if the directory was deleted. */
    if (directory->watch >= 0)
        (void)inotify_rm_watch(watched->inotify, directory->watch);
    forget_watch(watched, directory);
    set_blind(watched, directory, false);
    watched->awake -= is_awake(directory);
    directory->awake_until = 0;
    directory->queued = false;
}

/* Nothing wakes for this: it is looked into when the directory would cost work. */
static void doze(struct watched_source *watched, struct directory *directory)
{
    const struct audience *audience = &watched->with.audience;
    if (!watched->everything && is_awake(directory) && monotonic_ms() >= directory->awake_until &&
        !audience->knows(audience->context, directory->path.name))
        put_to_sleep(watched, directory);
}

static struct directory *add_directory(struct watched_source *watched, struct directory *parent,
                                       const char *path)
{
    struct directory *directory = NEW(struct directory);
    *directory = (struct directory){
        .parent = parent, .watch = -1, .mark = roster_inherit(watched->roster, path)};
    hash_insert_name(&watched->directories, &directory->path, path);
    if (parent)
        list_append(&parent->children, &directory->sibling);
    bool is_new = !directory->mark && parent && has_been_scanned(watched, parent);
    if (is_new)
        publish(watched, EVENT_DIRECTORY_FOUND, path);
    bool goes_on = is_new || has_been_scanned(watched, directory);
    set_state(watched, directory, goes_on ? AWAKE : ASLEEP);
    if (goes_on)
        wake(watched, directory, no_moment);
    return directory;
}

static void free_directory(struct watched_source *watched, struct directory *directory)
{
    put_to_sleep(watched, directory);
    set_state(watched, directory, GONE);
    hash_remove_name(&watched->directories, &directory->path);
    free(directory);
}

static void lose_subtree(struct watched_source *watched, const char *path)
{
    struct directory *top = hash_find_name(&watched->directories, path);
    if (!top || !top->parent)
        return;
    ARRAY(struct directory *) doomed = {0};
    ARRAY_PUSH(&doomed, top);
    list_remove(&top->parent->children, &top->sibling);
    publish(watched, EVENT_DIRECTORY_LOST, path);
    watched->has_news = true;
    for (size_t i = 0; i < doomed.count; i++) {
        struct directory *directory = doomed.items[i];
        LIST_EACH (struct directory, child, &directory->children, sibling)
            ARRAY_PUSH(&doomed, child);
        HASH_EACH (struct file, file, &directory->files)
            lose_file(watched, directory, file);
        free_directory(watched, directory);
    }
    free(doomed.items);
}

static struct directory *directory_of_watch(const struct watched_source *watched, int watch)
{
    struct hash_link *link = watch < 0 ? NULL : hash_first(&watched->watches, (uint64_t)watch);
    return link ? CONTAINER_OF(link, struct directory, by_watch) : NULL;
}

/* The first scan comes a moment after the lookup, and a program may be watching by then. */
static bool is_news(const struct watched_source *watched, const struct directory *directory,
                    const struct file *file, const struct source_file *source,
                    const struct settlefs_verdict *verdict)
{
    const struct moment *since = &directory->since;
    if (has_been_scanned(watched, directory))
        return true;
    return since->file_time != NEVER &&
           (file->touched || timespec_ns(source->status.stat.st_ctim) >= since->file_time ||
            (verdict->due != NEVER && verdict->due > since->clock_time));
}

static void judge(struct watched_source *watched, struct directory *directory, struct file *file,
                  const struct source_file *source)
{
    struct judgement judgement;
    watched->has_news = true;
    completion_judge(watched->with.completion, source, watched->listing, &judgement);
    const struct settlefs_verdict *verdict = &judgement.verdict;
    uint64_t version =
        verdict->state == SETTLEFS_COMPLETED ? source_file_version(&source->status) : 0;
    const struct source_observer *observer = watched->observer;
    uint64_t id = observer ? observer->saw(observer->context, source, &judgement) : 0;
    uint64_t announced = roster_get(watched->roster, file->mark);
    if (version && version != announced && is_news(watched, directory, file, source, verdict))
        bus_publish(watched->with.bus, &(struct event){.kind = EVENT_COMPLETED,
                                                       .path = source->path,
                                                       .size = source->status.stat.st_size,
                                                       .id = id ? id : version});
    if (!version && announced)
        publish(watched, EVENT_UNCOMPLETED, source->path);
    if (version && judgement.has_command && judgement.progress.handled != version)
        hooks_add(watched->with.hooks, source->path);
    /* It went back to pending, so its next completion is a new one. */
    if (!version && announced && judgement.progress.handled)
        catalog_set_handled(completion_catalog(watched->with.completion), source, 0);
    bool waits = !version && judgement.awaited != NEVER && judgement.awaited > judgement.now;
    set_timer(watched, directory, file, waits ? judgement.awaited : NEVER);
    roster_set(watched->roster, &file->mark, source->path, version);
    file->depends_on = (uint8_t)verdict->depends_on;
    directory->needs |= verdict->depends_on;
    file->scan = watched->scan;
    /* A name is needed to tell that a file is gone, where inotify gives none: when its directory
     * goes, which only the observer minds, or in a rescan. */
    if (waits || file->depends_on || (version && (observer || directory->blind)))
        return;
    if (version)
        mark_set_add(&directory->nameless, watched->roster, file->mark, watched->scan);
    file->mark = 0;
    drop_file(watched, directory, file);
}

static void add_watch(struct watched_source *watched, struct directory *directory, int fd)
{
    if (watched->inotify < 0)
        watched->inotify = checked_fd(inotify_init1(IN_CLOEXEC | IN_NONBLOCK));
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
                    directory->path.name, error_text(watch));
    watched->warned |= watch < 0;
    set_blind(watched, directory, watch < 0 || has_unseen_writers(fd));
}

/* The directories found in the one that was being scanned are known by now. */
static void end_directory(struct watched_source *watched)
{
    if (watched->scanning)
        set_state(watched, watched->scanning, AWAKE);
    watched->scanning = NULL;
}

static bool enters(const char *path, void *context)
{
    struct watched_source *watched = context;
    struct directory *directory = hash_find_name(&watched->directories, path);
    bool is_known = directory != NULL;
    if (!is_known) {
        AUTO_FREE char *above = path_directory(path);
        struct directory *parent = hash_find_name(&watched->directories, above);
        if (!is_awake(parent))
            return false;
        directory = add_directory(watched, parent, path);
    }
    if (watched->everything && !is_awake(directory))
        wake(watched, directory, no_moment);
    directory->scan = watched->scan;
    return is_awake(directory) && (!is_known || watched->rescanning || directory->watch < 0);
}

static void scan_directory(const char *path, int fd, void *context)
{
    struct watched_source *watched = context;
    end_directory(watched);
    watched->scanning = hash_find_name(&watched->directories, path);
    add_watch(watched, watched->scanning, fd);
    watched->listing = completion_new_listing(watched->with.completion);
}

static bool scan_file(const char *path, int directory, const struct file_status *status,
                      void *context)
{
    struct watched_source *watched = context;
    const struct source_file source = {
        .path = path, .directory = directory, .fd = -1, .status = *status};
    judge(watched, watched->scanning, file_named(watched, watched->scanning, path_name(path)),
          &source);
    return !*watched->with.stopping;
}

static bool enters_unless_stopping(const char *path, void *context)
{
    return !*((const struct watched_source *)context)->with.stopping && enters(path, context);
}

static void scan(struct watched_source *watched, const char *path)
{
    const struct walker walker = {.enters = enters_unless_stopping,
                                  .directory = scan_directory,
                                  .file = scan_file,
                                  .context = watched};
    watched->failed |= walk_tree(watched->with.source, path, &walker) < 0;
    end_directory(watched);
}

static void sweep(struct watched_source *watched)
{
    AUTO_STRINGS struct strings gone = {0};
    HASH_EACH (struct directory, directory, &watched->directories) {
        if (directory->scan != watched->scan) {
            strings_add(&gone, directory->path.name);
            continue;
        }
        HASH_EACH (struct file, file, &directory->files)
            if (file->scan != watched->scan && !file->touched)
                lose_file(watched, directory, file);
        mark_set_keep_stamped(&directory->nameless, watched->roster, watched->scan);
    }
    for (size_t i = 0; i < gone.count; i++)
        lose_subtree(watched, gone.items[i]);
    roster_end_inheritance(watched->roster);
}

/* False if it could not see all. What it missed is then not taken for gone. */
static bool rescan(struct watched_source *watched)
{
    AUTO_STRINGS struct strings tops = {0};
    uint8_t before = watched->scan++;
    watched->rescan = watched->failed = false;
    HASH_EACH (struct directory, directory, &watched->directories)
        doze(watched, directory);
    HASH_EACH (struct directory, directory, &watched->directories) {
        bool is_top = !is_awake(directory->parent);
        directory->scan = is_top ? watched->scan : before;
        if (is_top && (is_awake(directory) || watched->everything))
            strings_add(&tops, directory->path.name);
    }
    watched->rescanning = true;
    if (watched->everything) {
        log_debug("watcher: scanning the whole source");
        scan(watched, "");
    }
    for (size_t i = 0; i < tops.count && !watched->everything; i++)
        scan(watched, tops.items[i]);
    bool saw_all = !watched->failed && !*watched->with.stopping;
    if (saw_all)
        sweep(watched);
    watched->rescanning = false;
    return saw_all;
}

static void queue(struct watched_source *watched, struct directory *directory)
{
    if (!directory->queued)
        strings_add(&watched->queued, directory->path.name);
    directory->queued = true;
}

static void touch(struct watched_source *watched, struct directory *directory, struct file *file)
{
    if (!file->touched)
        strings_add(&directory->touched, file->name);
    file->touched = true;
    queue(watched, directory);
}

static void handle_event(struct watched_source *watched, const struct inotify_event *event)
{
    struct directory *directory = directory_of_watch(watched, event->wd);
    watched->rescan |= (event->mask & (IN_Q_OVERFLOW | IN_UNMOUNT)) != 0;
    if (directory && (event->mask & IN_IGNORED))
        forget_watch(watched, directory);
    if (!directory || event->len == 0)
        return;
    directory->happened |=
        event->mask & NAME_EVENTS ? SETTLEFS_NAMES_BESIDE : SETTLEFS_WRITES_BESIDE;
    queue(watched, directory);
    if (!(event->mask & IN_ISDIR)) {
        touch(watched, directory, file_named(watched, directory, event->name));
        return;
    }
    AUTO_FREE char *path = path_join(directory->path.name, event->name);
    /* A rename may have replaced an empty one. */
    if (event->mask & (IN_MOVED_FROM | IN_MOVED_TO | IN_DELETE))
        lose_subtree(watched, path);
    if (event->mask & (IN_CREATE | IN_MOVED_TO | IN_ATTRIB))
        strings_add(&watched->unscanned, path);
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
    if (is_awake(directory))
        touch(watched, directory, file_named(watched, directory, path_name(path)));
}

/* Makes those above it too, for a directory that is looked up before they are scanned. */
static struct directory *directory_at(struct watched_source *watched, const char *path)
{
    struct directory *directory = hash_find_name(&watched->directories, "");
    for (const char *end = path; *end;) {
        end = strchrnul(end + 1, '/');
        AUTO_FREE char *start = xmemdup(path, (size_t)(end - path));
        struct directory *known = hash_find_name(&watched->directories, start);
        directory = known ? known : add_directory(watched, directory, start);
        if (!known && is_awake(directory))
            strings_add(&watched->unscanned, start);
    }
    return directory;
}

void watched_source_wake(struct watched_source *watched, const char *path, struct moment since)
{
    /* It may have been renamed since it was looked up, and would be announced as a new one. */
    AUTO_CLOSE int fd = open_beneath(watched->with.source, path, O_PATH | O_DIRECTORY);
    if (is_not_there(fd))
        return;
    struct directory *directory = directory_at(watched, path);
    if (is_awake(directory))
        return;
    wake(watched, directory, since);
    strings_add(&watched->unscanned, path);
}

void watched_source_touch_all(struct watched_source *watched)
{
    watched->rescan = true;
}

static void update_directory(struct watched_source *watched, struct directory *directory)
{
    doze(watched, directory);
    if (!is_awake(directory))
        return;
    if (directory->happened & directory->needs) {
        HASH_EACH (struct file, file, &directory->files)
            if (file->depends_on & directory->happened)
                touch(watched, directory, file);
    }
    AUTO_STRINGS struct strings names = directory->touched;
    directory->touched = (struct strings){0};
    directory->happened = 0;
    directory->queued = false;
    watched->listing = completion_new_listing(watched->with.completion);
    AUTO_CLOSE int fd =
        open_beneath(watched->with.source, directory->path.name, O_PATH | O_DIRECTORY);
    for (size_t i = 0; i < names.count && !*watched->with.stopping; i++) {
        struct file *file = file_named(watched, directory, names.items[i]);
        AUTO_FREE char *path = path_join(directory->path.name, names.items[i]);
        struct source_file source = {.path = path, .directory = fd, .fd = -1};
        int result = fd < 0 ? fd : file_status_at(fd, names.items[i], &source.status);
        file->touched = false;
        if (result == 0 && S_ISREG(source.status.stat.st_mode))
            judge(watched, directory, file, &source);
        else if (result == 0 || is_not_there(result) || result == -EACCES)
            lose_file(watched, directory, file);
        else
            watched->failed = true;
    }
}

void watched_source_serve(struct watched_source *watched, bool everything,
                          const struct source_observer *observer)
{
    watched->rescan |= everything != watched->everything || (observer && !watched->observer);
    if (watched->everything && !everything) {
        HASH_EACH (struct directory, directory, &watched->directories)
            directory->awake_until = is_awake(directory) ? 1 : 0;
    }
    watched->everything = everything;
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
        whole = rescan(watched);
    }
    for (size_t i = 0; i < watched->unscanned.count; i++)
        scan(watched, watched->unscanned.items[i]);
    strings_free(&watched->unscanned);
    for (struct deadline *due; (due = heap_pop_due(&watched->dues, now));) {
        const struct timer *timer = CONTAINER_OF(due, struct timer, due);
        touch(watched, timer->directory, timer->file);
    }
    for (size_t i = 0; i < watched->queued.count; i++) {
        struct directory *directory =
            hash_find_name(&watched->directories, watched->queued.items[i]);
        if (directory && directory->queued)
            update_directory(watched, directory);
    }
    strings_free(&watched->queued);
    if (watched->has_news)
        publish(watched, EVENT_COUNTED, NULL);
    watched->has_news = false;
    if (watched->awake == 0) /* a user may have only so many */
        close_fd(&watched->inotify);
    return end_pass(watched, whole);
}

struct watched_source *watched_source_new(const struct watched_source_options *options)
{
    struct watched_source *watched = NEW(struct watched_source);
    *watched = (struct watched_source){
        .with = *options, .roster = roster_open(), .inotify = -1, .rescan = true};
    (void)add_directory(watched, NULL, "");
    return watched;
}

void watched_source_free(struct watched_source *watched)
{
    if (!watched)
        return;
    HASH_EACH (struct directory, directory, &watched->directories)
        free_directory(watched, directory);
    roster_close(watched->roster);
    hash_free(&watched->directories);
    hash_free(&watched->watches);
    heap_free(&watched->dues);
    strings_free(&watched->queued);
    strings_free(&watched->unscanned);
    close_fd(&watched->inotify);
    free(watched);
}

bool watched_source_is_awake(const struct watched_source *watched)
{
    return watched->awake > 0;
}

int watched_source_fd(const struct watched_source *watched)
{
    return watched->inotify;
}

bool watched_source_is_blind(const struct watched_source *watched)
{
    return watched->blind > 0 || watched->failed;
}

int64_t watched_source_next_due(const struct watched_source *watched)
{
    return heap_earliest(&watched->dues);
}
