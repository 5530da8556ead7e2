#include "os/copy.h"

#include <linux/limits.h>
#include <sys/sendfile.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "os/files.h"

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

int copy_bytes(int from, int to, int64_t size, const atomic_bool *stopping)
{
    for (off_t offset = 0; offset < size;) {
        if (*stopping)
            return -ECANCELED;
        ssize_t sent = sendfile(to, from, &offset, (size_t)MIN(PIECE, size - offset));
        if (sent <= 0)
            return sent < 0 ? last_error() : -EBUSY;
    }
    return 0;
}

int copy_finish(int from, int to, const struct stat *status)
{
    int result = copy_access(from, to, status);
    if (result == 0)
        result = checked(futimens(to, (struct timespec[]){status->st_atim, status->st_mtim}));
    return result < 0 ? result : checked(fsync(to));
}

int copy_is_same(int a, int b, const atomic_bool *stopping)
{
    const size_t piece = 65536;
    AUTO_FREE char *bytes = xreallocarray(NULL, 2, piece);
    for (int64_t offset = 0;; offset += (int64_t)piece) {
        ssize_t size = *stopping ? -ECANCELED : pread_all(a, bytes, piece, offset);
        ssize_t other_size = size < 0 ? size : pread_all(b, bytes + piece, piece, offset);
        if (other_size < 0)
            return (int)other_size;
        if (size != other_size || memcmp(bytes, bytes + piece, (size_t)size) != 0)
            return 0;
        if ((size_t)size < piece)
            return 1;
    }
}
