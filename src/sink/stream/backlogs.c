#include "sink/stream/backlogs.h"

#include <sys/xattr.h>
#include <unistd.h>

#include "os/latch.h"
#include "os/log.h"
#include "os/work_queue.h"
#include "sink/output/labelling.h"
#include "sink/route/parcel.h"
#include "sink/stream/backlog_file.h"
#include "sink/stream/contents.h"
#include "util/hash.h"
#include "util/text.h"
#include "util/vigil.h"

enum { LARGE_FILE = 1024 * 1024, THREADS = 2, CROWD = 256 };

struct backlog {
    struct list_link link;
    struct backlogs *backlogs;
    struct writer *writer;
    struct work_queue *queue;
    struct work work;
    char *name, *shown;
    int64_t size;
    uint64_t file;
    struct strings areas;
    bool holds_ancestors; /* those who look at the way to its areas wait too */
    bool routed;
    /* Under the lock. */
    ARRAY(struct vigil *) vigils;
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
    free(backlog->vigils.items);
    free(backlog->name);
    free(backlog->shown);
    free(backlog);
}

static int open_file(const struct backlogs *backlogs, const char *name, struct backlog_file *file)
{
    return backlog_file_open(routes_parts(backlogs->routes)->places, backlogs->spool, name, file);
}

static int copy_whole(int fd, uid_t user, struct parcel *parcel)
{
    const size_t piece = LARGE_FILE;
    AUTO_FREE char *bytes = xreallocarray(NULL, 1, piece);
    struct stat status;
    for (ssize_t size; (size = pread_all(fd, bytes, piece, parcel_size(parcel))) != 0;) {
        int result = size < 0 ? (int)size
                              : parcel_write(parcel, user, (struct slice){bytes, (size_t)size},
                                             parcel_size(parcel));
        if (result < 0)
            return result;
    }
    int result =
        fstat(fd, &status) < 0
            ? last_error()
            : parcel_set_times(parcel, (struct timespec[]){status.st_atim, status.st_mtim});
    return result < 0 ? result : parcel_sync(parcel);
}

/* The copy gets its name after the file is gone, so that a crash cannot publish it twice. */
static int remove_routed(const struct backlog *backlog, const struct backlog_file *file)
{
    if (backlog_is_replay(backlog->name))
        bus_publish(routes_parts(backlog->backlogs->routes)->bus,
                    &(struct event){.kind = EVENT_REPLAYED, .fd = file->fd});
    return backlog_file_remove(file);
}

static int send_whole(struct backlog *backlog, const struct backlog_file *file, const char *cause)
{
    struct origin origin = writer_backlog(backlog->writer).origin;
    struct parcel *parcel = NULL;
    int result = parcel_new(backlog->backlogs->routes, &origin, false, false, &parcel);
    if (result < 0)
        return result;
    if ((result = copy_whole(file->fd, origin.user, parcel)) < 0 ||
        (result = remove_routed(backlog, file)) < 0) {
        /* Once the file may have gone, the copy is all there is. */
        if (faccessat(file->directory, file->name, F_OK, 0) == 0) {
            parcel_discard(parcel);
            return result;
        }
    }
    AUTO_CHANGE struct change change = {0};
    if (backlog_is_replay(backlog->name))
        parcel_accept_late(parcel);
    origin.file = 0; /* which may be forgotten already */
    parcel_send(parcel, &origin, *cause ? cause : NULL, &change);
    return result;
}

static int is_whole(struct backlog *backlog, int fd, const char *name, struct error *cause)
{
    struct profiles *profiles = routes_hold_profiles(backlog->backlogs->routes);
    const struct profile *profile =
        profiles_find(profiles, writer_backlog(backlog->writer).origin.path, &(const char *){0});
    bool was_whole = backlog_is_replay(backlog->name) ? fgetxattr(fd, LABEL_WHOLE, NULL, 0) >= 0
                                                      : profile_needs_fields(profile);
    int result = stays_whole(profile, fd, name, was_whole, cause);
    profiles_release(profiles);
    return result;
}

/* The file goes only once a power cut could not ask for it again. */
static int route_file(struct backlog *backlog, const struct backlog_file *file)
{
    struct error cause;
    const char *name =
        backlog_is_replay(backlog->name) ? file->name : writer_backlog(backlog->writer).origin.path;
    int result =
        writer_has_begun_backlog(backlog->writer) ? 0 : is_whole(backlog, file->fd, name, &cause);
    if (result != 0)
        return result < 0 ? result : send_whole(backlog, file, cause.message);
    AUTO_UNPACKER struct unpacker *unpacker = unpacker_new(file->fd, name);
    while (result == 0 && !backlog->routed)
        result = writer_route_backlog(backlog->writer, unpacker, &backlog->routed);
    if (result < 0 ||
        (result = database_sync(routes_parts(backlog->backlogs->routes)->database)) < 0)
        return result;
    return remove_routed(backlog, file);
}

static int route_and_remove(struct backlog *backlog)
{
    AUTO_BACKLOG_FILE struct backlog_file file;
    int result = open_file(backlog->backlogs, backlog->name, &file);
    if (result == 0) /* one that is gone was removed just before a crash */
        result = file.fd < 0 ? backlog_file_remove(&file) : route_file(backlog, &file);
    return result < 0 ? result : writer_end_backlog(backlog->writer);
}

static void run(struct work *work)
{
    struct backlog *backlog = CONTAINER_OF(work, struct backlog, work);
    struct backlogs *backlogs = backlog->backlogs;
    int result = route_and_remove(backlog);
    if (result < 0)
        log_limited(&backlogs->failures, "cannot route %s, and will try again: %s", backlog->shown,
                    error_text(result));
    GUARD(&backlogs->lock);
    for (size_t i = 0; i < backlog->vigils.count; i++)
        vigil_leave(backlog->vigils.items[i]);
    backlog->vigils.count = 0;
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
    *backlog = (struct backlog){
        .backlogs = backlogs,
        .writer = writer,
        .work = {.key = key, .run = run},
        .name = xstrdup(file.name),
        .shown = path_join(backlog_is_replay(file.name) ? "" : backlogs->spool, file.name),
        .size = file.size,
        .file = file.origin.file};
    backlog->queue = large ? backlogs->large : backlogs->small;
    backlog->holds_ancestors = !routes_areas_of(backlogs->routes, path, &backlog->areas) || !large;
    GUARD(&backlogs->lock);
    list_append(&backlogs->list, &backlog->link);
    backlogs->count++;
    work_queue_add(backlog->queue, &backlog->work, 0);
}

int backlogs_look_up(struct backlogs *backlogs, const char *name)
{
    GUARD(&backlogs->lock);
    LIST_EACH (struct backlog, backlog, &backlogs->list, link)
        if (text_equals(backlog->name, name))
            return backlog->failure ? backlog->failure : -EINPROGRESS;
    return 0;
}

bool backlogs_are_busy(const struct backlogs *backlogs)
{
    return backlogs->count > 0;
}

bool backlogs_await(struct backlogs *backlogs, const char *path, struct waiter *waiter)
{
    struct vigil *vigil = NULL;
    GUARD(&backlogs->lock);
    LIST_EACH (struct backlog, backlog, &backlogs->list, link) {
        if (backlog->failure ||
            (path && !areas_reach(&backlog->areas, path, backlog->holds_ancestors)))
            continue;
        vigil = vigil_join(vigil, waiter);
        ARRAY_PUSH(&backlog->vigils, vigil);
    }
    return vigil != NULL;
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
        AUTO_BACKLOG_FILE struct backlog_file opened;
        int result = open_file(backlogs, names.items[i], &opened);
        if (result < 0)
            return result;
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
        json_push(array, describe_output(backlog->shown, (struct extent){.size = backlog->size},
                                         NEVER, backlog->failure));
    }
}
