#include "vfs/common/locks.h"

#include <sys/file.h>

#include "os/thread.h"
#include "sink/namespace/entry.h"
#include "util/hash.h"
#include "util/text.h"

enum { LONGEST_PAUSE_MS = 20 };

/* Record locks of one process would all be the daemon's, so each owner gets an open file
 * description of its own, with locks of that kind. */
struct holder {
    struct hash_link link; /* by file */
    uint64_t owner;
    const struct handle *handle;
    pid_t pid;
    int fd;
    bool writes;
    struct charge charge;
};

struct locks {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct hash holders;
    struct list waiting;
    unsigned tries; /* since the last began to wait */
    pthread_t thread;
    bool started, interrupted;
};

struct attempt {
    struct list_link link;
    fuse_req_t request;
    struct locks *locks;
    struct handle *handle;
    uint64_t owner;
    struct flock range;
    int flock_operation; /* 0 for a record lock */
    struct charge waiting;
};

struct locks *locks_new(void)
{
    struct locks *locks = NEW(struct locks);
    mutex_init(&locks->lock);
    condition_init(&locks->changed);
    return locks;
}

static void drop(struct locks *locks, struct holder *holder)
{
    hash_remove(&locks->holders, &holder->link);
    close_fd(&holder->fd);
    charge_release(&holder->charge);
    free(holder);
    condition_broadcast(&locks->changed);
}

void locks_interrupt(struct locks *locks)
{
    mutex_lock(&locks->lock);
    locks->interrupted = true;
    condition_broadcast(&locks->changed);
    mutex_unlock(&locks->lock);
    if (locks->started)
        thread_join(locks->thread);
}

void locks_free(struct locks *locks)
{
    if (!locks)
        return;
    HASH_EACH (struct holder, holder, &locks->holders)
        drop(locks, holder);
    hash_free(&locks->holders);
    free(locks);
}

static bool charge_descriptor(fuse_req_t request, struct charge *charge)
{
    return charge_take(charge, vfs_of(request)->limits.descriptors, fuse_req_ctx(request)->uid);
}

/* A sink entry has no file, so a stand-in carries its locks. */
static int lockable_fd(fuse_req_t request, struct handle *handle)
{
    if (handle->slot->fd >= 0)
        return handle->slot->fd;
    if (!handle->charge.allowance && !charge_descriptor(request, &handle->charge))
        return -ENOLCK;
    int anchor = entry_lock_anchor(node_entry(handle->node));
    handle->slot->fd = anchor < 0 ? anchor : reopen(anchor, O_RDWR);
    return handle->slot->fd;
}

static struct holder *find_holder(struct locks *locks, const struct handle *handle, uint64_t owner)
{
    struct holder *holder = hash_first(&locks->holders, handle->slot->file);
    while (holder && holder->owner != owner)
        holder = hash_next(&holder->link);
    return holder;
}

/* For writing only if the handle is, or a reader's lock would pass for a writer of the file. */
static int open_for_locks(int file, bool writes)
{
    int fd = reopen(file, (writes ? O_RDWR : O_RDONLY) | O_NONBLOCK);
    if (fd < 0 && writes)
        fd = reopen(file, (fcntl(file, F_GETFL) & (O_ACCMODE | O_APPEND)) | O_NONBLOCK);
    return fd;
}

/* The kernel lists a description's locks, each on a line that ends with its first and last byte. */
static int copy_read_locks(int from, int to)
{
    AUTO_FREE char *path = xasprintf("/proc/self/fdinfo/%d", from);
    AUTO_BUFFER struct buffer info = {0};
    int result = read_file(path, LARGEST_TRANSFER, &info);
    char *rest = buffer_text(&info);
    while (result == 0 && rest) {
        const char *line = strsep(&rest, "\n");
        char *end = text_starts_with(line, "lock:") ? strchr(strrchr(line, ':'), ' ') : NULL;
        if (!end)
            continue;
        struct flock range = {.l_type = F_RDLCK, .l_start = strtoll(end, &end, 10)};
        if (!text_equals(end, " EOF"))
            range.l_len = strtoll(end, NULL, 10) - range.l_start + 1;
        result = checked(fcntl(to, F_OFD_SETLK, &range));
    }
    return result;
}

/* For an owner that has locked as a reader, and goes on through a descriptor that writes. */
static int make_writable(struct holder *holder, int file)
{
    AUTO_CLOSE int fd = open_for_locks(file, true);
    if (fd < 0 || copy_read_locks(holder->fd, fd) < 0)
        return -ENOLCK;
    close_fd(&holder->fd);
    holder->fd = take_fd(&fd);
    holder->writes = true;
    return holder->fd;
}

static int holder_fd(const struct attempt *attempt)
{
    struct holder *holder = find_holder(attempt->locks, attempt->handle, attempt->owner);
    bool writes = attempt->handle->slot->writes || attempt->handle->slot->kind == HANDLE_SINK_FILE;
    int file = lockable_fd(attempt->request, attempt->handle);
    if (file < 0)
        return file;
    if (holder)
        return writes && !holder->writes ? make_writable(holder, file) : holder->fd;
    AUTO_CHARGE struct charge charge = {0};
    int fd = charge_descriptor(attempt->request, &charge) ? open_for_locks(file, writes) : -1;
    if (fd < 0)
        return -ENOLCK;
    holder = NEW(struct holder);
    *holder = (struct holder){.owner = attempt->owner,
                              .handle = attempt->handle,
                              .pid = attempt->range.l_pid,
                              .fd = fd,
                              .writes = writes,
                              .charge = charge_move(&charge)};
    hash_insert(&attempt->locks->holders, &holder->link, attempt->handle->slot->file);
    return fd;
}

static int try_lock(const struct attempt *attempt)
{
    ASSERT_HELD(&attempt->locks->lock);
    struct flock range = attempt->range;
    if (!attempt->flock_operation && range.l_type == F_UNLCK &&
        !find_holder(attempt->locks, attempt->handle, attempt->owner))
        return 0;
    int fd = attempt->flock_operation ? lockable_fd(attempt->request, attempt->handle)
                                      : holder_fd(attempt);
    if (fd < 0)
        return fd;
    range.l_pid = 0;
    int result = checked(attempt->flock_operation ? flock(fd, attempt->flock_operation | LOCK_NB)
                                                  : fcntl(fd, F_OFD_SETLK, &range));
    if (result == 0)
        condition_broadcast(&attempt->locks->changed);
    return result == -EACCES ? -EAGAIN : result;
}

static void try_waiting(struct locks *locks)
{
    LIST_EACH (struct attempt, attempt, &locks->waiting, link) {
        int result = locks->interrupted                       ? -ENOLCK
                     : fuse_req_interrupted(attempt->request) ? -EINTR
                                                              : try_lock(attempt);
        if (result == -EAGAIN)
            continue;
        list_remove(&locks->waiting, &attempt->link);
        charge_release(&attempt->waiting);
        reply_result(attempt->request, result);
        free(attempt);
    }
}

/* One thread tries again and again for all who wait, since a blocking call could not be
 * interrupted. */
static void *serve_waiting(void *argument)
{
    struct locks *locks = argument;
    GUARD(&locks->lock);
    for (try_waiting(locks); !locks->interrupted; try_waiting(locks)) {
        int64_t pause = backoff_ms(++locks->tries, 1, LONGEST_PAUSE_MS);
        condition_wait_until(&locks->changed, &locks->lock,
                             locks->waiting.count ? monotonic_ms() + pause : NEVER);
    }
    return NULL;
}

static bool start_waiting(const struct attempt *attempt)
{
    struct locks *locks = attempt->locks;
    struct charge waiting = {0};
    ASSERT_HELD(&locks->lock);
    if (!locks->started && thread_try_start(&locks->thread, "lock", serve_waiting, locks) < 0)
        return false;
    locks->started = true;
    if (!charge_take(&waiting, vfs_of(attempt->request)->limits.lock_waiters,
                     fuse_req_ctx(attempt->request)->uid))
        return false;
    struct attempt *copy = NEW(struct attempt);
    *copy = *attempt;
    copy->waiting = waiting;
    list_append(&locks->waiting, &copy->link);
    locks->tries = 0;
    condition_signal(&locks->changed);
    return true;
}

static void take_lock(const struct attempt *attempt, bool waits)
{
    GUARD(&attempt->locks->lock);
    int result = try_lock(attempt);
    if (result != -EAGAIN || !waits)
        reply_result(attempt->request, result);
    else if (!start_waiting(attempt))
        reply_result(attempt->request, -ENOLCK);
}

void locks_set(fuse_req_t request, fuse_ino_t id UNUSED, struct fuse_file_info *info,
               struct flock *lock, int waits)
{
    take_lock(&(struct attempt){.request = request,
                                .locks = vfs_of(request)->locks,
                                .handle = handle_of(request, info),
                                .owner = info->lock_owner,
                                .range = *lock},
              waits);
}

void locks_flock(fuse_req_t request, fuse_ino_t id UNUSED, struct fuse_file_info *info,
                 int operation)
{
    take_lock(&(struct attempt){.request = request,
                                .locks = vfs_of(request)->locks,
                                .handle = handle_of(request, info),
                                .flock_operation = operation & ~LOCK_NB},
              !(operation & LOCK_NB));
}

/* The kernel names no process for such a lock, but its holder is the one it is no obstacle to. */
static pid_t holder_of(struct locks *locks, const struct handle *handle, const struct flock *found)
{
    for (const struct holder *holder = hash_first(&locks->holders, handle->slot->file); holder;
         holder = hash_next(&holder->link)) {
        struct flock probe = {.l_type = F_WRLCK, .l_start = found->l_start, .l_len = found->l_len};
        if (fcntl(holder->fd, F_OFD_GETLK, &probe) == 0 &&
            (probe.l_type == F_UNLCK || probe.l_start != found->l_start ||
             probe.l_len != found->l_len))
            return holder->pid;
    }
    return 0;
}

void locks_test(fuse_req_t request, fuse_ino_t id UNUSED, struct fuse_file_info *info,
                struct flock *lock)
{
    struct locks *locks = vfs_of(request)->locks;
    struct handle *handle = handle_of(request, info);
    GUARD(&locks->lock);
    const struct holder *own = find_holder(locks, handle, info->lock_owner);
    int fd = own ? own->fd : lockable_fd(request, handle);
    lock->l_pid = 0;
    if (fd < 0 || fcntl(fd, F_OFD_GETLK, lock) < 0) {
        reply_result(request, fd < 0 ? fd : last_error());
        return;
    }
    if (lock->l_type != F_UNLCK && lock->l_pid < 0)
        lock->l_pid = holder_of(locks, handle, lock);
    (void)fuse_reply_lock(request, lock);
}

void locks_drop_owner(struct locks *locks, const struct handle *handle, uint64_t owner)
{
    GUARD(&locks->lock);
    struct holder *holder = find_holder(locks, handle, owner);
    if (holder)
        drop(locks, holder);
}

void locks_drop_handle(struct locks *locks, const struct handle *handle)
{
    GUARD(&locks->lock);
    for (struct holder *holder = hash_first(&locks->holders, handle->slot->file), *next; holder;
         holder = next) {
        next = hash_next(&holder->link);
        if (holder->handle == handle)
            drop(locks, holder);
    }
}
