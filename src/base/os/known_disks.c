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

int known_disks_check(const char *directory, struct error *error)
{
    struct stat above;
    if (!state_folder || stat("/", &above) < 0)
        return 0;
    int result = 0;
    for (const char *end = directory; result == 0 && *end && end[1];) {
        end = strchrnul(end + 1, '/');
        AUTO_FREE char *path = xmemdup(directory, (size_t)(end - directory));
        struct statx status = {0};
        /* A file server that hangs is not asked. */
        const bool is_there = statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, 0, &status) == 0;
        const dev_t device = makedev(status.stx_dev_major, status.stx_dev_minor);
        result = check_point(path, is_there && device != above.st_dev, error);
        above.st_dev = device;
    }
    return result;
}
