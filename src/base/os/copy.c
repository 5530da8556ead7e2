#include "base/os/copy.h"

#include <linux/limits.h>
#include <stdio.h>
#include <sys/sendfile.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/os/credentials.h"
#include "base/os/files.h"

#define ACL_NAME "system.posix_acl_access"

enum { PIECE = 1 << 20 };

/* Where the group or the ACL cannot be kept, the group's permissions would be other people's, and
 * those whom the ACL shuts out would count as others. */
int copy_access(int from, int to, const struct stat *status)
{
    AUTO_FREE char *acl = xcalloc(1, XATTR_SIZE_MAX);
    ssize_t size = fgetxattr(from, ACL_NAME, acl, XATTR_SIZE_MAX);
    bool kept = fchown(to, status->st_uid, status->st_gid) == 0 ||
                fchown(to, (uid_t)-1, status->st_gid) == 0;
    kept = kept && (size <= 0 || fsetxattr(to, ACL_NAME, acl, (size_t)size, 0) == 0);
    int result = checked(fchmod(to, status->st_mode & (kept ? 0777 : size > 0 ? 0700 : 0707)));
    return result == -EPERM || result == -EOPNOTSUPP ? 0 : result; /* it keeps no modes */
}

static bool is_set(const atomic_bool *flag)
{
    return flag && *flag;
}

static int copy_range(const struct copy *copy, int to, off_t offset, off_t end)
{
    if (lseek(to, offset, SEEK_SET) < 0)
        return last_error();
    while (offset < end) {
        if (is_set(copy->stopping))
            return -ECANCELED;
        ssize_t sent = sendfile(to, copy->from, &offset, (size_t)MIN(PIECE, end - offset));
        if (sent <= 0)
            return sent < 0 ? last_error() : -EBUSY;
    }
    return 0;
}

/* Where holes cannot be asked for, all is data. */
static int copy_bytes(const struct copy *copy, int to)
{
    const off_t size = copy->status->st_size;
    off_t done = 0;
    while (done < size) {
        off_t start = lseek(copy->from, done, SEEK_DATA);
        if (start >= size || (start < 0 && errno == ENXIO))
            break;
        start = MAX(start, done);
        off_t end = lseek(copy->from, start, SEEK_HOLE);
        done = end > start ? MIN(end, size) : size;
        int result = copy_range(copy, to, start, done);
        if (result < 0)
            return result;
    }
    struct stat now;
    if (done == size)
        return 0;
    if (fstat(copy->from, &now) < 0)
        return last_error();
    return now.st_size < size ? -EBUSY : checked(ftruncate(to, size));
}

/* Gives the descriptor. */
static int create_and_fill(const struct copy *copy)
{
    int result = credentials_spend_as(copy->spender, copy->status->st_gid);
    if (result < 0)
        return result;
    AUTO_CLOSE int to = checked_fd(
        openat(copy->directory, copy->temporary, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    result = to < 0 ? to : copy->fill ? copy->fill(copy, to) : copy_bytes(copy, to);
    credentials_resume();
    return result < 0 ? result : take_fd(&to);
}

static int write_copy(const struct copy *copy)
{
    const struct stat *status = copy->status;
    AUTO_CLOSE int to = create_and_fill(copy);
    if (to < 0)
        return to;
    int result = copy->compares ? copy_is_same(copy->from, to, copy->stopping) : 1;
    if (result <= 0)
        return result < 0 ? result : -EBADMSG;
    result = copy_access(copy->from, to, status);
    if (result == 0)
        result = checked(futimens(to, (struct timespec[]){status->st_atim, status->st_mtim}));
    return result < 0 ? result : checked(fsync(to));
}

/* On the original's own disk no byte need move, unless the directory has an ACL for new files. */
static bool try_link(const struct copy *copy)
{
    return copy->may_link && fgetxattr(copy->directory, "system.posix_acl_default", NULL, 0) < 0 &&
           linkat(AT_FDCWD, fd_path(copy->from).text, copy->directory, copy->temporary,
                  AT_SYMLINK_FOLLOW) == 0;
}

int copy_into_place(const struct copy *copy)
{
    const int directory = copy->directory;
    if (unlinkat(directory, copy->temporary, 0) < 0 && errno != ENOENT)
        return last_error();
    int result = try_link(copy) ? 0 : write_copy(copy);
    if (result == 0 && copy->prepare)
        result = copy->prepare(copy);
    if (result == 0 && copy->name)
        result = copy->replaces
                     ? checked(renameat(directory, copy->temporary, directory, copy->name))
                     : rename_exclusive(directory, copy->temporary, directory, copy->name);
    if (result < 0)
        (void)unlinkat(directory, copy->temporary, 0); /* or else the next try does */
    return result;
}

int copy_is_same(int a, int b, const atomic_bool *stopping)
{
    const size_t piece = 65536;
    AUTO_FREE char *bytes = xreallocarray(NULL, 2, piece);
    for (int64_t offset = 0;; offset += (int64_t)piece) {
        ssize_t size = is_set(stopping) ? -ECANCELED : pread_all(a, bytes, piece, offset);
        ssize_t other_size = size < 0 ? size : pread_all(b, bytes + piece, piece, offset);
        if (other_size < 0)
            return (int)other_size;
        if (size != other_size || memcmp(bytes, bytes + piece, (size_t)size) != 0)
            return 0;
        if ((size_t)size < piece)
            return 1;
    }
}
