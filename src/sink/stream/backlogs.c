#include "sink/stream/backlogs.h"

#include <unistd.h>

#include "os/latch.h"
#include "os/log.h"
#include "os/work_queue.h"
#include "util/hash.h"

enum { LARGE_FILE = 1024 * 1024, THREADS = 2, CROWD = 256 };

/* Someone who waits for several backlogs. */
struct watch {
    struct waiter *waiter;
    size_t left;
};

struct backlog {
    struct list_link link;
    struct backlogs *backlogs;
    struct writer *writer;
    struct work_queue *queue;
    struct work work;
    char *name;
    int64_t size;
    uint64_t file;
    struct strings areas;
    bool holds_ancestors; /* those who look at the way to its areas wait too */
    bool routed;
    /* Under the lock. */
    ARRAY(struct watch *) watches;
    unsigned failures;
    int failure; /* of the last try, until someone waits for the next */
};

struct backlogs {
    struct routes *routes;
    const char *spool;
    struct work_queue *small, *large; /* apart, so that no small file waits for a large one */
    atomic_size_t count;
    struct log_limit failures;
    pthread_mutex_t lock;
    struct list list;
    ARRAY(struct waiter *) pacing;
};

static void free_backlog(struct backlog *backlog)
{
    writer_release(backlog->writer);
    strings_free(&backlog->areas);
    free(backlog->watches.items);
    free(backlog->name);
    free(backlog);
}

static int open_spool(const struct backlogs *backlogs)
{
    return checked_fd(open(backlogs->spool, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

/* Returns a descriptor of the file, made durable. */
static int open_durable(const struct backlogs *backlogs, const char *name)
{
    AUTO_CLOSE int spool = open_spool(backlogs);
    AUTO_CLOSE int fd = spool < 0 ? spool : open_beneath(spool, name, O_RDONLY);
    if (fd < 0)
        return fd;
    return fsync(fd) < 0 || fsync(spool) < 0 ? last_error() : take_fd(&fd);
}

static int route(struct backlog *backlog)
{
    AUTO_CLOSE int fd = open_durable(backlog->backlogs, backlog->name);
    if (fd < 0)
        return fd == -ENOENT ? 0 : fd; /* removed just before a crash */
    int result = 0;
    while (result == 0 && !backlog->routed)
        result = writer_route_backlog(backlog->writer, fd, &backlog->routed);
    return result;
}

/* The file goes only once a power cut could not ask for it again, and then its row. */
static int route_and_remove(struct backlog *backlog)
{
    const struct backlogs *backlogs = backlog->backlogs;
    AUTO_CLOSE int spool = open_spool(backlogs);
    int result = spool < 0 ? spool : route(backlog);
    if (result < 0 || (result = database_sync(routes_parts(backlogs->routes)->database)) < 0)
        return result;
    if ((unlinkat(spool, backlog->name, 0) < 0 && errno != ENOENT) || fsync(spool) < 0)
        return last_error();
    return writer_end_backlog(backlog->writer);
}

static void run(struct work *work)
{
    struct backlog *backlog = CONTAINER_OF(work, struct backlog, work);
    struct backlogs *backlogs = backlog->backlogs;
    int result = route_and_remove(backlog);
    if (result < 0)
        log_limited(&backlogs->failures, "cannot route %s/%s, and will try again: %s",
                    backlogs->spool, backlog->name, error_text(result));
    GUARD(&backlogs->lock);
    for (size_t i = 0; i < backlog->watches.count; i++) {
        struct watch *watch = backlog->watches.items[i];
        if (--watch->left > 0)
            continue;
        watch->waiter->wake(watch->waiter);
        free(watch);
    }
    backlog->watches.count = 0;
    while (backlogs->pacing.count > 0) {
        struct waiter *waiter = backlogs->pacing.items[--backlogs->pacing.count];
        waiter->wake(waiter);
    }
    backlog->failure = result;
    if (result < 0) {
        work_queue_add(backlog->queue, work, backoff_ms(++backlog->failures, SECOND / 4, MINUTE));
        return;
    }
    list_remove(&backlogs->list, &backlog->link);
    backlogs->count--;
    free_backlog(backlog);
}

struct backlogs *backlogs_new(struct routes *routes, const char *spool)
{
    struct backlogs *backlogs = NEW(struct backlogs);
    *backlogs = (struct backlogs){.routes = routes,
                                  .spool = spool,
                                  .small = work_queue_new("backlog", THREADS),
                                  .large = work_queue_new_background("backlog", THREADS)};
    mutex_init(&backlogs->lock);
    return backlogs;
}

void backlogs_free(struct backlogs *backlogs)
{
    work_queue_stop(backlogs->small);
    work_queue_stop(backlogs->large);
    work_queue_free(backlogs->small);
    work_queue_free(backlogs->large);
    LIST_EACH (struct backlog, backlog, &backlogs->list, link)
        free_backlog(backlog);
    free(backlogs->pacing.items);
    free(backlogs);
}

void backlogs_add(struct backlogs *backlogs, struct writer *writer)
{
    const struct writer_backlog file = writer_backlog(writer);
    struct backlog *backlog = NEW(struct backlog);
    const char *path = file.origin.path;
    bool large = file.size >= LARGE_FILE;
    uint64_t key = hash_text(path); /* one name's files keep their order */
    *backlog = (struct backlog){.backlogs = backlogs,
                                .writer = writer,
                                .work = {.key = key, .run = run},
                                .name = xstrdup(file.name),
                                .size = file.size,
                                .file = file.origin.file};
    backlog->queue = large ? backlogs->large : backlogs->small;
    backlog->holds_ancestors = !routes_areas_of(backlogs->routes, path, &backlog->areas) || !large;
    GUARD(&backlogs->lock);
    list_append(&backlogs->list, &backlog->link);
    backlogs->count++;
    work_queue_add(backlog->queue, &backlog->work, 0);
}

bool backlogs_are_busy(const struct backlogs *backlogs)
{
    return backlogs->count > 0;
}

bool backlogs_await(struct backlogs *backlogs, const char *path, struct waiter *waiter)
{
    struct watch *watch = NULL;
    GUARD(&backlogs->lock);
    LIST_EACH (struct backlog, backlog, &backlogs->list, link) {
        if (backlog->failure ||
            (path && !areas_reach(&backlog->areas, path, backlog->holds_ancestors)))
            continue;
        watch = watch ? watch : NEW(struct watch);
        watch->waiter = waiter;
        watch->left++;
        ARRAY_PUSH(&backlog->watches, watch);
    }
    return watch != NULL;
}

bool backlogs_are_crowded(const struct backlogs *backlogs)
{
    return backlogs->count > CROWD;
}

bool backlogs_await_any(struct backlogs *backlogs, struct waiter *waiter)
{
    GUARD(&backlogs->lock);
    LIST_EACH (struct backlog, backlog, &backlogs->list, link) {
        if (!backlog->failure) {
            ARRAY_PUSH(&backlogs->pacing, waiter);
            return true;
        }
    }
    return false;
}

int backlogs_sync_file(struct backlogs *backlogs, uint64_t file)
{
    AUTO_STRINGS struct strings names = {0};
    mutex_lock(&backlogs->lock);
    LIST_EACH (struct backlog, backlog, &backlogs->list, link)
        if (backlog->file == file)
            strings_add(&names, backlog->name);
    mutex_unlock(&backlogs->lock);
    for (size_t i = 0; i < names.count; i++) {
        AUTO_CLOSE int fd = open_durable(backlogs, names.items[i]);
        if (fd < 0 && fd != -ENOENT) /* one that is gone has been routed */
            return fd;
    }
    return 0;
}

int backlogs_flush(struct backlogs *backlogs)
{
    struct latch latch;
    mutex_lock(&backlogs->lock);
    LIST_EACH (struct backlog, backlog, &backlogs->list, link)
        backlog->failure = 0;
    work_queue_hurry(backlogs->small);
    work_queue_hurry(backlogs->large);
    mutex_unlock(&backlogs->lock);
    if (backlogs_await(backlogs, NULL, latch_arm(&latch)))
        latch_wait(&latch);
    GUARD(&backlogs->lock);
    LIST_EACH (struct backlog, backlog, &backlogs->list, link)
        if (backlog->failure)
            return backlog->failure;
    return 0;
}

void backlogs_describe(struct backlogs *backlogs, json_t *array)
{
    GUARD(&backlogs->lock);
    LIST_EACH (struct backlog, backlog, &backlogs->list, link) {
        AUTO_FREE char *path = path_join(backlogs->spool, backlog->name);
        json_push(array, describe_output(path, (struct extent){.size = backlog->size}, NEVER,
                                         backlog->failure));
    }
}
