/* Reading directories: a new one, or all that are awake. */
#include "files/watcher/watched_private.h"

#include <sys/inotify.h>

#include "base/os/lease.h"
#include "base/os/log.h"
#include "base/os/walk.h"
#include "files/catalog/removal.h"

static void add_watch(struct watched_source *watched, struct directory *directory, int fd)
{
    if (watched->inotify < 0)
        watched->inotify = checked_fd(inotify_init1(IN_CLOEXEC | IN_NONBLOCK));
    int watch = watched->inotify < 0
                    ? watched->inotify
                    : checked_fd(inotify_add_watch(watched->inotify, fd_path(fd).text,
                                                   WATCHED_EVENTS | IN_EXCL_UNLINK));
    /* A directory that was renamed keeps its watch. */
    struct directory *previous = watched_directory_of(watched, watch);
    if (previous)
        watched_forget_watch(watched, previous);
    watched_forget_watch(watched, directory);
    directory->watch = watch;
    if (watch >= 0)
        hash_insert(&watched->watches, &directory->by_watch, (uint64_t)watch);
    else if (!watched->warned)
        log_warning("cannot watch /%s (%s), so the source will be rescanned every few seconds; see "
                    "fs.inotify.max_user_watches",
                    directory->path.name, error_text(watch));
    watched->warned |= watch < 0;
    watched_set_blind(watched, directory, watch < 0 || has_unseen_writers(fd));
}

/* The directories found in the one that was being scanned are known by now. */
static void end_directory(struct watched_source *watched)
{
    if (watched->scanning)
        watched_set_state(watched, watched->scanning, AWAKE);
    watched->scanning = NULL;
}

static bool enters(const char *path, void *context)
{
    struct watched_source *watched = context;
    struct directory *directory = hash_find_name(&watched->directories, path);
    bool is_known = directory != NULL;
    if (strlen(path) > LONGEST_WATCHED_PATH) {
        watched_note_unreadable(watched, path, -ENAMETOOLONG);
        return false;
    }
    if (!is_known) {
        AUTO_FREE char *above = path_directory(path);
        struct directory *parent = hash_find_name(&watched->directories, above);
        if (!directory_is_awake(parent))
            return false;
        directory = watched_add_directory(watched, parent, path);
    }
    if (watched->everything && !directory_is_awake(directory))
        watched_wake(watched, directory, no_moment);
    directory->scan = watched->scan;
    return directory_is_awake(directory) &&
           (!is_known || watched->rescanning || directory->watch < 0);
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
    if (removal_tidy(directory, path_name(path)))
        return true;
    const struct source_file source = {
        .path = path, .directory = directory, .fd = -1, .status = *status};
    struct file *file = watched_file(watched, watched->scanning, path_name(path));
    /* Events may have been lost, so only a write is to be believed. */
    watched_judge(watched, watched->scanning, file, &source,
                  file->activity >= ACTIVITY_WRITE ? file->activity : ACTIVITY_UNKNOWN);
    return !*watched->with.stopping;
}

static bool enters_unless_stopping(const char *path, void *context)
{
    return !*((const struct watched_source *)context)->with.stopping && enters(path, context);
}

static void note_failure(const char *path, int error, void *watched)
{
    watched_note_unreadable(watched, path, error);
}

void watched_scan(struct watched_source *watched, const char *path)
{
    const struct walker walker = {.enters = enters_unless_stopping,
                                  .directory = scan_directory,
                                  .file = scan_file,
                                  .failed = note_failure,
                                  .context = watched};
    (void)walk_tree(watched->with.source, path, &walker); /* each failure is noted */
    end_directory(watched);
}

static bool is_out_of_sight(const struct watched_source *watched, const struct directory *directory)
{
    for (; directory && watched->unreadable.count > 0; directory = directory->parent)
        if (hash_find_name(&watched->unreadable, directory->path.name))
            return true;
    return false;
}

/* Drops the entries that this scan could look at, and keeps what is known of the other files. */
static void sweep_unreadable(struct watched_source *watched)
{
    HASH_EACH (struct unreadable, entry, &watched->unreadable) {
        AUTO_FREE char *above = path_directory(entry->path.name);
        struct directory *directory = hash_find_name(&watched->directories, above);
        if (entry->scan != watched->scan) {
            hash_remove_name(&watched->unreadable, &entry->path);
            free(entry);
        } else if (directory_is_awake(directory) &&
                   !hash_find_name(&watched->directories, entry->path.name)) {
            watched_file(watched, directory, path_name(entry->path.name))->scan = watched->scan;
        }
    }
}

static void sweep(struct watched_source *watched)
{
    AUTO_STRINGS struct strings gone = {0};
    sweep_unreadable(watched);
    HASH_EACH (struct directory, directory, &watched->directories) {
        if (is_out_of_sight(watched, directory))
            continue;
        if (directory->scan != watched->scan) {
            strings_add(&gone, directory->path.name);
            continue;
        }
        HASH_EACH (struct file, file, &directory->files)
            if (file->scan != watched->scan && !file->touched)
                watched_lose_file(watched, directory, file);
        mark_set_keep_stamped(&directory->nameless, watched->announced, watched->scan);
    }
    for (size_t i = 0; i < gone.count; i++)
        watched_lose_subtree(watched, gone.items[i]);
    announced_end_inheritance(watched->announced);
}

bool watched_rescan(struct watched_source *watched)
{
    AUTO_STRINGS struct strings tops = {0};
    uint8_t before = watched->scan++;
    watched->rescan = false;
    HASH_EACH (struct directory, directory, &watched->directories)
        watched_doze(watched, directory);
    HASH_EACH (struct directory, directory, &watched->directories) {
        bool is_top = !directory_is_awake(directory->parent);
        directory->scan = is_top ? watched->scan : before;
        if (is_top && (directory_is_awake(directory) || watched->everything))
            strings_add(&tops, directory->path.name);
    }
    watched->rescanning = true;
    if (watched->everything) {
        log_debug("watcher: scanning the whole source");
        watched_scan(watched, "");
    }
    for (size_t i = 0; i < tops.count && !watched->everything; i++)
        watched_scan(watched, tops.items[i]);
    bool saw_all = !*watched->with.stopping;
    if (saw_all)
        sweep(watched);
    watched->rescanning = false;
    return saw_all;
}
