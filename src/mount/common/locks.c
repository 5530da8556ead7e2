#include "mount/common/locks.h"

#include <sys/file.h>

#include "base/hash.h"
#include "base/os/thread.h"
#include "base/text.h"
#include "sink/namespace/entry.h"
#include "state/shared_layouts.h"

struct holder {
    struct hash_link link; /* by file */
    uint32_t index;
    struct holder_slot *slot;
    struct charge charge;
};

struct locks {
    struct mutex lock;
    struct slots *slots;
    struct hash holders;
};

struct attempt {
    fuse_req_t request;
    struct locks *locks;
    struct handle *handle;
    uint64_t owner;
    struct flock range;
    int flock_operation; /* 0 for a record lock */
};

static struct slots *open_table(void)
{
    return slots_new(REGION_LOCKS, sizeof(struct holder_slot), sizeof(struct holder));
}

void locks_claim_descriptors(void)
{
    struct slots *slots = open_table();
    SLOTS_EACH (index, slots)
        shared_state_claim(((const struct holder_slot *)slots_at(slots, index))->fd);
    slots_free(slots);
}

static struct holder *add_holder(struct locks *locks, uint32_t index)
{
    struct holder *holder = slots_side_at(locks->slots, index);
    holder->index = index;
    holder->slot = slots_at(locks->slots, index);
    hash_insert(&locks->holders, &holder->link, holder->slot->file);
    return holder;
}

struct locks *locks_new(struct allowance *descriptors)
{
    struct locks *locks = NEW(struct locks);
    mutex_init(&locks->lock, LOCK_FILE_LOCKS);
    locks->slots = open_table();
    SLOTS_EACH (index, locks->slots) {
        struct holder *holder = add_holder(locks, index);
        (void)charge_take(&holder->charge, descriptors, holder->slot->uid); /* it stays anyway */
    }
    return locks;
}

static void drop(struct locks *locks, struct holder *holder)
{
    UNUSED AUTO_CLOSE int fd = holder->slot->fd; /* only once no slot names it */
    hash_remove(&locks->holders, &holder->link);
    charge_release(&holder->charge);
    slots_remove(locks->slots, holder->index);
}

void locks_free(struct locks *locks)
{
    if (!locks)
        return;
    HASH_EACH (struct holder, holder, &locks->holders)
        drop(locks, holder);
    hash_free(&locks->holders);
    slots_free(locks->slots);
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
    while (holder && holder->slot->owner != owner)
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
    if (fd < 0 || copy_read_locks(holder->slot->fd, fd) < 0)
        return -ENOLCK;
    int old = holder->slot->fd;
    holder->slot->fd = take_fd(&fd);
    close_fd(&old);
    holder->slot->writes = true;
    return holder->slot->fd;
}

static int holder_fd(const struct attempt *attempt)
{
    struct holder *holder = find_holder(attempt->locks, attempt->handle, attempt->owner);
    bool writes = attempt->handle->slot->writes || attempt->handle->slot->kind == HANDLE_SINK_FILE;
    int file = lockable_fd(attempt->request, attempt->handle);
    if (file < 0)
        return file;
    if (holder)
        return writes && !holder->slot->writes ? make_writable(holder, file) : holder->slot->fd;
    AUTO_CHARGE struct charge charge = {0};
    int fd = charge_descriptor(attempt->request, &charge) ? open_for_locks(file, writes) : -1;
    if (fd < 0)
        return -ENOLCK;
    uint32_t index = slots_reserve(attempt->locks->slots);
    struct holder_slot *slot = slots_at(attempt->locks->slots, index);
    slot->owner = attempt->owner;
    slot->handle = attempt->handle->id;
    slot->file = attempt->handle->slot->file;
    slot->pid = attempt->range.l_pid;
    slot->fd = fd;
    slot->uid = charge.uid;
    slot->writes = writes;
    slots_commit(attempt->locks->slots, index);
    add_holder(attempt->locks, index)->charge = charge_move(&charge);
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
        request_note_unlock(attempt->handle->slot->file);
    return result == -EACCES ? -EAGAIN : result;
}

/* A wait is a series of tries, since a blocking call could not be interrupted. */
static void take_lock(const struct attempt *attempt, bool waits)
{
    GUARD(&attempt->locks->lock);
    int result = try_lock(attempt);
    if (result == -EAGAIN && waits)
        result = request_await_unlock(attempt->handle->slot->file,
                                      vfs_of(attempt->request)->limits.lock_waiters);
    reply_result(attempt->request, result);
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
        if (fcntl(holder->slot->fd, F_OFD_GETLK, &probe) == 0 &&
            (probe.l_type == F_UNLCK || probe.l_start != found->l_start ||
             probe.l_len != found->l_len))
            return holder->slot->pid;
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
    int fd = own ? own->slot->fd : lockable_fd(request, handle);
    lock->l_pid = 0;
    if (fd < 0 || fcntl(fd, F_OFD_GETLK, lock) < 0) {
        reply_result(request, fd < 0 ? fd : last_error());
        return;
    }
    if (lock->l_type != F_UNLCK && lock->l_pid < 0)
        lock->l_pid = holder_of(locks, handle, lock);
    (void)fuse_reply_lock(answering(request), lock);
}

void locks_drop_owner(struct locks *locks, const struct handle *handle, uint64_t owner)
{
    GUARD(&locks->lock);
    struct holder *holder = find_holder(locks, handle, owner);
    if (!holder)
        return;
    drop(locks, holder);
    request_note_unlock(handle->slot->file);
}

void locks_drop_handle(struct locks *locks, const struct handle *handle)
{
    GUARD(&locks->lock);
    for (struct holder *holder = hash_first(&locks->holders, handle->slot->file), *next; holder;
         holder = next) {
        next = hash_next(&holder->link);
        if (holder->slot->handle == handle->id)
            drop(locks, holder);
    }
}
