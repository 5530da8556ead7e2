#include "state/wal.h"

#include "base/os/log.h"
#include "base/os/thread.h"

enum {
    PAGES_PER_CHECKPOINT = 1000,
    MOST_PAGES = 4000,
    MOST_PAGES_IN_BULK = 8000,
    BUSY_PATIENCE_MS = 5000
};

struct wal {
    sqlite3 *syncer, *checkpointer;
    struct reserve *reserve;
    struct mutex checkpoint_lock; /* for `checkpointer` */
    struct mutex sync_lock;       /* for `syncer`, `failure`, and changing `has_gap` */
    atomic_bool has_gap;          /* the kernel may have given up on writing some of the log */
    _Atomic uint64_t commits, synced;
    int failure; /* of the last sync that failed */

    struct mutex *commit_lock; /* for what follows */
    pthread_cond_t changed;
    int pages;        /* in the log */
    int pages_before; /* those of them that were there when the last checkpoint ended */
    bool stopping;
    pthread_t thread;
    struct log_limit complaints;
};

int sqlite_errno(int code, int cause)
{
    return (code & 0xff) == SQLITE_FULL || cause == ENOSPC || cause == EDQUOT ? -ENOSPC : -EIO;
}

static int sync_log(sqlite3 *connection)
{
    sqlite3_file *log = NULL;
    int code = sqlite3_file_control(connection, "main", SQLITE_FCNTL_JOURNAL_POINTER, &log);
    if (code != SQLITE_OK || !log || !log->pMethods)
        return -EIO;
    code = log->pMethods->xSync(log, SQLITE_SYNC_NORMAL | SQLITE_SYNC_DATAONLY);
    if (code == SQLITE_OK)
        return 0;
    int cause = 0;
    (void)log->pMethods->xFileControl(log, SQLITE_FCNTL_LAST_ERRNO, &cause); /* else it is EIO */
    return sqlite_errno(code, cause);
}

uint64_t wal_commits(const struct wal *wal)
{
    return wal->commits;
}

/* The kernel reports a lost write once and does not try it again, and a log counts only up to its
 * first bad frame. So no later sync proves anything until all of the log has been written anew. */
static void close_gap(struct wal *wal)
{
    if (!wal->has_gap)
        return;
    GUARD(wal->commit_lock);
    GUARD(&wal->sync_lock);
    if (wal->has_gap && reserve_rewrite_log(wal->reserve) == 0)
        wal->has_gap = false;
}

static int sync_commits(struct wal *wal, uint64_t wanted)
{
    GUARD(&wal->sync_lock);
    if (wal->synced >= wanted)
        return 0;
    if (wal->has_gap)
        return wal->failure;
    uint64_t covered = wal->commits;
    int result = sync_log(wal->syncer);
    if (result < 0) {
        wal->failure = result;
        wal->has_gap = true;
        return result;
    }
    wal->synced = covered;
    return 0;
}

int wal_sync(struct wal *wal, uint64_t wanted)
{
    if (wal->synced >= wanted)
        return 0;
    close_gap(wal);
    int result = sync_commits(wal, wanted);
    close_gap(wal); /* at once, while the bytes are still in memory */
    return result;
}

static bool is_checkpoint_due(const struct wal *wal)
{
    ASSERT_HELD(wal->commit_lock);
    return wal->pages - wal->pages_before >= PAGES_PER_CHECKPOINT;
}

static int note_commit(void *context, sqlite3 *writer UNUSED, const char *name UNUSED, int pages)
{
    struct wal *wal = context;
    wal->commits++;
    if (pages <= wal->pages)
        wal->pages_before = 0; /* the log has started over */
    wal->pages = pages;
    if (!reserve_top_up(wal->reserve))
        wal_start_over(wal);
    if (is_checkpoint_due(wal))
        condition_broadcast(&wal->changed);
    return SQLITE_OK;
}

static void checkpoint(struct wal *wal)
{
    ASSERT_HELD(&wal->checkpoint_lock);
    int code =
        sqlite3_wal_checkpoint_v2(wal->checkpointer, "main", SQLITE_CHECKPOINT_PASSIVE, NULL, NULL);
    if (code != SQLITE_OK && code != SQLITE_BUSY)
        log_limited(&wal->complaints, "cannot checkpoint the state database: %s",
                    sqlite3_errmsg(wal->checkpointer));
}

void wal_start_over(struct wal *wal)
{
    ASSERT_HELD(wal->commit_lock);
    GUARD(&wal->checkpoint_lock);
    checkpoint(wal);
    wal->pages_before = wal->pages;
    condition_broadcast(&wal->changed);
}

/* A checkpoint starts beside commits only when there are pages to copy. The log then cannot start
 * over under it, which older releases of SQLite do not always notice. */
static void *run_checkpoints(void *argument)
{
    struct wal *wal = argument;
    GUARD(wal->commit_lock);
    while (!wal->stopping) {
        if (!is_checkpoint_due(wal)) {
            condition_wait(&wal->changed, wal->commit_lock);
            continue;
        }
        mutex_lock(&wal->checkpoint_lock);
        mutex_unlock(wal->commit_lock);
        log_debug("state: checkpoint");
        checkpoint(wal);
        mutex_unlock(&wal->checkpoint_lock);
        mutex_lock(wal->commit_lock);
        /* The log starts over only once all of it is copied, which steady commits never allow.
         * So they wait for the few pages that came during the checkpoint. */
        if (wal->pages >= MOST_PAGES)
            wal_start_over(wal);
        wal->pages_before = wal->pages;
        condition_broadcast(&wal->changed);
    }
    return NULL;
}

void wal_await_room(struct wal *wal)
{
    GUARD(wal->commit_lock);
    while (wal->pages >= MOST_PAGES_IN_BULK && is_checkpoint_due(wal))
        condition_wait(&wal->changed, wal->commit_lock);
}

/* It is a connection's first read that opens the log. */
static int connect_to(const char *path, const char *vfs, sqlite3 **connection, struct error *error)
{
    if (sqlite3_open_v2(path, connection, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, vfs) ==
            SQLITE_OK &&
        sqlite3_busy_timeout(*connection, BUSY_PATIENCE_MS) == SQLITE_OK &&
        sqlite3_exec(*connection,
                     "PRAGMA synchronous = NORMAL; PRAGMA cache_size = 8; PRAGMA user_version",
                     NULL, NULL, NULL) == SQLITE_OK)
        return 0;
    return FAIL(error,
                sqlite_errno(sqlite3_errcode(*connection), sqlite3_system_errno(*connection)),
                "cannot use the state database %s: %s", path, sqlite3_errmsg(*connection));
}

int wal_open(const char *path, struct reserve *reserve, struct wal **wal, struct error *error)
{
    struct wal *made = NEW(struct wal);
    made->commits = 1; /* whatever was committed before */
    made->reserve = reserve;
    mutex_init(&made->checkpoint_lock, LOCK_WAL_CHECKPOINT);
    mutex_init(&made->sync_lock, LOCK_WAL_SYNC);
    condition_init(&made->changed);
    int result = connect_to(path, reserve_vfs(reserve), &made->syncer, error);
    if (result == 0)
        result = connect_to(path, reserve_vfs(reserve), &made->checkpointer, error);
    if (result < 0) {
        wal_close(made);
        return result;
    }
    *wal = made;
    return 0;
}

void wal_follow(struct wal *wal, sqlite3 *writer, struct mutex *commit_lock)
{
    ASSERT(!wal->commit_lock);
    wal->commit_lock = commit_lock;
    /* This takes the place of SQLite's own hook, which checkpoints within a commit. */
    (void)sqlite3_wal_hook(writer, note_commit, wal);
    thread_start(&wal->thread, "checkpoint", run_checkpoints, wal);
}

void wal_close(struct wal *wal)
{
    if (!wal)
        return;
    if (wal->commit_lock) {
        mutex_lock(wal->commit_lock);
        wal->stopping = true;
        condition_signal(&wal->changed);
        mutex_unlock(wal->commit_lock);
        thread_join(wal->thread);
    }
    /* These fail only with a statement unfinished, and have none. */
    (void)sqlite3_close(wal->syncer);
    (void)sqlite3_close(wal->checkpointer);
    free(wal);
}
