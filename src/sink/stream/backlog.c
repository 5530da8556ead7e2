#include "sink/stream/backlog.h"

#include <sys/xattr.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/os/latch.h"
#include "base/os/log.h"
#include "base/os/thread.h"
#include "base/text.h"
#include "base/wait_group.h"
#include "sink/output/labelling.h"
#include "sink/retry.h"
#include "sink/stream/contents.h"
#include "sink/stream/whole_file.h"

enum { LARGE_FILE = 1024 * 1024, THREADS = 2, CROWD = 256 };

struct queued_input {
    struct list_link link;
    struct backlog *backlog;
    struct writer *writer;
    struct jobs *runner;
    struct job job;
    struct input *input; /* the writer's */
    char *shown;
    uint64_t file;
    struct strings areas;
    bool holds_ancestors; /* those who look at the way to its areas wait too */
    /* Under the lock. */
    ARRAY(struct wait_group *) vigils;
    int failure; /* of the last try, until someone waits for the next */
};

struct backlog {
    struct routes *routes;
    struct jobs *small, *large; /* apart, so that no small file waits for a large one */
    atomic_size_t count;
    struct log_limit failures;
    struct mutex lock;
    struct list list;
    ARRAY(struct waiter *) pacing;
};

static void free_queued(struct queued_input *queued)
{
    writer_release(queued->writer);
    strings_free(&queued->areas);
    free(queued->vigils.items);
    free(queued->shown);
    free(queued);
}

static int copy_whole(int fd, uid_t user, struct whole_file *copy)
{
    const size_t piece = LARGE_FILE;
    AUTO_FREE char *bytes = xreallocarray(NULL, 1, piece);
    struct stat status;
    for (ssize_t size; (size = pread_all(fd, bytes, piece, copy->size)) != 0;) {
        int result = size < 0 ? (int)size
                              : whole_file_write(copy, user, (struct slice){bytes, (size_t)size},
                                                 copy->size);
        if (result < 0)
            return result;
    }
    int result =
        fstat(fd, &status) < 0
            ? last_error()
            : whole_file_set_times(copy, (struct timespec[]){status.st_atim, status.st_mtim});
    return result < 0 ? result : whole_file_sync(copy);
}

/* The copy gets its name after the file is gone, so that a crash cannot publish it twice. */
static int send_whole(struct queued_input *queued, const char *cause)
{
    const struct input *input = queued->input;
    struct origin origin = writer_origin(queued->writer);
    struct whole_file *copy = NULL;
    int result = whole_file_new(queued->backlog->routes, &origin, true, &copy);
    if (result < 0)
        return result;
    if ((result = copy_whole(input->fd, origin.user, copy)) < 0 ||
        (result = writer_remove_input(queued->writer, input->size)) < 0) {
        /* Once the file may have gone, the copy is all there is. */
        if (faccessat(input->directory, path_name(input->name), F_OK, 0) == 0) {
            whole_file_discard(copy);
            return result;
        }
    }
    copy->accepts_late = input_accepts_late(input);
    if (*cause)
        whole_file_reject(copy, cause);
    origin.file = 0; /* which may be forgotten already */
    whole_file_send(copy, &origin);
    return result;
}

static int is_whole(struct queued_input *queued, struct error *cause)
{
    const struct input *input = queued->input;
    const char *path = writer_origin(queued->writer).path;
    struct profiles *profiles = routes_hold_profiles(queued->backlog->routes);
    const struct profile *profile = profiles_find(profiles, path, &(const char *){0});
    bool was_whole = input->kind == INPUT_REPLAY ? fgetxattr(input->fd, LABEL_WHOLE, NULL, 0) >= 0
                                                 : profile_needs_fields(profile);
    int result = stays_whole(profile, input->fd, input_packed_name(input, path), was_whole, cause);
    profiles_release(profiles);
    return result;
}

/* The file goes only once a power cut could not ask for it again. */
static int route_file(struct queued_input *queued)
{
    struct error cause;
    struct writer *writer = queued->writer;
    int result = writer_progress(writer).seen > 0 ? 0 : is_whole(queued, &cause);
    if (result != 0)
        return result < 0 ? result : send_whole(queued, cause.message);
    while (result == 0 && !writer_progress(writer).is_done)
        result = writer_route_input(writer, NULL);
    if (result < 0 || (result = database_sync(queued->input->parts->database)) < 0)
        return result;
    return writer_remove_input(writer, queued->input->size);
}

static int route_and_remove(struct queued_input *queued)
{
    struct input *input = queued->input;
    int result = input_open(input, writer_origin(queued->writer).path);
    if (result == 0) /* one that is gone was removed just before a crash */
        result =
            input->fd < 0 ? writer_remove_input(queued->writer, input->size) : route_file(queued);
    input_close(input);
    return result < 0 ? result : writer_end_input(queued->writer);
}

static enum job_result run(struct job *job)
{
    struct queued_input *queued = CONTAINER_OF(job, struct queued_input, job);
    struct backlog *backlog = queued->backlog;
    int result = route_and_remove(queued);
    if (result < 0)
        log_limited(&backlog->failures, "cannot route %s, and will try again: %s", queued->shown,
                    error_text(result));
    GUARD(&backlog->lock);
    for (size_t i = 0; i < queued->vigils.count; i++)
        wait_group_leave(queued->vigils.items[i]);
    queued->vigils.count = 0;
    while (backlog->pacing.count > 0) {
        struct waiter *waiter = backlog->pacing.items[--backlog->pacing.count];
        waiter->wake(waiter);
    }
    queued->failure = result;
    if (result < 0)
        return job_fail(job, queued->runner, queued->runner);
    list_remove(&backlog->list, &queued->link);
    backlog->count--;
    free_queued(queued);
    return JOB_DONE;
}

struct backlog *backlog_new(struct routes *routes)
{
    struct backlog *backlog = NEW(struct backlog);
    *backlog = (struct backlog){.routes = routes,
                                .small = sink_jobs_new("backlog", THREADS, false),
                                .large = sink_jobs_new("backlog", THREADS, true)};
    mutex_init(&backlog->lock, LOCK_BACKLOG);
    return backlog;
}

void backlog_free(struct backlog *backlog)
{
    jobs_free(backlog->small);
    jobs_free(backlog->large);
    LIST_EACH (struct queued_input, queued, &backlog->list, link)
        free_queued(queued);
    free(backlog->pacing.items);
    free(backlog);
}

void backlog_add(struct backlog *backlog, struct writer *writer)
{
    const struct origin origin = writer_origin(writer);
    struct input *input = writer_input(writer);
    struct queued_input *queued = NEW(struct queued_input);
    const char *path = origin.path;
    bool large = input->size >= LARGE_FILE;
    uint64_t key = hash_text(path); /* one name's files keep their order */
    *queued = (struct queued_input){.backlog = backlog,
                                    .writer = writer,
                                    .job = {.run = run, .key = key, .owner = origin.user},
                                    .input = input,
                                    .shown = input_shown_path(input),
                                    .file = origin.file};
    queued->runner = large ? backlog->large : backlog->small;
    queued->holds_ancestors = !routes_areas_of(backlog->routes, path, &queued->areas) || !large;
    GUARD(&backlog->lock);
    list_append(&backlog->list, &queued->link);
    backlog->count++;
    jobs_add(queued->runner, &queued->job, 0);
}

int backlog_look_up(struct backlog *backlog, const char *name)
{
    GUARD(&backlog->lock);
    LIST_EACH (struct queued_input, queued, &backlog->list, link)
        if (text_equals(queued->input->name, name))
            return queued->failure ? queued->failure : -EINPROGRESS;
    return 0;
}

bool backlog_is_busy(const struct backlog *backlog)
{
    return backlog->count > 0;
}

bool backlog_await(struct backlog *backlog, const char *path, struct waiter *waiter)
{
    struct wait_group *wait_group = NULL;
    GUARD(&backlog->lock);
    LIST_EACH (struct queued_input, queued, &backlog->list, link) {
        if (queued->failure ||
            (path && !areas_reach(&queued->areas, path, queued->holds_ancestors)))
            continue;
        wait_group = wait_group_join(wait_group, waiter);
        ARRAY_PUSH(&queued->vigils, wait_group);
    }
    return wait_group != NULL;
}

bool backlog_is_crowded(const struct backlog *backlog)
{
    return backlog->count > CROWD;
}

bool backlog_await_any(struct backlog *backlog, struct waiter *waiter)
{
    GUARD(&backlog->lock);
    LIST_EACH (struct queued_input, queued, &backlog->list, link) {
        if (!queued->failure) {
            ARRAY_PUSH(&backlog->pacing, waiter);
            return true;
        }
    }
    return false;
}

int backlog_sync_file(struct backlog *backlog, uint64_t file)
{
    AUTO_STRINGS struct strings names = {0};
    mutex_lock(&backlog->lock);
    LIST_EACH (struct queued_input, queued, &backlog->list, link)
        if (queued->file == file)
            strings_add(&names, queued->input->name);
    mutex_unlock(&backlog->lock);
    for (size_t i = 0; i < names.count; i++) {
        int result = input_sync_named(routes_parts(backlog->routes), names.items[i], &(bool){0});
        if (result < 0)
            return result;
    }
    return 0;
}

int backlog_flush(struct backlog *backlog)
{
    struct latch latch;
    mutex_lock(&backlog->lock);
    LIST_EACH (struct queued_input, queued, &backlog->list, link)
        queued->failure = 0;
    mutex_unlock(&backlog->lock);
    if (backlog_await(backlog, NULL, latch_arm(&latch)))
        hurry_until(&latch, (struct jobs *[]){backlog->small, backlog->large}, 2);
    GUARD(&backlog->lock);
    LIST_EACH (struct queued_input, queued, &backlog->list, link)
        if (queued->failure)
            return queued->failure;
    return 0;
}

void backlog_describe(struct backlog *backlog, json_t *array)
{
    GUARD(&backlog->lock);
    LIST_EACH (struct queued_input, queued, &backlog->list, link) {
        json_push(array,
                  describe_output(queued->shown, (struct extent){.size = queued->input->size},
                                  NEVER, queued->failure));
    }
}
