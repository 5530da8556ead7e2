#include "sink/stream/journal_file.h"

#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/os/credentials.h"
#include "base/os/disk.h"
#include "base/os/lease.h"
#include "base/units.h"

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#endif

/* While it fits the processor's cache, a copy costs less than a mapping. */
#define LARGEST_COPY (2 * MIB)

int journal_folder_open(struct journal_folder folder, bool make)
{
    return open_private_directory(folder.parent, folder.name, make);
}

void journal_file_free(struct journal_file *file)
{
    if (!file)
        return;
    if (file->shared_identity)
        *file->shared_identity = 0;
    close_fd(&file->fd);
    close_fd(&file->routed_fd);
    free(file->name);
    free(file);
}

static int open_in(int directory, const char *name, int flags)
{
    return checked_fd(openat(directory, name, flags | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR));
}

static int open_both(struct journal_file *file, int flags)
{
    struct stat status;
    struct statfs disk;
    AUTO_FREE char *routed = xasprintf("%s" ROUTED_SUFFIX, file->name);
    AUTO_CLOSE int directory = journal_folder_open(file->folder, flags != 0);
    file->fd = directory < 0 ? directory : open_in(directory, file->name, O_RDONLY | flags);
    file->routed_fd = file->fd < 0 ? file->fd : open_in(directory, routed, O_WRONLY | O_CREAT);
    if (file->routed_fd < 0)
        return file->routed_fd;
    if (fstat(file->routed_fd, &status) < 0 || fstatfs(file->fd, &disk) < 0)
        return last_error();
    file->routed = status.st_size;
    file->locks_reads = disk.f_type == XFS_SUPER_MAGIC;
    file->checked = disk.f_type == TMPFS_MAGIC ? INT64_MAX : 0; /* it has no sync to honour */
    file->unordered = disk.f_type == EXT4_SUPER_MAGIC && !disk_has_ext4_journal(status.st_dev);
    return 0;
}

static struct journal_file *allocate(struct journal_folder folder, const char *name)
{
    struct journal_file *file = NEW(struct journal_file);
    *file =
        (struct journal_file){.folder = folder, .name = xstrdup(name), .fd = -1, .routed_fd = -1};
    return file;
}

int journal_file_open(struct journal_folder folder, const char *name, struct journal_file **file)
{
    struct journal_file *opened = allocate(folder, name);
    int result = open_both(opened, 0);
    if (result < 0)
        journal_file_free(opened);
    else
        *file = opened;
    return result;
}

static int set_routed(struct journal_file *file, int64_t routed)
{
    if (!file->is_underneath && routed != file->routed && ftruncate(file->routed_fd, routed) < 0)
        return last_error();
    file->routed = routed;
    return 0;
}

static int prepare(struct journal_file *file, struct owner owner, int64_t start)
{
    /* Its bytes count against the owner's quota. The folder keeps the owner out. */
    if (fchown(file->fd, owner.uid, owner.gid) < 0)
        return last_error();
    if (start == 0)
        return 0;
    int result = set_routed(file, start);
    file->freed = start;
    AUTO_CLOSE int fd = result < 0 ? result : reopen(file->fd, O_WRONLY);
    return fd < 0 ? fd : checked(ftruncate(fd, start));
}

int journal_file_create(struct journal_folder folder, const char *name, struct owner owner,
                        int64_t start, struct journal_file **file)
{
    struct journal_file *made = allocate(folder, name);
    int result = open_both(made, O_CREAT | O_EXCL);
    if (result == 0 && (result = prepare(made, owner, start)) == 0) {
        *file = made;
        return 0;
    }
    if (made->fd >= 0)
        (void)journal_file_remove(made); /* else the next mount does */
    journal_file_free(made);
    return result;
}

int journal_file_remove(const struct journal_file *file)
{
    if (file->is_underneath && !file->is_in_folder)
        return 0;
    AUTO_FREE char *routed = xasprintf("%s" ROUTED_SUFFIX, file->name);
    AUTO_CLOSE int directory = journal_folder_open(file->folder, false);
    if (directory < 0)
        return directory == -ENOENT ? 0 : directory;
    if (unlinkat(directory, file->name, 0) < 0 && errno != ENOENT)
        return last_error();
    return unlinkat(directory, routed, 0) < 0 && errno != ENOENT ? last_error() : 0;
}

int64_t journal_file_size(const struct journal_file *file)
{
    struct stat status;
    return fstat(file->fd, &status) < 0 ? last_error() : status.st_size;
}

int journal_file_commit_routed(struct journal_file *file, int64_t routed)
{
    int64_t before = file->routed;
    int result = set_routed(file, routed);
    if (result < 0 || !file->unordered || routed == before)
        return result;
    return checked(fdatasync(file->routed_fd));
}

static void check_until(struct journal_file *file, int64_t until)
{
    if (until <= file->checked)
        return;
    int64_t end = disk_written_end(file->fd, file->checked, until);
    file->written_out = MAX(file->written_out, end < 0 ? until : end);
    file->checked = until;
}

void journal_file_check(struct journal_file *file, int64_t size, bool is_closed)
{
    if (is_closed)
        check_until(file, size);
    if (size <= file->checked)
        return;
    if (journal_file_size(file) > file->last_write_end)
        check_until(file, file->unchecked_end);
    int64_t end = disk_await_write(file->fd) < 0 ? -1 : journal_file_size(file);
    if (end < 0) /* they stay unchecked */
        return;
    file->unchecked_end = size;
    file->last_write_end = end;
}

bool journal_file_may_be_synced(const struct journal_file *file, int64_t from, int64_t until)
{
    return file->is_underneath ||
           (from < until && (until > file->checked || from < file->written_out));
}

int journal_file_free_until(struct journal_file *file, int64_t end)
{
    int64_t start = file->freed - file->freed % getpagesize();
    if (end <= file->freed)
        return 0;
    AUTO_CLOSE int fd = reopen(file->fd, O_WRONLY);
    if (fd < 0)
        return fd;
    if (fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start, end - start) < 0)
        return last_error();
    file->freed = end;
    return 0;
}

int journal_file_sync(const struct journal_file *file)
{
    AUTO_CLOSE int directory = journal_folder_open(file->folder, false);
    if (directory < 0)
        return directory;
    return fdatasync(file->fd) < 0 || fsync(directory) < 0 ? last_error() : 0;
}

static int try_lease(const struct journal_file *file)
{
    AUTO_LEASE struct lease lease = LEASE_NONE;
    int copy = fcntl(file->fd, F_DUPFD_CLOEXEC, 0);
    return copy < 0 ? last_error() : lease_take(&lease, copy);
}

bool journal_file_has_writer(const struct journal_file *file)
{
    struct stat status;
    int result = try_lease(file);
    /* Without CAP_LEASE, only its owner gets one. */
    if (result == -EACCES && fstat(file->fd, &status) == 0 &&
        credentials_spend_as(status.st_uid, status.st_gid) == 0) {
        result = try_lease(file);
        credentials_resume();
    }
    return result < 0;
}

static int map(const struct journal_file *file, int64_t from, int64_t until,
               struct journal_bytes *stretch)
{
    int64_t start = from - from % getpagesize();
    size_t size = (size_t)(until - start);
    char *mapping = mmap(NULL, size, PROT_READ, MAP_SHARED, file->fd, start);
    if (mapping == MAP_FAILED)
        return last_error();
    *stretch = (struct journal_bytes){
        {mapping + (from - start), (size_t)(until - from)}, NULL, mapping, size};
    /* So that a bad disk gives an error, and no SIGBUS. Kernels without it make no journals. */
    if (madvise(mapping, size, MADV_POPULATE_READ) < 0 && errno != EINVAL)
        return errno == ENOMEM ? -ENOMEM : -EIO;
    return 0;
}

int journal_file_read(const struct journal_file *file, int64_t from, int64_t until,
                      struct journal_bytes *stretch)
{
    *stretch = (struct journal_bytes){.bytes = slice_of("")};
    if (until <= from)
        return 0;
    /* A mapping of a file that is then truncated would raise SIGBUS. */
    if (!file->is_underneath && (file->locks_reads || until - from > LARGEST_COPY))
        return map(file, from, until, stretch);
    size_t size = (size_t)(until - from);
    stretch->copy = xreallocarray(NULL, 1, size);
    stretch->bytes = (struct slice){stretch->copy, size};
    ssize_t got = pread_all(file->fd, stretch->copy, size, from);
    return got < 0 ? (int)got : (size_t)got < size ? -EIO : 0;
}

void journal_bytes_free(struct journal_bytes *stretch)
{
    free(stretch->copy);
    if (stretch->mapping)
        (void)munmap(stretch->mapping, stretch->mapped); /* fails only for a wrong address */
}
