#include "mount/common/waits.h"

int await_final_names(struct vfs *vfs, const char *directory, const char *name)
{
    int result = request_await_closes(CLOSES_IN_SINK, NULL);
    if (result < 0 || !sink_is_closing(vfs->sink))
        return result;
    struct waiter *waiter = request_waiter();
    return waiter && sink_await_names(vfs->sink, directory, name, waiter) ? request_park() : 0;
}

/* Waits for the watcher once the sink has given its files their names. */
struct relay {
    struct waiter waiter, *next;
    struct watcher *watcher;
};

static void pass_on(struct waiter *waiter)
{
    AUTO_FREE struct relay *relay = CONTAINER_OF(waiter, struct relay, waiter);
    if (!watcher_await(relay->watcher, relay->next))
        relay->next->wake(relay->next);
}

int await_index(struct vfs *vfs, const char *directory)
{
    int result = index_is_needed(vfs->index) ? request_await_closes(CLOSES_ANYWHERE, NULL) : 1;
    struct waiter *waiter = result == 0 ? request_waiter() : NULL;
    if (!waiter)
        return MIN(result, 0);
    struct relay *relay = NEW(struct relay);
    *relay = (struct relay){{pass_on}, waiter, vfs->watcher};
    if (sink_is_closing(vfs->sink) && sink_await_names(vfs->sink, directory, NULL, &relay->waiter))
        return request_park();
    free(relay);
    return watcher_await(vfs->watcher, waiter) ? request_park() : 0;
}

int list_owed(struct vfs *vfs, const struct source_file *file, struct strings *consumers)
{
    if (!index_keeps_debts(vfs->index))
        return 0;
    AUTO_FREE char *directory = path_directory(file->path);
    int result = await_index(vfs, directory);
    if (result == 0)
        index_list_owed(vfs->index, file, consumers);
    return result;
}

int await_records(struct vfs *vfs, const struct source_file *file)
{
    if (!is_temporary(file->path) || !sink_has_journals(vfs->sink))
        return 0;
    AUTO_FREE char *directory = path_directory(file->path);
    return await_final_names(vfs, directory, path_name(file->path));
}
