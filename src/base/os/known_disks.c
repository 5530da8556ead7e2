#include "base/os/known_disks.h"

#include <inttypes.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/os/files.h"
#include "base/os/log.h"

static char *state_folder;
static bool makes_notes;

void known_disks_set_state_folder(const char *path, bool is_own)
{
    replace_string(&state_folder, path);
    makes_notes = is_own;
}

/* A note is a link, which takes no block of a full disk. */
static int check_point(const char *path, bool is_mounted, struct error *error)
{
    static struct log_limit failures;
    AUTO_FREE char *note = xasprintf("%s/disk-%016" PRIx64, state_folder, hash_text(path));
    struct stat status;
    const bool is_noted = lstat(note, &status) == 0;
    if (is_noted && !is_mounted)
        return FAIL(error, -ENOMEDIUM,
                    "the disk at %s is not mounted; if it is gone for good, remove %s", path, note);
    if (makes_notes && is_mounted && !is_noted && symlink(path, note) < 0 && errno != EEXIST)
        log_limited(&failures, "cannot note that a disk is mounted at %s: %s", path,
                    error_text(last_error()));
    return 0;
}

/* 0 if it cannot be told. A file server that hangs is not asked. */
static dev_t device_of(int fd)
{
    struct statx status;
    return fd < 0 || statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &status) < 0
               ? 0
               : makedev(status.stx_dev_major, status.stx_dev_minor);
}

/* Each directory is found from the one above. By path, one that is made or mounted meanwhile would
 * make the next seem a disk, for good. */
int known_disks_check(const char *directory, struct error *error)
{
    if (!state_folder)
        return 0;
    AUTO_CLOSE int fd = checked_fd(open("/", O_PATH | O_CLOEXEC));
    int result = 0;
    for (const char *end = directory; result == 0 && *end && end[1];) {
        const char *start = end;
        end = strchrnul(end + 1, '/');
        AUTO_FREE char *step = xasprintf(".%.*s", (int)(end - start), start);
        AUTO_FREE char *path = xmemdup(directory, (size_t)(end - directory));
        AUTO_CLOSE int above = fd;
        fd = above < 0 ? above : checked_fd(openat(above, step, O_PATH | O_DIRECTORY | O_CLOEXEC));
        if (fd == -EMFILE || fd == -ENFILE)
            return FAIL_CODE(error, fd, "cannot look at %s", path);
        const dev_t device = device_of(fd);
        result = check_point(path, device && device != device_of(above), error);
    }
    return result;
}
