/* Turns inotify's events, timers and lookups into passes over what has changed. */
#include "files/watcher/watched_private.h"

#include <sys/inotify.h>
#include <unistd.h>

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

/* What was renamed to where nothing is watched is gone. */
static void end_departure(struct watched_source *watched)
{
    if (watched->departure.directory && watched->observer)
        watched->observer->lost_directory(watched->observer->context, watched->departure.directory);
    free(watched->departure.directory);
    free(watched->departure.file);
    watched->departure = (struct departure){0};
}

/* The first file in the directory of a new date may finish those of the dates before. */
static void wake_earlier_dates(struct watched_source *watched, struct directory *directory)
{
    AUTO_FREE char *inside = xasprintf("%s/", directory->path.name);
    const char *dated = directory->queued_siblings ? NULL : path_dated_part(inside);
    if (!dated)
        return;
    directory->queued_siblings = true;
    struct directory *top = directory;
    while (top->parent && strlen(top->path.name) > (size_t)(dated - inside))
        top = top->parent;
    ARRAY(struct directory *) below = {0};
    ARRAY_PUSH(&below, top);
    while (below.count > 0) {
        struct directory *next = below.items[--below.count];
        LIST_EACH (struct directory, child, &next->children, sibling)
            ARRAY_PUSH(&below, child);
        if (next->files.count > 0 && (next->needs & SETTLEFS_NAMES_BESIDE)) {
            next->happened |= SETTLEFS_NAMES_BESIDE;
            queue(watched, next);
        }
    }
    free(below.items);
}

/* It may have come with its files, and as 2027/ with 01/ in it. */
static void wake_for_new_directory(struct watched_source *watched, struct directory *directory)
{
    struct directory *first = LIST_FIRST(&directory->children, struct directory, sibling);
    wake_earlier_dates(watched, first ? first : directory);
    (first ? first : directory)->queued_siblings = false;
}

static void handle_file_event(struct watched_source *watched, struct directory *directory,
                              const struct inotify_event *event, bool ends_rename)
{
    struct file *file = watched_file(watched, directory, event->name);
    enum activity activity = ends_rename               ? watched->departure.activity
                             : event->mask & IN_MODIFY ? ACTIVITY_MODIFY
                             : event->mask & (IN_ATTRIB | IN_MOVED_FROM) ? ACTIVITY_NO_WRITE
                                                                         : ACTIVITY_WRITE;
    file->activity = (uint8_t)MAX(file->activity, (uint8_t)activity);
    touch(watched, directory, file);
    AUTO_FREE char *path = event->mask & (IN_MOVED_FROM | IN_MOVED_TO | IN_DELETE)
                               ? path_join(directory->path.name, event->name)
                               : NULL;
    const char *from = ends_rename ? watched->departure.file : NULL;
    if (from && !is_temporary(from)) {
        rotation_watch_renamed(watched->rotations, from, path);
        if (watched->observer)
            watched_publish(watched, EVENT_RENAMED, path);
    }
    if (event->mask & (IN_MOVED_FROM | IN_DELETE)) /* some link first, and then unlink */
        rotation_watch_left(watched->rotations, path);
    if (event->mask & IN_MOVED_FROM) /* the observer hears of no write to a temporary file */
        watched->departure = (struct departure){
            event->cookie, is_temporary(event->name) ? ACTIVITY_WRITE : file->activity, NULL,
            xstrdup(path)};
    if (event->mask & (IN_CREATE | IN_MOVED_TO))
        wake_earlier_dates(watched, directory);
}

static void handle_directory_event(struct watched_source *watched, const char *path,
                                   const struct inotify_event *event, bool ends_rename)
{
    const struct source_observer *observer = watched->observer;
    /* A rename may have replaced an empty one. */
    if (event->mask & (IN_MOVED_FROM | IN_MOVED_TO | IN_DELETE))
        watched_lose_subtree(watched, path);
    if (event->mask & (IN_CREATE | IN_MOVED_TO | IN_ATTRIB))
        strings_add(&watched->unscanned, path);
    if (event->mask & IN_MOVED_FROM)
        watched->departure =
            (struct departure){event->cookie, ACTIVITY_UNKNOWN, xstrdup(path), NULL};
    else if (observer && ends_rename && watched->departure.directory)
        observer->moved_directory(observer->context, watched->departure.directory, path);
    else if (observer && (event->mask & (IN_MOVED_TO | IN_DELETE)))
        observer->lost_directory(observer->context, path);
    if (ends_rename)
        replace_string(&watched->departure.directory, NULL);
}

static void handle_event(struct watched_source *watched, const struct inotify_event *event)
{
    struct directory *directory = watched_directory_of(watched, event->wd);
    bool ends_rename = (event->mask & IN_MOVED_TO) && event->cookie == watched->departure.cookie;
    /* A write to another file can come between the two halves. */
    if (!ends_rename && (event->mask & (IN_MOVED_FROM | IN_MOVED_TO)))
        end_departure(watched);
    watched->rescan |= (event->mask & (IN_Q_OVERFLOW | IN_UNMOUNT)) != 0;
    if (directory && (event->mask & IN_IGNORED))
        watched_forget_watch(watched, directory);
    if (!directory || event->len == 0)
        return;
    directory->happened |=
        event->mask & NAME_EVENTS ? SETTLEFS_NAMES_BESIDE : SETTLEFS_WRITES_BESIDE;
    queue(watched, directory);
    AUTO_FREE char *path = watched->unreadable.count > 0 || (event->mask & IN_ISDIR)
                               ? path_join(directory->path.name, event->name)
                               : NULL;
    if (path && (hash_find_name(&watched->unreadable, path) ||
                 (event->mask & (IN_MOVED_FROM | IN_ISDIR)) == (IN_MOVED_FROM | IN_ISDIR)))
        watched_forget_unreadable(watched, path); /* it is looked at anew, or is gone */
    if (event->mask & IN_ISDIR)
        handle_directory_event(watched, path, event, ends_rename);
    else
        handle_file_event(watched, directory, event, ends_rename);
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
    if (directory_is_awake(directory))
        touch(watched, directory, watched_file(watched, directory, path_name(path)));
}

/* Makes those above it too, for a directory that is looked up before they are scanned. */
static struct directory *directory_at(struct watched_source *watched, const char *path)
{
    struct directory *directory = hash_find_name(&watched->directories, "");
    for (const char *end = path; *end;) {
        end = strchrnul(end + 1, '/');
        AUTO_FREE char *start = xmemdup(path, (size_t)(end - path));
        struct directory *known = hash_find_name(&watched->directories, start);
        directory = known ? known : watched_add_directory(watched, directory, start);
        if (!known && directory_is_awake(directory))
            strings_add(&watched->unscanned, start);
    }
    return directory;
}

void watched_source_wake(struct watched_source *watched, const char *path, struct moment since)
{
    /* It may have been renamed since it was looked up, and would be announced as a new one. */
    AUTO_CLOSE int fd = open_beneath(watched->with.source, path, O_PATH | O_DIRECTORY);
    if (is_not_there(fd) || strlen(path) > LONGEST_WATCHED_PATH)
        return;
    struct directory *directory = directory_at(watched, path);
    if (directory_is_awake(directory))
        return;
    watched_wake(watched, directory, since);
    strings_add(&watched->unscanned, path);
}

void watched_source_touch_all(struct watched_source *watched)
{
    watched->rescan = true;
}

/* `fd` is the directory, or why that cannot be opened. */
static void update_file(struct watched_source *watched, struct directory *directory, int fd,
                        const char *name)
{
    struct file *file = watched_file(watched, directory, name);
    AUTO_FREE char *path = path_join(directory->path.name, name);
    struct source_file source = {.path = path, .directory = fd, .fd = -1};
    int result = fd < 0 ? fd : file_status_at(fd, name, &source.status);
    enum activity activity =
        directory->blind && file->activity == ACTIVITY_NO_WRITE ? ACTIVITY_UNKNOWN : file->activity;
    file->touched = false;
    file->activity = ACTIVITY_UNKNOWN;
    if (result == 0 && S_ISREG(source.status.stat.st_mode)) {
        watched_judge(watched, directory, file, &source, activity);
    } else if (result == 0 || is_not_there(result)) {
        if (watched->observer)
            watched->observer->lost(watched->observer->context, path);
        rotation_watch_lost(watched->rotations, path);
        watched_lose_file(watched, directory, file);
    } else {
        watched_note_unreadable(watched, fd < 0 ? directory->path.name : path, result);
    }
}

static void update_directory(struct watched_source *watched, struct directory *directory)
{
    watched_doze(watched, directory);
    if (!directory_is_awake(directory))
        return;
    if (directory->happened & directory->needs) {
        HASH_EACH (struct file, file, &directory->files)
            if (file->depends_on & directory->happened)
                touch(watched, directory, file);
    }
    AUTO_STRINGS struct strings names = directory->touched;
    directory->touched = (struct strings){0};
    directory->happened = 0;
    directory->queued = directory->queued_siblings = false;
    watched->listing = completion_new_listing(watched->with.completion);
    AUTO_CLOSE int fd =
        open_beneath(watched->with.source, directory->path.name, O_PATH | O_DIRECTORY);
    for (size_t i = 0; i < names.count && !*watched->with.stopping; i++)
        update_file(watched, directory, fd, names.items[i]);
}

void watched_source_serve(struct watched_source *watched, bool everything,
                          const struct source_observer *observer)
{
    watched->rescan |= everything != watched->everything || (observer && !watched->observer);
    if (watched->everything && !everything) {
        HASH_EACH (struct directory, directory, &watched->directories)
            directory->awake_until = directory_is_awake(directory) ? 1 : 0;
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
    watched->rescan |= inner_mounts_check(watched->mounts);
    begin_pass(watched, false);
    read_events(watched);
    end_departure(watched);
    bool whole = watched->rescan;
    if (whole) {
        begin_pass(watched, true);
        whole = watched_rescan(watched);
    }
    for (size_t i = 0; i < watched->unscanned.count; i++) {
        watched_scan(watched, watched->unscanned.items[i]);
        struct directory *found =
            hash_find_name(&watched->directories, watched->unscanned.items[i]);
        if (found && watched->everything)
            wake_for_new_directory(watched, found);
    }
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
        watched_publish(watched, EVENT_COUNTED, NULL);
    watched->has_news = false;
    if (watched->awake == 0) /* a user may have only so many */
        close_fd(&watched->inotify);
    AUTO_STRINGS struct strings rotated = {0};
    rotation_watch_end_pass(watched->rotations, whole && watched->everything, &rotated);
    for (size_t i = 0; i < rotated.count; i++)
        watched_source_touch(watched, rotated.items[i]);
    return end_pass(watched, whole) || rotated.count > 0;
}

struct watched_source *watched_source_new(const struct watched_source_options *options)
{
    struct watched_source *watched = NEW(struct watched_source);
    *watched = (struct watched_source){
        .with = *options,
        .announced = announced_open(),
        .rotations = rotation_watch_new(catalog_rotations(completion_catalog(options->completion)),
                                        options->source),
        .mounts = inner_mounts_new(options->source),
        .inotify = -1,
        .rescan = true};
    (void)watched_add_directory(watched, NULL, "");
    return watched;
}

void watched_source_free(struct watched_source *watched)
{
    if (!watched)
        return;
    HASH_EACH (struct directory, directory, &watched->directories)
        watched_free_directory(watched, directory);
    announced_close(watched->announced);
    inner_mounts_free(watched->mounts);
    rotation_watch_free(watched->rotations);
    hash_free(&watched->directories);
    hash_free(&watched->watches);
    hash_free_named(&watched->unreadable);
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

int watched_source_mounts_fd(const struct watched_source *watched)
{
    return watched->awake > 0 ? inner_mounts_fd(watched->mounts) : -1;
}

bool watched_source_is_blind(const struct watched_source *watched)
{
    return watched->blind > 0;
}

/* inotify tells of a change of permissions, and of a shorter name. */
static bool may_pass_unseen(const struct unreadable *entry)
{
    return entry->error != -EACCES && entry->error != -ENAMETOOLONG;
}

static bool is_still_unreadable(int source, const char *path)
{
    struct file_status status;
    AUTO_CLOSEDIR DIR *listing = NULL;
    AUTO_CLOSE int fd = open_beneath(source, path, O_PATH);
    int result = fd < 0 ? fd : file_status_at(fd, "", &status);
    if (result == 0 && S_ISDIR(status.stat.st_mode))
        result = open_listing(fd, "", &listing);
    for (struct dirent *entry = NULL;
         listing && (result = read_entry(listing, &entry)) == 0 && entry;)
        continue;
    return result < 0 && !is_not_there(result);
}

void watched_source_retry(struct watched_source *watched)
{
    watched->rescan |= inner_mounts_check(watched->mounts);
    HASH_EACH (struct unreadable, entry, &watched->unreadable)
        watched->rescan |=
            may_pass_unseen(entry) && !is_still_unreadable(watched->with.source, entry->path.name);
}

bool watched_source_needs_retry(const struct watched_source *watched)
{
    bool needs = false;
    HASH_EACH (struct unreadable, entry, &watched->unreadable)
        needs |= may_pass_unseen(entry);
    return needs;
}

json_t *watched_source_describe_unreadable(const struct watched_source *watched)
{
    enum { MOST_SHOWN = 10 };
    json_t *some = json_array();
    HASH_EACH (struct unreadable, entry, &watched->unreadable)
        if (json_array_size(some) < MOST_SHOWN)
            json_push(some, json_pack("{so so}", "path", json_text(entry->path.name), "error",
                                      json_text(error_text(entry->error))));
    return json_pack("{sI so}", "count", (json_int_t)watched->unreadable.count, "entries", some);
}

int64_t watched_source_next_due(const struct watched_source *watched)
{
    return heap_earliest(&watched->dues);
}
