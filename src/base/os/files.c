#include "base/os/files.h"

#include <linux/openat2.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/fatal.h"
#include "base/hash.h"
#include "base/os/now.h"
#include "base/os/unreachable.h"
#include "base/text.h"

void close_fd(int *slot)
{
    if (*slot >= 0)
        (void)close(take_fd(slot));
}

int take_fd(int *slot)
{
    int fd = *slot;
    *slot = -1;
    return fd;
}

void close_directory(DIR **slot)
{
    if (*slot)
        (void)closedir(*slot);
    *slot = NULL;
}

struct fd_path fd_path(int fd)
{
    struct fd_path path;
    text_format(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
    return path;
}

int reopen(int fd, int flags)
{
    return checked_fd(open(fd_path(fd).text, (flags & ~O_NOFOLLOW) | O_CLOEXEC));
}

bool fd_target(int fd, char target[PATH_MAX])
{
    ssize_t size = readlink(fd_path(fd).text, target, PATH_MAX - 1);
    target[MAX(size, 0)] = '\0';
    return size > 0;
}

int64_t descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
        log_fatal("the limit on open files cannot be read");
    return (int64_t)MIN(limit.rlim_cur, (rlim_t)INT_MAX);
}

static int open_step_by_step(int root, const char *path, int flags)
{
    AUTO_FREE char *copy = xstrdup(path);
    AUTO_CLOSE int parent = -1;
    char *name = copy;
    for (char *slash; (slash = strchr(name, '/')); name = slash + 1) {
        *slash = '\0';
        if (text_equals(name, ".."))
            return -EXDEV;
        int next = checked_fd(openat(parent < 0 ? root : parent, name,
                                     O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
        if (next < 0)
            return next;
        close_fd(&parent);
        parent = next;
    }
    return text_equals(name, "..") ? -EXDEV
                                   : checked_fd(openat(parent < 0 ? root : parent, name, flags));
}

int open_beneath(int root, const char *path, int flags)
{
    flags |= O_NOFOLLOW | O_CLOEXEC;
    if (is_unreachable(root, path))
        return -ETIMEDOUT;
    if (!strchr(path, '/'))
        return open_step_by_step(root, *path ? path : ".", flags);
    struct open_how how = {.flags = (unsigned)flags,
                           .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS};
    int fd = checked_fd(syscall(SYS_openat2, root, path, &how, sizeof how));
    /* Before Linux 5.6, under some seccomp filters, or past PATH_MAX. */
    if (fd == -ENOSYS || fd == -EPERM || fd == -ENAMETOOLONG)
        return open_step_by_step(root, path, flags);
    return fd;
}

int sync_ancestors(const char *path)
{
    AUTO_FREE char *rest = xstrdup(path);
    for (char *slash; (slash = strrchr(rest, '/'));) {
        *slash = '\0';
        AUTO_CLOSE int fd =
            checked_fd(open(*rest ? rest : "/", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
        int result = fd < 0 ? fd : checked(fsync(fd));
        /* One that cannot be read, or is read-only, is not of our making. */
        if (result < 0 && result != -EACCES && result != -EINVAL && result != -EROFS)
            return result;
    }
    return 0;
}

int open_listing(int directory, const char *name, DIR **listing)
{
    AUTO_CLOSE int fd = open_beneath(directory, name, O_RDONLY | O_DIRECTORY);
    if (fd < 0)
        return fd;
    *listing = fdopendir(fd);
    if (!*listing)
        return last_error();
    take_fd(&fd);
    return 0;
}

int read_entry(DIR *listing, struct dirent **entry)
{
    do {
        errno = 0;
        *entry = readdir(listing);
    } while (*entry && is_dot_name((*entry)->d_name));
    return *entry ? 0 : -errno;
}

int make_directories(const char *path, mode_t mode)
{
    AUTO_FREE char *copy = xasprintf("%s/", path);
    for (char *slash = copy; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (mkdir(copy, mode) < 0 && errno != EEXIST)
            return last_error();
        *slash = '/';
    }
    return 0;
}

int rename_exclusive(int from_directory, const char *from, int to_directory, const char *to)
{
    int result = checked(renameat2(from_directory, from, to_directory, to, RENAME_NOREPLACE));
    if (result != -EINVAL && result != -ENOSYS)
        return result;
    /* NFS has no such flag. */
    result = checked(linkat(from_directory, from, to_directory, to, 0));
    return result < 0 ? result : checked(unlinkat(from_directory, from, 0));
}

/* At the descriptor's own position if `offset` is negative. */
static int write_loop(int fd, const char *bytes, size_t size, int64_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = offset < 0
                              ? write(fd, bytes + done, size - done)
                              : pwrite(fd, bytes + done, size - done, offset + (int64_t)done);
        if (written < 0 && errno != EINTR)
            return last_error();
        done += (size_t)MAX(written, 0);
    }
    return 0;
}

int write_all(int fd, const void *bytes, size_t size)
{
    return write_loop(fd, bytes, size, -1);
}

int pwrite_all(int fd, const void *bytes, size_t size, int64_t offset)
{
    return write_loop(fd, bytes, size, offset);
}

ssize_t pread_all(int fd, void *bytes, size_t size, int64_t offset)
{
    size_t done = 0;
    while (done < size) {
        ssize_t got = pread(fd, (char *)bytes + done, size - done, offset + (int64_t)done);
        if (got == 0)
            break;
        if (got < 0 && errno != EINTR)
            return last_error();
        done += (size_t)MAX(got, 0);
    }
    return (ssize_t)done;
}

int64_t size_without_padding(int fd, int64_t size)
{
    static const char zeros[16384];
    char bytes[sizeof zeros];
    for (size_t piece = 1; size > 0; piece = sizeof bytes) {
        size_t count = (size_t)MIN(size, (int64_t)piece);
        if (pread_all(fd, bytes, count, size - (int64_t)count) != (ssize_t)count)
            return size; /* reading it tells why */
        const bool has_text = memcmp(bytes, zeros, count) != 0;
        for (; has_text && !bytes[count - 1]; count--)
            size--;
        if (has_text)
            break;
        size -= (int64_t)count;
    }
    return size;
}

int read_file(const char *path, size_t limit, struct buffer *contents)
{
    const size_t step = 16384;
    AUTO_CLOSE int fd = checked_fd(open(path, O_RDONLY | O_CLOEXEC));
    if (fd < 0)
        return fd;
    while (contents->size <= limit) {
        ssize_t got = read(fd, buffer_reserve(contents, step), step);
        if (got == 0)
            return 0;
        if (got < 0 && errno != EINTR)
            return last_error();
        contents->size += (size_t)MAX(got, 0);
    }
    return -EFBIG;
}

static struct timespec timespec_of(struct statx_timestamp time)
{
    return (struct timespec){.tv_sec = time.tv_sec, .tv_nsec = time.tv_nsec};
}

static int find_status(int directory, const char *name, int flags, struct file_status *status)
{
    struct statx found;
    if (statx(directory, name, flags | AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT,
              STATX_BASIC_STATS | STATX_BTIME, &found) < 0)
        return last_error();
    status->stat = (struct stat){
        .st_dev = makedev(found.stx_dev_major, found.stx_dev_minor),
        .st_ino = found.stx_ino,
        .st_mode = found.stx_mode,
        .st_nlink = found.stx_nlink,
        .st_uid = found.stx_uid,
        .st_gid = found.stx_gid,
        .st_rdev = makedev(found.stx_rdev_major, found.stx_rdev_minor),
        .st_size = (off_t)found.stx_size,
        .st_blksize = (blksize_t)found.stx_blksize,
        .st_blocks = (blkcnt_t)found.stx_blocks,
        .st_atim = timespec_of(found.stx_atime),
        .st_mtim = timespec_of(found.stx_mtime),
        .st_ctim = timespec_of(found.stx_ctime),
    };
    status->id = (struct file_id){
        .device = status->stat.st_dev,
        .inode = found.stx_ino,
        .birth_ns = found.stx_mask & STATX_BTIME ? timespec_ns(timespec_of(found.stx_btime)) : 0,
    };
    return 0;
}

int file_status_at(int directory, const char *name, struct file_status *status)
{
    return find_status(directory, name, 0, status);
}

int file_status_afresh(int fd, struct file_status *status)
{
    return find_status(fd, "", AT_STATX_FORCE_SYNC, status);
}

bool file_id_equals(struct file_id a, struct file_id b)
{
    return a.device == b.device && a.inode == b.inode && a.birth_ns == b.birth_ns;
}

uint64_t file_id_hash(struct file_id id)
{
    return hash_mix(hash_mix(id.device, id.inode), (uint64_t)id.birth_ns);
}

uint64_t file_id_lasting_hash(struct file_id id)
{
    return hash_mix(id.inode, (uint64_t)id.birth_ns);
}

int open_nearest(const char *path)
{
    AUTO_FREE char *nearest = xstrdup(path);
    for (;;) {
        int fd = checked_fd(open(*nearest ? nearest : "/", O_PATH | O_CLOEXEC));
        char *slash = strrchr(nearest, '/');
        if (fd != -ENOENT || !slash)
            return fd;
        *slash = '\0';
    }
}

bool is_not_there(int result)
{
    return result == -ENOENT || result == -ENOTDIR || result == -ELOOP;
}

int64_t timespec_ns(struct timespec time)
{
    const int64_t billion = 1000000000;
    const int64_t limit = INT64_MAX / billion - 1; /* the year 2262 */
    return MAX(-limit, MIN(limit, (int64_t)time.tv_sec)) * billion + time.tv_nsec;
}

int64_t trusted_ctime(const struct file_status *status)
{
    int64_t changed = timespec_ns(status->stat.st_ctim);
    int64_t tick = status->stat.st_ctim.tv_nsec == 0 ? 2 * SECOND : 20;
    return llabs(real_ns() - changed) > tick * NS_PER_MS ? changed : 0;
}

int open_private_directory(int parent, const char *name, bool makes)
{
    struct stat status;
    if (makes && mkdirat(parent, name, S_IRWXU) < 0 && errno != EEXIST)
        return last_error();
    AUTO_CLOSE int fd = open_beneath(parent, name, O_RDONLY | O_DIRECTORY);
    if (fd < 0)
        return fd;
    if (fstat(fd, &status) < 0)
        return last_error();
    return status.st_uid != geteuid() || (status.st_mode & (S_IRWXG | S_IRWXO)) ? -EPERM
                                                                                : take_fd(&fd);
}
