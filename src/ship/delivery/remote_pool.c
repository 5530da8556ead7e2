#include "ship/delivery/remote_pool.h"

#include "base/duration.h"
#include "base/heap.h"
#include "base/list.h"
#include "base/os/files.h"
#include "base/os/jobs.h"
#include "base/os/known_disks.h"
#include "base/os/lease.h"
#include "base/os/now.h"
#include "base/os/thread.h"
#include "base/text.h"
#include "ship/delivery/destination.h"

#define IDLE_LIFE MINUTE
#define REFUSED_LIFE MINUTE

struct remote_ref {
    struct remote_store store;
    struct list_link link;
    unsigned users;
    int64_t worked_at; /* when it started, or a task last succeeded */
};

struct remote_pool {
    char *destination;
    atomic_bool stopping, may_publish;
    struct jobs *timer;
    struct job retirement;
    struct mutex lock; /* for what follows */
    pthread_cond_t opened;
    struct list refs;
    struct remote_ref *current; /* the others are only waiting for their users */
    bool opening;
    unsigned refusals; /* a count of the openings that failed, and the last one's cause */
    struct error refusal;
    int64_t patience, idle_since;
    bool is_timer_set;
};

void remote_pool_stop(struct remote_pool *pool)
{
    GUARD(&pool->lock);
    pool->stopping = true;
    LIST_EACH (struct remote_ref, ref, &pool->refs, link)
        rclone_interrupt(ref->store.rclone);
}

static void drop_ref(struct remote_pool *pool, struct remote_ref *ref)
{
    if (pool->current == ref)
        pool->current = NULL;
    if (ref->users > 0)
        return;
    list_remove(&pool->refs, &ref->link);
    rclone_free(ref->store.rclone);
    free(ref->store.remote);
    free(ref->store.s3_root);
    free(ref->store.checksum);
    free(ref->store.directory);
    free(ref);
}

static enum job_result retire_if_idle(struct job *job)
{
    struct remote_pool *pool = CONTAINER_OF(job, struct remote_pool, retirement);
    GUARD(&pool->lock);
    bool is_idle = pool->current && pool->current->users == 0;
    int64_t left = pool->idle_since + IDLE_LIFE - monotonic_ms();
    pool->is_timer_set = is_idle && left > 0;
    if (pool->is_timer_set)
        jobs_add(pool->timer, job, left);
    else if (is_idle)
        drop_ref(pool, pool->current);
    return JOB_DONE;
}

struct remote_pool *remote_pool_new(const char *destination, int64_t patience)
{
    struct remote_pool *pool = NEW(struct remote_pool);
    pool->destination = xstrdup(destination);
    pool->patience = patience;
    pool->timer = jobs_new((struct jobs_options){.name = "rclone", .threads = 1});
    pool->retirement.run = retire_if_idle;
    mutex_init(&pool->lock, LOCK_REMOTE_POOL);
    condition_init(&pool->opened);
    return pool;
}

void remote_pool_set_patience(struct remote_pool *pool, int64_t patience)
{
    GUARD(&pool->lock);
    pool->patience = patience;
    LIST_EACH (struct remote_ref, ref, &pool->refs, link)
        rclone_set_patience(ref->store.rclone, patience);
}

void remote_pool_allow_readable(struct remote_pool *pool, bool allows)
{
    pool->may_publish = allows;
}

void remote_pool_free(struct remote_pool *pool)
{
    if (!pool)
        return;
    jobs_free(pool->timer);
    if (pool->current)
        drop_ref(pool, pool->current);
    ASSERT(pool->refs.count == 0);
    free(pool->destination);
    free(pool);
}

/* A file server can hang, and this mount would wait for itself. rclone can be killed meanwhile. */
static bool is_on_own_disk(const char *directory)
{
    AUTO_CLOSE int fd = open_nearest(directory);
    return fd >= 0 && !has_unseen_writers(fd);
}

static int survey(struct remote_store *store, struct error *error)
{
    json_auto_t *answer = NULL;
    int result = rclone_call(store->rclone, "operations/fsinfo",
                             json_pack("{so}", "fs", json_text(store->remote)), &answer, error);
    const json_t *features = json_object_get(answer, "Features");
    const char *root = json_get_text(answer, "Root", "");
    const char *kind = json_get_text(answer, "String", "");
    store->publishes = text_starts_with(kind, "hdfs:");
    store->converts_names = store->publishes || text_starts_with(kind, "Azure ");
    if (text_starts_with(kind, "S3 ")) {
        store->s3_root = xstrdup(root);
        rclone_allow_aborts(store->rclone);
    }
    store->renames = json_is_true(json_object_get(features, "Move"));
    replace_string(&store->checksum,
                   json_string_value(json_array_get(json_object_get(answer, "Hashes"), 0)));
    if (json_is_true(json_object_get(features, "IsLocal")) && *root == '/')
        store->directory = xstrdup(root);
    store->calls =
        store->directory && is_on_own_disk(root) ? &disk_store_calls : &rclone_store_calls;
    return result;
}

/* Or rclone asks whether it is a file, which S3 may refuse to say. */
static char *as_directory(const char *remote)
{
    return xasprintf("%s%s", remote,
                     text_ends_with(remote, ":") || text_ends_with(remote, "/") ? "" : "/");
}

/* Lets go of the lock meanwhile. */
static int open_ref(struct remote_pool *pool, struct error *error)
{
    AUTO_REMOTE struct remote remote = {0};
    struct rclone *rclone = NULL;
    mutex_unlock(&pool->lock);
    int result = destination_remote(pool->destination, &remote, error);
    AUTO_FREE char *directory = result == 0 ? as_directory(remote.text) : NULL;
    if (result == 0)
        result = rclone_start(directory, &rclone, error);
    mutex_lock(&pool->lock);
    if (result < 0)
        return result;
    struct remote_ref *ref = NEW(struct remote_ref);
    ref->store = (struct remote_store){.rclone = rclone,
                                       .remote = xstrdup(directory),
                                       .stopping = &pool->stopping,
                                       .may_publish = &pool->may_publish};
    mutex_init(&ref->store.lock, LOCK_REMOTE_STORE);
    for (size_t i = 0; i < DIRECTORIES_REMEMBERED; i++)
        shared_sync_init(&ref->store.known[i].names);
    list_append(&pool->refs, &ref->link);
    ref->worked_at = monotonic_ms();
    rclone_set_patience(rclone, pool->patience);
    if (pool->stopping)
        rclone_interrupt(rclone);
    mutex_unlock(&pool->lock);
    result = survey(&ref->store, error);
    mutex_lock(&pool->lock);
    pool->current = ref;
    if (result < 0)
        drop_ref(pool, ref);
    return result;
}

static int take_ref(struct remote_pool *pool, struct remote_ref **ref, struct error *error)
{
    GUARD(&pool->lock);
    const unsigned refusals = pool->refusals;
    while (pool->opening)
        condition_wait(&pool->opened, &pool->lock);
    if (pool->stopping)
        return FAIL(error, -ECANCELED, "unmounting");
    if (pool->current && !rclone_is_running(pool->current->store.rclone))
        drop_ref(pool, pool->current);
    if (!pool->current && pool->refusals == refusals) {
        pool->opening = true;
        pool->refusals += open_ref(pool, &pool->refusal) < 0;
        pool->opening = false;
        condition_broadcast(&pool->opened);
    }
    if (!pool->current)
        return FAIL(error, -EIO, "%s", pool->refusal.message);
    pool->current->users++;
    *ref = pool->current;
    return 0;
}

static void release_ref(struct remote_pool *pool, struct remote_ref *ref, bool worked, bool is_down)
{
    GUARD(&pool->lock);
    ref->users--;
    pool->idle_since = monotonic_ms();
    if (worked)
        ref->worked_at = pool->idle_since;
    if (is_down || ref != pool->current || pool->idle_since > ref->worked_at + REFUSED_LIFE) {
        drop_ref(pool, ref);
    } else if (!pool->is_timer_set) {
        pool->is_timer_set = true;
        jobs_add(pool->timer, &pool->retirement, IDLE_LIFE);
    }
}

static bool answers(struct remote_store *store)
{
    struct finding finding = {0};
    AUTO_FREE char *path = remote_store_probe_path("");
    AUTO_FREE char *unused = xasprintf("%s_none", path);
    return rclone_is_running(store->rclone) &&
           store->calls->look(store, unused, NAME_IS_SHARED, &finding, &(struct error){0}) == 0;
}

int remote_pool_run(struct remote_pool *pool, remote_task *task, void *context, bool *is_down,
                    struct error *error)
{
    struct remote_ref *ref = NULL;
    bool down = true;
    int result = take_ref(pool, &ref, error);
    if (result == 0) {
        result = ref->store.directory ? known_disks_check(ref->store.directory, error) : 0;
        if (result == 0)
            result = task(&ref->store, context, error);
        down = result < 0 &&
               (!is_down || result == -ETIMEDOUT || result == -ENOMEDIUM || !answers(&ref->store));
        release_ref(pool, ref, result >= 0, down);
    }
    if (is_down)
        *is_down = down;
    return result;
}
