/* A store that is a directory on one of this machine's disks. rclone syncs nothing and keeps no
 * permissions, so it is written directly. */
#include "delivery/contact.h"

#include <stdio.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "os/copy.h"
#include "os/files.h"
#include "os/now.h"
#include "os/thread.h"
#include "util/hash.h"

static int open_directory(const char *path)
{
    return checked_fd(open(*path ? path : "/", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

static struct known_directory *known_of(struct contact *contact, const char *path)
{
    return &contact->known[hash_bytes(path, (size_t)(path_name(path) - path)) %
                           DIRECTORIES_REMEMBERED];
}

/* Opens the directory of a file, which is made if need be, and durable. */
static int reach_directory(struct contact *contact, const char *path)
{
    AUTO_FREE char *below = path_directory(path);
    AUTO_FREE char *directory = path_join(contact->directory, below);
    const uint64_t hash = hash_text(directory);
    uint64_t *synced = &known_of(contact, path)->hash;
    GUARD(&contact->lock);
    AUTO_CLOSE int fd = open_directory(directory);
    if (fd >= 0 && *synced == hash)
        return take_fd(&fd);
    *synced = 0;
    int result = fd == -ENOENT ? make_directories(directory, 0755) : MIN(fd, 0);
    if (result < 0 || (result = sync_ancestors(directory)) < 0)
        return result;
    *synced = hash;
    return open_directory(directory);
}

static int explain(const struct contact *contact, const char *path, int result, struct error *error)
{
    AUTO_FREE char *whole = path_join(contact->directory, path);
    return result < 0 ? FAIL_CODE(error, result, "%s", whole) : result;
}

static int look(struct contact *contact, const char *path, enum claim_kind claim UNUSED,
                struct finding *finding, struct error *error)
{
    struct stat status;
    AUTO_FREE char *whole = path_join(contact->directory, path);
    *finding = (struct finding){FOUND_NOTHING, 0};
    if (lstat(whole, &status) < 0)
        return errno == ENOENT ? 0 : explain(contact, path, last_error(), error);
    *finding =
        (struct finding){S_ISREG(status.st_mode) ? FOUND_FILE : FOUND_DIRECTORY, status.st_size};
    return 0;
}

static int holds(struct contact *contact, const char *path, const struct cargo *cargo,
                 struct error *error)
{
    AUTO_CLOSE int directory = reach_directory(contact, path);
    AUTO_CLOSE int fd =
        directory < 0 ? directory : open_beneath(directory, path_name(path), O_RDONLY | O_NONBLOCK);
    if (fd == -EACCES && directory >= 0) /* somebody else's */
        return 0;
    int result = fd < 0 ? fd : copy_is_same(cargo->fd, fd, contact->stopping);
    if (result > 0 && (fsync(fd) < 0 || fsync(directory) < 0))
        result = last_error();
    return explain(contact, path, result, error);
}

static bool is_limited(void)
{
    return getenv("RCLONE_BWLIMIT") || getenv("RCLONE_BWLIMIT_FILE");
}

/* On the spool's own disk no byte need move, unless the directory has an ACL for new files. */
static bool try_link(const struct cargo *cargo, int directory, const char *name)
{
    return cargo->is_spooled && !is_limited() &&
           fgetxattr(directory, "system.posix_acl_default", NULL, 0) < 0 &&
           linkat(AT_FDCWD, fd_path(cargo->fd).text, directory, name, AT_SYMLINK_FOLLOW) == 0;
}

static int fill(struct contact *contact, const struct cargo *cargo, int fd, const char *path,
                struct error *error)
{
    int result =
        is_limited()
            ? contact_copy_here(contact, cargo, fd, error)
            : explain(contact, path,
                      copy_bytes(cargo->fd, fd, cargo->status.st_size, contact->stopping), error);
    if (result < 0)
        return result;
    result = copy_is_same(cargo->fd, fd, contact->stopping);
    if (result == 0)
        return FAIL(error, -EIO, "the copy of %s differs from it", path);
    return explain(contact, path, result < 0 ? result : copy_finish(cargo->fd, fd, &cargo->status),
                   error);
}

static int put(struct contact *contact, const struct cargo *cargo,
               const struct consignment *consignment, struct error *error)
{
    const char *path = consignment->path;
    const char *temporary = path_name(consignment->temporary);
    AUTO_CLOSE int directory = reach_directory(contact, path);
    if (directory < 0 || (unlinkat(directory, temporary, 0) < 0 && errno != ENOENT))
        return explain(contact, path, directory < 0 ? directory : last_error(), error);
    int result = 0;
    if (!try_link(cargo, directory, temporary)) {
        AUTO_CLOSE int fd =
            checked_fd(openat(directory, temporary, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
        result = fd < 0 ? explain(contact, path, fd, error) : fill(contact, cargo, fd, path, error);
    }
    if (result == 0)
        result = explain(contact, path,
                         consignment->claim == NAME_IS_TORN
                             ? checked(renameat(directory, temporary, directory, path_name(path)))
                             : rename_exclusive(directory, temporary, directory, path_name(path)),
                         error);
    if (result < 0)
        (void)unlinkat(directory, temporary,
                       0); /* to give the space back; else the next try does */
    return result < 0 ? result
                      : explain(contact, path,
                                shared_sync_run(&known_of(contact, path)->names, directory,
                                                monotonic_ns()),
                                error);
}

static int put_empty(struct contact *contact, const char *path, struct error *error)
{
    AUTO_CLOSE int directory = reach_directory(contact, path);
    AUTO_CLOSE int fd = directory < 0
                            ? directory
                            : checked_fd(openat(directory, path_name(path),
                                                O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
    return explain(contact, path, fd < 0 && fd != -EEXIST ? fd : checked(fsync(directory)), error);
}

static int remove_file(struct contact *contact, const char *path, struct error *error)
{
    AUTO_FREE char *whole = path_join(contact->directory, path);
    if (unlink(whole) < 0)
        return errno == ENOENT ? 0 : explain(contact, path, last_error(), error);
    AUTO_CLOSE int directory = reach_directory(contact, path);
    return explain(contact, path, directory < 0 ? directory : checked(fsync(directory)), error);
}

const struct store_calls disk_store_calls = {look, holds, put, put_empty, remove_file};
