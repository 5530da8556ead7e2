#include "files/matching/digester.h"

#include "base/hash.h"
#include "base/os/jobs.h"
#include "base/os/log.h"
#include "base/os/now.h"
#include "base/os/thread.h"
#include "base/time/timespec.h"
#include "base/units.h"
#include "files/matching/content.h"

#define SLICE (8 * MIB)

enum { THREADS = 2 };

struct task {
    struct hash_link link; /* by its row's serial */
    struct job job;
    struct digester *digester;
    uint64_t version;
    int64_t size;
    int given; /* on a file that is not in the source; or negative */

    /* With the digester's lock. */
    char *path, *failure;
    int64_t asked_ctime;
    bool is_queued, is_cancelled, is_ready;

    /* The job's, until it is ready. */
    int fd;
    struct content_reader *reader;
    struct content content;
    int64_t changed_ns;
};

struct digester {
    int source;
    struct bus *bus;
    struct jobs *jobs;
    struct log_limit failures;
    struct mutex lock;
    struct hash tasks;     /* those that are wanted */
    struct hash cancelled; /* but still in the runner */
};

static void close_file(struct task *task)
{
    content_reader_free(&task->reader);
    close_fd(&task->fd);
}

static void free_task(struct task *task)
{
    close_file(task);
    close_fd(&task->given);
    free(task->path);
    free(task->failure);
    free(task);
}

static int find_file(const struct task *task, const char *path, struct source_file *file)
{
    if (task->given < 0)
        return source_file_find(task->digester->source, path, file);
    *file = (struct source_file){
        .path = path, .directory = -1, .fd = checked_fd(fcntl(task->given, F_DUPFD_CLOEXEC, 0))};
    return file->fd < 0 ? file->fd : file_status_at(file->fd, "", &file->status);
}

static int open_file(struct task *task, const char *path)
{
    AUTO_SOURCE_FILE struct source_file file;
    int result = find_file(task, path, &file);
    if (result < 0 || source_file_version(&file.status) != task->version)
        return result < 0 && !is_not_there(result) ? result : -ESTALE;
    if ((task->fd = source_file_open(&file)) < 0)
        return task->fd;
    (void)posix_fadvise(task->fd, 0, 0, POSIX_FADV_SEQUENTIAL); /* only a hint */
    task->changed_ns = trusted_ctime(&file.status);
    task->reader =
        content_reader_new(task->fd, task->size, timespec_ms(file.status.stat.st_mtim), true);
    return 0;
}

/* 1 at the end of the file, and ESTALE if that has changed or moved. */
static int read_slice(struct task *task, const char *path)
{
    struct file_status now;
    int64_t budget = SLICE;
    int result = task->reader ? 0 : open_file(task, path);
    if (result < 0 || (result = content_reader_step(task->reader, &budget, &task->content)) <= 0)
        return result;
    if ((result = file_status_at(task->fd, "", &now)) < 0)
        return result;
    if (timespec_ns(now.stat.st_ctim) != task->changed_ns)
        task->changed_ns = 0;
    return source_file_version(&now) == task->version ? 1 : -ESTALE;
}

/* NULL if the task was cancelled, and is now freed. */
static char *path_to_read(struct digester *digester, struct task *task)
{
    GUARD(&digester->lock);
    if (!task->is_cancelled)
        return xstrdup(task->path);
    hash_remove(&digester->cancelled, &task->link);
    free_task(task);
    return NULL;
}

/* A stale one rests until it is asked for again, as it is once the watcher has seen the file. */
static enum job_result end_read(struct digester *digester, struct task *task, char **path,
                                int result)
{
    GUARD(&digester->lock);
    bool has_moved = strcmp(*path, task->path) != 0;
    if (task->is_cancelled || (result == -ESTALE && has_moved))
        return JOB_AGAIN;
    replace_string(path, task->path);
    if (result < 0 && result != -ESTALE) {
        free(task->failure);
        task->failure = xasprintf("cannot read %s: %s", task->path, error_text(result));
        log_limited(&digester->failures, "%s; it will be tried again", task->failure);
        return JOB_FAILED;
    }
    task->is_queued = false;
    task->is_ready = result > 0;
    return JOB_DONE;
}

static enum job_result run(struct job *job)
{
    struct task *task = CONTAINER_OF(job, struct task, job);
    struct digester *digester = task->digester;
    AUTO_FREE char *path = path_to_read(digester, task);
    if (!path)
        return JOB_DONE;
    int result = read_slice(task, path);
    if (result == 0) {
        job->order = content_reader_work_left(task->reader);
        return JOB_AGAIN;
    }
    close_file(task);
    bool is_news = job->failures == 0 || result > 0;
    enum job_result outcome = end_read(digester, task, &path, result);
    if (is_news && outcome != JOB_AGAIN)
        bus_publish(digester->bus, &(struct event){.kind = EVENT_CHANGED, .path = path, .fd = -1});
    return outcome;
}

struct digester *digester_new(int source, struct bus *bus)
{
    struct digester *digester = NEW(struct digester);
    digester->source = source;
    digester->bus = bus;
    digester->jobs = jobs_new((struct jobs_options){
        .name = "digest", .threads = THREADS, .background = true, .longest_retry = 10 * MINUTE});
    mutex_init(&digester->lock, LOCK_DIGESTER);
    return digester;
}

void digester_stop(struct digester *digester)
{
    jobs_cancel(digester->jobs);
    jobs_stop(digester->jobs);
}

void digester_free(struct digester *digester)
{
    digester_stop(digester);
    jobs_free(digester->jobs);
    HASH_EACH (struct task, task, &digester->tasks)
        free_task(task);
    HASH_EACH (struct task, task, &digester->cancelled)
        free_task(task);
    hash_free(&digester->tasks);
    hash_free(&digester->cancelled);
    free(digester);
}

static struct task *add_task(struct digester *digester, int64_t serial,
                             const struct source_file *file)
{
    const struct stat *status = &file->status.stat;
    struct task *task = NEW(struct task);
    *task = (struct task){.job = {.run = run, .owner = status->st_uid, .order = status->st_size},
                          .digester = digester,
                          .version = source_file_version(&file->status),
                          .size = status->st_size,
                          .given = file->directory < 0 ? fcntl(file->fd, F_DUPFD_CLOEXEC, 0) : -1,
                          .fd = -1};
    hash_insert(&digester->tasks, &task->link, (uint64_t)serial);
    return task;
}

enum digesting digester_ask(struct digester *digester, int64_t serial,
                            const struct source_file *file, struct content *content,
                            int64_t *changed_ns)
{
    GUARD(&digester->lock);
    struct task *task = hash_first(&digester->tasks, (uint64_t)serial);
    if (task && task->is_ready && !content)
        return DIGEST_READY;
    if (task && task->is_ready) {
        *content = task->content;
        *changed_ns = task->changed_ns;
        hash_remove(&digester->tasks, &task->link);
        free_task(task);
        return DIGEST_READY;
    }
    task = task ? task : add_task(digester, serial, file);
    replace_string(&task->path, file->path);
    if (!task->is_queued)
        jobs_add(digester->jobs, &task->job, 0);
    else if (task->asked_ctime != timespec_ns(file->status.stat.st_ctim)) /* perhaps by chmod */
        jobs_hurry_one(digester->jobs, &task->job);
    task->is_queued = true;
    task->asked_ctime = timespec_ns(file->status.stat.st_ctim);
    return task->failure ? DIGEST_FAILING : DIGEST_COMING;
}

static void cancel(struct digester *digester, struct task *task)
{
    hash_remove(&digester->tasks, &task->link);
    if (!task->is_queued) {
        free_task(task);
        return;
    }
    task->is_cancelled = true;
    hash_insert(&digester->cancelled, &task->link, task->link.hash);
    jobs_hurry_one(digester->jobs, &task->job);
}

void digester_cancel(struct digester *digester, int64_t serial)
{
    GUARD(&digester->lock);
    struct task *one = hash_first(&digester->tasks, (uint64_t)serial);
    if (one)
        cancel(digester, one);
    if (serial == 0) {
        HASH_EACH (struct task, task, &digester->tasks)
            cancel(digester, task);
    }
}

void digester_await(struct digester *digester, int64_t deadline)
{
    jobs_hurry(digester->jobs);
    (void)jobs_await_tried(digester->jobs, deadline);
}

json_t *digester_describe(struct digester *digester)
{
    json_int_t bytes = 0;
    json_int_t failing = 0;
    const char *failure = NULL;
    GUARD(&digester->lock);
    HASH_EACH (struct task, task, &digester->tasks) {
        bytes += MIN(task->size, INT64_MAX - bytes);
        failing += task->failure != NULL;
        failure = task->failure ? task->failure : failure;
    }
    return json_pack("{sI sI sI so}", "waiting_files", (json_int_t)digester->tasks.count,
                     "waiting_bytes", bytes, "failing", failing, "error", json_text(failure));
}
