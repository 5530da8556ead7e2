#include "consumers/retention_copy.h"

#include <linux/limits.h>
#include <sys/sendfile.h>
#include <sys/xattr.h>
#include <unistd.h>

#define ACL_NAME "system.posix_acl_access"

enum { PIECE = 1 << 20 };

/* Where the group or the ACL cannot be kept, the group's permissions would be other people's. */
static int copy_access(int from, int to, const struct stat *status)
{
    AUTO_FREE char *acl = xcalloc(1, XATTR_SIZE_MAX);
    ssize_t size = fgetxattr(from, ACL_NAME, acl, XATTR_SIZE_MAX);
    bool kept = fchown(to, status->st_uid, status->st_gid) == 0 ||
                fchown(to, (uid_t)-1, status->st_gid) == 0;
    kept = kept && (size <= 0 || fsetxattr(to, ACL_NAME, acl, (size_t)size, 0) == 0);
    int result = checked(fchmod(to, status->st_mode & (kept ? 0777 : 0707)));
    return result == -EPERM || result == -EOPNOTSUPP ? 0 : result; /* it keeps no modes */
}

int copy_make(const struct source_file *file, int directory, const char *name,
              const atomic_bool *stopping)
{
    const struct stat *status = &file->status.stat;
    AUTO_CLOSE int from = source_file_open(file);
    if (from < 0)
        return from;
    if (unlinkat(directory, name, 0) < 0 && errno != ENOENT)
        return last_error();
    AUTO_CLOSE int to =
        checked_fd(openat(directory, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (to < 0)
        return to;
    for (off_t offset = 0; offset < status->st_size;) {
        if (*stopping)
            return -ECANCELED;
        ssize_t sent = sendfile(to, from, &offset, (size_t)MIN(PIECE, status->st_size - offset));
        if (sent <= 0)
            return sent < 0 ? last_error() : -EBUSY;
    }
    int result = copy_access(from, to, status);
    if (result == 0)
        result = checked(futimens(to, (struct timespec[]){status->st_atim, status->st_mtim}));
    return result < 0 ? result : checked(fsync(to));
}

int copy_is_there(const struct source_file *file, int directory, const char *name,
                  const atomic_bool *stopping)
{
    const struct stat *own = &file->status.stat;
    struct source_file other = {.path = name, .directory = directory, .fd = -1};
    int result = file_status_at(directory, name, &other.status);
    const struct stat *status = &other.status.stat;
    if (result < 0 || !S_ISREG(status->st_mode) || status->st_size != own->st_size ||
        status->st_mtim.tv_sec != own->st_mtim.tv_sec)
        return result;
    AUTO_CLOSE int a = source_file_open(file);
    AUTO_CLOSE int b = a < 0 ? a : source_file_open(&other);
    AUTO_FREE char *bytes = xcalloc(2, PIECE);
    if (b < 0)
        return b;
    for (int64_t offset = 0; offset < own->st_size; offset += PIECE) {
        ssize_t size = *stopping ? -ECANCELED : pread_all(a, bytes, PIECE, offset);
        ssize_t other_size = size < 0 ? size : pread_all(b, bytes + PIECE, PIECE, offset);
        if (other_size < 0)
            return (int)other_size;
        if (size != other_size || memcmp(bytes, bytes + PIECE, (size_t)size) != 0)
            return 0;
    }
    return 1;
}
