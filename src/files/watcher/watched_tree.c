/* The directories and files that are remembered, and which of them are awake. */
#include "files/watcher/watched_private.h"

#include <sys/inotify.h>

/* How long a directory stays awake for a program to look it up, once it has been told of it. */
enum { DOZE_MS = 5000 };

void watched_publish(const struct watched_source *watched, enum event_kind kind, const char *path)
{
    bus_publish(watched->with.bus, &(struct event){.kind = kind, .path = path, .fd = -1});
}

struct file *watched_file(struct watched_source *watched, struct directory *directory,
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
    file->mark = mark_set_take(&directory->nameless, watched->announced, path);
    if (!file->mark)
        file->mark = announced_inherit(watched->announced, path);
    return file;
}

void watched_set_timer(struct watched_source *watched, struct directory *directory,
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

void watched_drop_file(struct watched_source *watched, struct directory *directory,
                       struct file *file)
{
    announced_set(watched->announced, &file->mark, "", 0);
    watched_set_timer(watched, directory, file, NEVER);
    hash_remove(&directory->files, &file->link);
    free(file);
}

void watched_lose_file(struct watched_source *watched, struct directory *directory,
                       struct file *file)
{
    AUTO_FREE char *path = path_join(directory->path.name, file->name);
    watched->has_news = true;
    if (file->mark)
        watched_publish(watched, EVENT_UNCOMPLETED, path);
    watched_drop_file(watched, directory, file);
}

void watched_forget_watch(struct watched_source *watched, struct directory *directory)
{
    if (directory->watch >= 0)
        hash_remove(&watched->watches, &directory->by_watch);
    directory->watch = -1;
}

void watched_set_blind(struct watched_source *watched, struct directory *directory, bool blind)
{
    watched->blind = watched->blind - directory->blind + blind;
    directory->blind = blind;
}

void watched_set_state(struct watched_source *watched, struct directory *directory, uint64_t state)
{
    announced_set(watched->announced, &directory->mark, directory->path.name, state);
}

bool directory_is_awake(const struct directory *directory)
{
    return directory && directory->awake_until;
}

bool watched_has_scanned(const struct watched_source *watched, const struct directory *directory)
{
    return announced_get(watched->announced, directory->mark) == AWAKE;
}

void watched_wake(struct watched_source *watched, struct directory *directory, struct moment since)
{
    watched->awake += !directory_is_awake(directory);
    directory->awake_until = monotonic_ms() + DOZE_MS;
    directory->since = since;
}

static void put_to_sleep(struct watched_source *watched, struct directory *directory)
{
    watched_set_state(watched, directory, ASLEEP);
    HASH_EACH (struct file, file, &directory->files)
        watched_drop_file(watched, directory, file);
    hash_free(&directory->files);
    mark_set_clear(&directory->nameless, watched->announced);
    strings_free(&directory->touched);
    /* It is gone already if the directory was deleted. */
    if (directory->watch >= 0)
        (void)inotify_rm_watch(watched->inotify, directory->watch);
    watched_forget_watch(watched, directory);
    watched_set_blind(watched, directory, false);
    watched->awake -= directory_is_awake(directory);
    directory->awake_until = 0;
    directory->queued = false;
}

void watched_doze(struct watched_source *watched, struct directory *directory)
{
    const struct audience *audience = &watched->with.audience;
    if (!watched->everything && directory_is_awake(directory) &&
        monotonic_ms() >= directory->awake_until &&
        !audience->knows(audience->context, directory->path.name))
        put_to_sleep(watched, directory);
}

struct directory *watched_add_directory(struct watched_source *watched, struct directory *parent,
                                        const char *path)
{
    struct directory *directory = NEW(struct directory);
    *directory = (struct directory){
        .parent = parent, .watch = -1, .mark = announced_inherit(watched->announced, path)};
    hash_insert_name(&watched->directories, &directory->path, path);
    if (parent)
        list_append(&parent->children, &directory->sibling);
    bool is_new = !directory->mark && parent && watched_has_scanned(watched, parent);
    if (is_new)
        watched_publish(watched, EVENT_DIRECTORY_FOUND, path);
    bool goes_on = is_new || watched_has_scanned(watched, directory);
    watched_set_state(watched, directory, goes_on ? AWAKE : ASLEEP);
    if (goes_on)
        watched_wake(watched, directory, no_moment);
    return directory;
}

void watched_free_directory(struct watched_source *watched, struct directory *directory)
{
    put_to_sleep(watched, directory);
    watched_set_state(watched, directory, GONE);
    hash_remove_name(&watched->directories, &directory->path);
    free(directory);
}

void watched_lose_subtree(struct watched_source *watched, const char *path)
{
    struct directory *top = hash_find_name(&watched->directories, path);
    if (!top || !top->parent)
        return;
    ARRAY(struct directory *) doomed = {0};
    ARRAY_PUSH(&doomed, top);
    list_remove(&top->parent->children, &top->sibling);
    watched_publish(watched, EVENT_DIRECTORY_LOST, path);
    watched->has_news = true;
    for (size_t i = 0; i < doomed.count; i++) {
        struct directory *directory = doomed.items[i];
        LIST_EACH (struct directory, child, &directory->children, sibling)
            ARRAY_PUSH(&doomed, child);
        HASH_EACH (struct file, file, &directory->files)
            watched_lose_file(watched, directory, file);
        watched_free_directory(watched, directory);
    }
    free(doomed.items);
}

struct directory *watched_directory_of(const struct watched_source *watched, int watch)
{
    struct hash_link *link = watch < 0 ? NULL : hash_first(&watched->watches, (uint64_t)watch);
    return link ? CONTAINER_OF(link, struct directory, by_watch) : NULL;
}

void watched_note_unreadable(struct watched_source *watched, const char *path, int error)
{
    struct unreadable *entry = hash_find_name(&watched->unreadable, path);
    if (!entry) {
        entry = NEW(struct unreadable);
        hash_insert_name(&watched->unreadable, &entry->path, path);
        watched->has_news = true;
        if (watched->everything)
            log_limited(&watched->complaints, "cannot look at /%.200s, and goes on without it: %s",
                        path, error_text(error));
    }
    entry->error = error;
    entry->scan = watched->scan;
}

void watched_forget_unreadable(struct watched_source *watched, const char *path)
{
    HASH_EACH (struct unreadable, entry, &watched->unreadable) {
        if (path_below(path, entry->path.name)) {
            hash_remove_name(&watched->unreadable, &entry->path);
            free(entry);
        }
    }
}
