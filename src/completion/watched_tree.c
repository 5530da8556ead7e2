#include "completion/watched_tree.h"

#include <sys/inotify.h>
#include <unistd.h>

#include "os/log.h"
#include "os/walk.h"
#include "util/hash.h"

#define NAME_EVENTS (IN_CREATE | IN_DELETE | IN_MOVED_FROM | IN_MOVED_TO)
#define WATCHED_EVENTS (NAME_EVENTS | IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE)

struct directory {
    struct named path;
    struct hash_link by_watch;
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

struct watched_tree {
    struct completion *completion;
    struct hooks *hooks;
    struct completion_listener listener;
    int source, inotify;
    struct hash directories, watches;
    struct heap dues;
    struct strings queued, new_subtrees; /* paths of directories */
    struct directory *scanning;
    uint64_t listing;
    unsigned scan;
    bool rescan, blind, warned, silent;
};

static struct file *file_entry(struct directory *directory, const char *name)
{
    struct file *file = hash_find_name(&directory->files, name);
    if (!file) {
        file = NEW(struct file);
        file->directory = directory;
        hash_insert_name(&directory->files, &file->name, name);
    }
    return file;
}

static void drop_file(struct watched_tree *tree, struct file *file)
{
    heap_set(&tree->dues, &file->due, NEVER);
    hash_remove_name(&file->directory->files, &file->name);
    free(file);
}

static void forget_watch(struct watched_tree *tree, struct directory *directory)
{
    if (directory->watch >= 0)
        hash_remove(&tree->watches, &directory->by_watch);
    directory->watch = -1;
}

static void drop_directory(struct watched_tree *tree, struct directory *directory)
{
    HASH_EACH (struct file, file, &directory->files)
        drop_file(tree, file);
    hash_free(&directory->files);
    strings_free(&directory->touched);
    if (directory->watch >= 0)
        (void)inotify_rm_watch(tree->inotify,
                               directory->watch); /* gone already if it was deleted */
    forget_watch(tree, directory);
    hash_remove_name(&tree->directories, &directory->path);
    free(directory);
}

static struct directory *directory_of_watch(const struct watched_tree *tree, int watch)
{
    struct hash_link *link = watch < 0 ? NULL : hash_first(&tree->watches, (uint64_t)watch);
    return link ? CONTAINER_OF(link, struct directory, by_watch) : NULL;
}

static void judge(struct watched_tree *tree, struct file *file, const struct source_file *source)
{
    struct judgement judgement;
    completion_judge(tree->completion, source, tree->listing, &judgement);
    const struct settlefs_verdict *verdict = &judgement.verdict;
    uint64_t version =
        verdict->state == SETTLEFS_COMPLETED ? source_file_version(&source->status) : 0;
    if (version && version != file->announced && !tree->silent)
        tree->listener.completed(source->path, source->status.stat.st_size, tree->listener.context);
    if (version && judgement.has_command && judgement.progress.handled != version)
        hooks_add(tree->hooks, source->path);
    /* It went back to pending, so its next completion is a new one. */
    if (!version && file->announced && judgement.progress.handled)
        tracker_set_handled(completion_files(tree->completion), source, 0);
    bool waits = !version && verdict->due != NEVER && verdict->due > judgement.now;
    heap_set(&tree->dues, &file->due, waits ? verdict->due : NEVER);
    file->announced = version;
    file->depends_on = verdict->depends_on;
    file->directory->needs |= verdict->depends_on;
    file->scan = tree->scan;
    if (!version && !waits && !file->depends_on)
        drop_file(tree, file);
}

static void scan_directory(const char *path, int fd, void *context)
{
    struct watched_tree *tree = context;
    struct directory *directory = hash_find_name(&tree->directories, path);
    if (!directory) {
        directory = NEW(struct directory);
        directory->watch = -1;
        hash_insert_name(&tree->directories, &directory->path, path);
    }
    int watch = tree->inotify < 0 ? tree->inotify
                                  : checked_fd(inotify_add_watch(tree->inotify, fd_path(fd).text,
                                                                 WATCHED_EVENTS | IN_EXCL_UNLINK));
    /* A directory that was renamed keeps its watch. */
    struct directory *previous = directory_of_watch(tree, watch);
    if (previous)
        forget_watch(tree, previous);
    forget_watch(tree, directory);
    directory->watch = watch;
    if (watch >= 0)
        hash_insert(&tree->watches, &directory->by_watch, (uint64_t)watch);
    else if (!tree->warned)
        log_warning("cannot watch /%s (%s), so the source will be rescanned every few seconds; see "
                    "fs.inotify.max_user_watches",
                    path, error_text(watch));
    tree->blind |= watch < 0;
    tree->warned |= watch < 0;
    directory->scan = tree->scan;
    tree->scanning = directory;
    tree->listing = completion_new_listing(tree->completion);
}

static bool scan_file(const char *path, int directory, const struct file_status *status,
                      void *context)
{
    struct watched_tree *tree = context;
    const struct source_file source = {
        .path = path, .directory = directory, .fd = -1, .status = *status};
    judge(tree, file_entry(tree->scanning, path_name(path)), &source);
    return true;
}

static void scan(struct watched_tree *tree, const char *path)
{
    const struct walker walker = {.directory = scan_directory, .file = scan_file, .context = tree};
    tree->blind |= walk_tree(tree->source, path, &walker) < 0;
}

static void rescan(struct watched_tree *tree)
{
    tree->scan++;
    tree->rescan = tree->blind = false;
    scan(tree, "");
    HASH_EACH (struct directory, directory, &tree->directories) {
        HASH_EACH (struct file, file, &directory->files)
            if (file->scan != tree->scan && !file->touched)
                drop_file(tree, file);
        if (directory->scan != tree->scan)
            drop_directory(tree, directory);
    }
}

static void queue(struct watched_tree *tree, struct directory *directory)
{
    if (!directory->queued)
        strings_add(&tree->queued, directory->path.name);
    directory->queued = true;
}

static void touch(struct watched_tree *tree, struct file *file)
{
    if (!file->touched)
        strings_add(&file->directory->touched, file->name.name);
    file->touched = true;
    queue(tree, file->directory);
}

static void drop_subtree(struct watched_tree *tree, const char *path)
{
    HASH_EACH (struct directory, directory, &tree->directories)
        if (path_below(path, directory->path.name))
            drop_directory(tree, directory);
}

static void handle_event(struct watched_tree *tree, const struct inotify_event *event)
{
    struct directory *directory = directory_of_watch(tree, event->wd);
    tree->rescan |= (event->mask & IN_Q_OVERFLOW) != 0;
    if (directory && (event->mask & IN_IGNORED)) {
        drop_directory(tree, directory);
        return;
    }
    if (!directory || event->len == 0)
        return;
    directory->happened |=
        event->mask & NAME_EVENTS ? SETTLEFS_NAMES_BESIDE : SETTLEFS_WRITES_BESIDE;
    queue(tree, directory);
    if (!(event->mask & IN_ISDIR)) {
        touch(tree, file_entry(directory, event->name));
        return;
    }
    AUTO_FREE char *path = path_join(directory->path.name, event->name);
    if (event->mask & IN_MOVED_FROM)
        drop_subtree(tree, path);
    else if ((event->mask & (IN_CREATE | IN_MOVED_TO)) ||
             ((event->mask & IN_ATTRIB) && !hash_find_name(&tree->directories, path)))
        strings_add(&tree->new_subtrees, path);
}

void watched_tree_read_events(struct watched_tree *tree)
{
    _Alignas(struct inotify_event) char events[32768];
    /* Bounded, or a busy writer could keep this thread here for good. */
    for (int round = 0; round < 64 && tree->inotify >= 0; round++) {
        ssize_t size = read(tree->inotify, events, sizeof events);
        tree->rescan |= size < 0 && errno != EAGAIN;
        for (ssize_t at = 0; at < size;) {
            const struct inotify_event *event = (const void *)(events + at);
            handle_event(tree, event);
            at += (ssize_t)(sizeof *event + event->len);
        }
        if (size <= 0)
            return;
    }
}

void watched_tree_touch(struct watched_tree *tree, const char *path)
{
    AUTO_FREE char *parent = path_directory(path);
    struct directory *directory = hash_find_name(&tree->directories, parent);
    if (directory)
        touch(tree, file_entry(directory, path_name(path)));
}

void watched_tree_touch_all(struct watched_tree *tree)
{
    tree->rescan = true;
}

static void update_directory(struct watched_tree *tree, struct directory *directory)
{
    if (directory->happened & directory->needs) {
        HASH_EACH (struct file, file, &directory->files)
            if (file->depends_on & directory->happened)
                touch(tree, file);
    }
    AUTO_STRINGS struct strings names = directory->touched;
    directory->touched = (struct strings){0};
    directory->happened = 0;
    directory->queued = false;
    tree->listing = completion_new_listing(tree->completion);
    AUTO_CLOSE int fd = open_beneath(tree->source, directory->path.name, O_PATH | O_DIRECTORY);
    for (size_t i = 0; i < names.count; i++) {
        struct file *file = file_entry(directory, names.items[i]);
        AUTO_FREE char *path = path_join(directory->path.name, names.items[i]);
        struct source_file source = {.path = path, .directory = fd, .fd = -1};
        int result = fd < 0 ? fd : file_status_at(fd, names.items[i], &source.status);
        file->touched = false;
        tree->blind |= result < 0 && result != -ENOENT && result != -ENOTDIR && result != -EACCES;
        if (result == 0 && S_ISREG(source.status.stat.st_mode))
            judge(tree, file, &source);
        else
            drop_file(tree, file);
    }
}

void watched_tree_update(struct watched_tree *tree, int64_t now)
{
    if (tree->rescan)
        rescan(tree);
    for (size_t i = 0; i < tree->new_subtrees.count; i++)
        scan(tree, tree->new_subtrees.items[i]);
    strings_free(&tree->new_subtrees);
    for (struct deadline *due; (due = heap_pop_due(&tree->dues, now));)
        touch(tree, CONTAINER_OF(due, struct file, due));
    for (size_t i = 0; i < tree->queued.count; i++) {
        struct directory *directory = hash_find_name(&tree->directories, tree->queued.items[i]);
        if (directory && directory->queued)
            update_directory(tree, directory);
    }
    strings_free(&tree->queued);
}

struct watched_tree *watched_tree_new(struct completion *completion, struct hooks *hooks,
                                      int source, struct completion_listener listener)
{
    struct watched_tree *tree = NEW(struct watched_tree);
    *tree = (struct watched_tree){.completion = completion,
                                  .hooks = hooks,
                                  .listener = listener,
                                  .source = source,
                                  .inotify = checked_fd(inotify_init1(IN_CLOEXEC | IN_NONBLOCK)),
                                  .silent = true};
    rescan(tree);
    tree->silent = false;
    return tree;
}

void watched_tree_free(struct watched_tree *tree)
{
    if (!tree)
        return;
    drop_subtree(tree, "");
    hash_free(&tree->directories);
    hash_free(&tree->watches);
    heap_free(&tree->dues);
    strings_free(&tree->queued);
    strings_free(&tree->new_subtrees);
    close_fd(&tree->inotify);
    free(tree);
}

int watched_tree_fd(const struct watched_tree *tree)
{
    return tree->inotify;
}

bool watched_tree_is_blind(const struct watched_tree *tree)
{
    return tree->blind;
}

int64_t watched_tree_next_due(const struct watched_tree *tree)
{
    return heap_earliest(&tree->dues);
}
