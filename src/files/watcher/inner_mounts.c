#include "files/watcher/inner_mounts.h"

#include <mntent.h>
#include <poll.h>
#include <stdio.h>

#include "base/duration.h"
#include "base/hash.h"
#include "base/os/files.h"
#include "base/os/lease.h"
#include "base/os/log.h"
#include "base/os/now.h"
#include "base/os/thread.h"
#include "base/os/unreachable.h"

#define PATIENCE (2 * SECOND)
#define PATIENCE_OF_OTHERS (SECOND / 4) /* after which other threads keep away meanwhile */

/* A question to a mount, on a thread that may never return. The last of the two to let go frees it.
 */
struct probe {
    int source;
    char *path;
    bool is_answered, is_local, is_abandoned;
};

struct inner_mount {
    struct named path; /* below the source */
    struct probe *probe;
    bool is_local, is_silent;
};

struct inner_mounts {
    int source;
    int news;    /* for the caller's poll, which takes the event */
    FILE *table; /* has the same event, for this file */
    bool is_read;
    uint64_t fingerprint;
    struct hash by_path;
};

/* These outlive an inner_mounts whose probes hang. */
static struct mutex lock = MUTEX_INITIALIZER(LOCK_PROBES);
static pthread_cond_t answered;
static pthread_once_t once = PTHREAD_ONCE_INIT;

static void init_condition(void)
{
    condition_init(&answered);
}

static void free_probe(struct probe *probe)
{
    close_fd(&probe->source);
    free(probe->path);
    free(probe);
}

static void *ask(void *argument)
{
    struct probe *probe = argument;
    int fd = open_beneath(probe->source, probe->path, O_PATH);
    /* This calls statfs, which is never answered from the kernel's cache. */
    bool is_local = fd >= 0 && !has_unseen_writers(fd);
    close_fd(&fd);
    GUARD(&lock);
    probe->is_answered = true;
    probe->is_local = is_local;
    condition_broadcast(&answered);
    if (probe->is_abandoned)
        free_probe(probe);
    return NULL;
}

static struct probe *start_probe(int source, const char *path)
{
    pthread_t thread;
    struct probe *probe = NEW(struct probe);
    *probe = (struct probe){.source = reopen(source, O_PATH), .path = xstrdup(path)};
    if (probe->source < 0 || thread_try_start(&thread, "probe", ask, probe) != 0) {
        free_probe(probe);
        return NULL;
    }
    thread_detach(thread);
    return probe;
}

static void forget_all(struct inner_mounts *mounts)
{
    GUARD(&lock);
    HASH_EACH (struct inner_mount, mount, &mounts->by_path) {
        if (mount->probe && mount->probe->is_answered)
            free_probe(mount->probe);
        else if (mount->probe)
            mount->probe->is_abandoned = true;
    }
    hash_free_named(&mounts->by_path);
}

static bool read_table(struct inner_mounts *mounts)
{
    char source[PATH_MAX];
    char storage[3 * PATH_MAX];
    AUTO_STRINGS struct strings paths = {0};
    uint64_t fingerprint = 0;
    if (!fd_target(mounts->source, source) || fseek(mounts->table, 0, SEEK_SET) < 0)
        return false;
    for (struct mntent entry; getmntent_r(mounts->table, &entry, storage, sizeof storage);) {
        const char *path = path_below(source, entry.mnt_dir);
        if (!path || !*path)
            continue;
        strings_intern(&paths, path);
        fingerprint = hash_mix(hash_mix(fingerprint, hash_text(path)), hash_text(entry.mnt_fsname));
    }
    if (fingerprint == mounts->fingerprint)
        return false;
    mounts->fingerprint = fingerprint;
    forget_all(mounts);
    for (size_t i = 0; i < paths.count; i++)
        hash_insert_name(&mounts->by_path, &NEW(struct inner_mount)->path, paths.items[i]);
    return true;
}

static bool is_unanswered(const struct inner_mount *mount)
{
    return mount->probe && !mount->probe->is_answered;
}

static void await_answers(struct inner_mounts *mounts, int64_t patience)
{
    const int64_t deadline = monotonic_ms() + patience;
    AUTO_STRINGS struct strings silent = {0};
    HASH_EACH (struct inner_mount, mount, &mounts->by_path) {
        while (is_unanswered(mount) && !mount->is_silent &&
               condition_wait_until(&answered, &lock, deadline))
            continue;
        if (is_unanswered(mount))
            strings_add(&silent, mount->path.name);
    }
    unreachable_set(mounts->source, &silent);
}

/* One that answers late counts as answering until it is asked again, so a slow one gets turns. */
static bool take_answers(struct inner_mounts *mounts)
{
    bool has_changed = false;
    GUARD(&lock);
    await_answers(mounts, PATIENCE_OF_OTHERS);
    await_answers(mounts, PATIENCE);
    HASH_EACH (struct inner_mount, mount, &mounts->by_path) {
        has_changed |= is_unanswered(mount) != mount->is_silent;
        mount->is_silent = is_unanswered(mount);
        if (mount->probe && !mount->is_silent) {
            mount->is_local = mount->probe->is_local;
            free_probe(mount->probe);
            mount->probe = NULL;
        }
    }
    return has_changed;
}

bool inner_mounts_check(struct inner_mounts *mounts)
{
    if (!mounts->table)
        return false;
    struct pollfd change = {.fd = fileno(mounts->table), .events = POLLPRI};
    bool has_changed = (poll(&change, 1, 0) != 0 || !mounts->is_read) && read_table(mounts);
    mounts->is_read = true;
    HASH_EACH (struct inner_mount, mount, &mounts->by_path)
        if (!mount->is_local && !mount->probe)
            mount->probe = start_probe(mounts->source, mount->path.name);
    return take_answers(mounts) || has_changed;
}

struct inner_mounts *inner_mounts_new(int source)
{
    struct inner_mounts *mounts = NEW(struct inner_mounts);
    ASSERT(pthread_once(&once, init_condition) == 0);
    *mounts = (struct inner_mounts){.source = source,
                                    .news = open("/proc/self/mounts", O_RDONLY | O_CLOEXEC),
                                    .table = setmntent("/proc/self/mounts", "re")};
    if (!mounts->table || mounts->news < 0)
        log_warning("cannot read the table of mounts: %s", error_text(last_error()));
    return mounts;
}

void inner_mounts_free(struct inner_mounts *mounts)
{
    forget_all(mounts);
    unreachable_set(mounts->source, &(struct strings){0});
    if (mounts->table)
        endmntent(mounts->table);
    close_fd(&mounts->news);
    free(mounts);
}

int inner_mounts_fd(const struct inner_mounts *mounts)
{
    return mounts->news;
}
