/* A store that is a directory on one of this machine's disks. rclone syncs nothing and keeps no
 * permissions, so it is written directly. */
#include "ship/delivery/remote_store.h"

#include <unistd.h>

#include "base/hash.h"
#include "base/os/copy.h"
#include "base/os/files.h"
#include "base/os/now.h"
#include "base/os/thread.h"

enum { SMALL_FILE = 256 << 10 };

static int open_directory_of(const struct remote_store *store, const char *path, bool makes,
                             const struct way *way)
{
    AUTO_FREE char *below = path_directory(path);
    AUTO_FREE char *directory = path_join(store->directory, below);
    return rights_open_directory(directory, makes, way);
}

static struct known_directory *known_of(struct remote_store *store, const char *path)
{
    return &store->known[hash_bytes(path, (size_t)(path_name(path) - path)) %
                         DIRECTORIES_REMEMBERED];
}

/* Opens the directory of a file, which is made if need be, and durable. */
static int reach_directory(struct remote_store *store, const char *path, const struct way *way)
{
    AUTO_FREE char *below = path_directory(path);
    AUTO_FREE char *directory = path_join(store->directory, below);
    const uint64_t hash = hash_text(directory);
    uint64_t *synced = &known_of(store, path)->hash;
    GUARD(&store->lock);
    AUTO_CLOSE int fd = open_directory_of(store, path, false, NULL);
    if (fd >= 0 && *synced == hash)
        return take_fd(&fd);
    *synced = 0;
    if (fd == -ENOENT)
        fd = open_directory_of(store, path, true, way);
    int result = fd < 0 ? fd : sync_ancestors(directory);
    if (result < 0)
        return result;
    *synced = hash;
    return take_fd(&fd);
}

static int explain(const struct remote_store *store, const char *path, int result,
                   struct error *error)
{
    AUTO_FREE char *whole = path_join(store->directory, path);
    if (result == -ELOOP)
        return FAIL(error, result, "%s: another user's symbolic link is on the way", whole);
    return result < 0 ? FAIL_CODE(error, result, "%s", whole) : result;
}

static int look(struct remote_store *store, const char *path, enum claim_kind claim UNUSED,
                struct finding *finding, struct error *error)
{
    struct stat status;
    AUTO_CLOSE int directory = open_directory_of(store, path, false, NULL);
    int result = directory < 0
                     ? directory
                     : checked(fstatat(directory, path_name(path), &status, AT_SYMLINK_NOFOLLOW));
    *finding = (struct finding){FOUND_NOTHING, 0};
    if (result < 0)
        return result == -ENOENT ? 0 : explain(store, path, result, error);
    *finding =
        (struct finding){S_ISREG(status.st_mode) ? FOUND_FILE : FOUND_DIRECTORY, status.st_size};
    return 0;
}

static int holds(struct remote_store *store, const char *path, const struct upload_source *source,
                 struct error *error)
{
    AUTO_CLOSE int directory = reach_directory(store, path, NULL);
    AUTO_CLOSE int fd =
        directory < 0 ? directory : open_beneath(directory, path_name(path), O_RDONLY | O_NONBLOCK);
    if (fd == -EACCES && directory >= 0) /* somebody else's */
        return 0;
    int result = fd < 0 ? fd : copy_is_same(source->fd, fd, store->stopping);
    if (result > 0 && (fsync(fd) < 0 || fsync(directory) < 0))
        result = last_error();
    return explain(store, path, result, error);
}

static int open_file(const struct remote_store *store, const char *path)
{
    AUTO_CLOSE int directory = open_directory_of(store, path, false, NULL);
    return directory < 0 ? directory
                         : open_beneath(directory, path_name(path), O_RDONLY | O_NONBLOCK);
}

static int read_range(struct remote_store *store, const char *path, struct byte_range range,
                      bool (*take)(void *context, struct slice bytes), void *context,
                      struct error *error)
{
    AUTO_CLOSE int fd = open_file(store, path);
    return explain(store, path,
                   fd < 0 ? fd : remote_store_read_here(store, fd, range, take, context), error);
}

static int read_back(struct remote_store *store, const char *path,
                     bool (*take)(void *context, struct slice bytes), void *context,
                     struct error *error)
{
    AUTO_CLOSE int fd = open_file(store, path);
    AUTO_CLOSE int directory = fd < 0 ? fd : reach_directory(store, path, NULL);
    if (directory < 0 || fsync(fd) < 0 || fsync(directory) < 0)
        return explain(store, path, directory < 0 ? directory : last_error(), error);
    return explain(store, path, remote_store_read_here(store, fd, WHOLE_FILE, take, context),
                   error);
}

/* A copy that rclone makes, to keep to its limit on bandwidth. */
struct limited_copy {
    struct remote_store *store;
    const struct upload_source *source;
    struct error *error;
    int result;
};

static int fill_by_rclone(const struct copy *copy, int to)
{
    struct limited_copy *limited = copy->context;
    limited->result = remote_store_copy_here(limited->store, limited->source, to, limited->error);
    return limited->result;
}

static int put(struct remote_store *store, const struct upload_source *source,
               const struct put_request *request, struct error *error)
{
    const char *path = request->path;
    const bool is_limited = getenv("RCLONE_BWLIMIT") || getenv("RCLONE_BWLIMIT_FILE");
    struct limited_copy limited = {store, source, error, 0};
    AUTO_CLOSE int directory = reach_directory(store, path, source->way);
    if (directory < 0)
        return explain(store, path, directory, error);
    struct shared_sync *names = &known_of(store, path)->names;
    const bool is_quick = source->status.st_size < SMALL_FILE && !is_limited;
    if (is_quick)
        shared_sync_expect(names);
    int result = copy_into_place(&(struct copy){.from = source->fd,
                                                .status = &source->status,
                                                .directory = directory,
                                                .temporary = path_name(request->temporary),
                                                .name = path_name(path),
                                                .replaces = request->claim == NAME_IS_TORN,
                                                .may_link = source->is_spooled && !is_limited,
                                                .compares = true,
                                                .spender = source->status.st_uid,
                                                .stopping = store->stopping,
                                                .fill = is_limited ? fill_by_rclone : NULL,
                                                .context = &limited});
    const int64_t named_at = monotonic_ns();
    if (is_quick)
        shared_sync_arrive(names);
    if (limited.result < 0)
        return limited.result;
    if (result == -EBADMSG)
        return FAIL(error, -EIO, "the copy of %s differs from it", path);
    if (result == 0)
        result = shared_sync_run(names, directory, named_at);
    return explain(store, path, result, error);
}

static int put_empty(struct remote_store *store, const char *path, const struct way *way,
                     struct error *error)
{
    AUTO_CLOSE int directory = reach_directory(store, path, way);
    AUTO_CLOSE int fd = directory < 0
                            ? directory
                            : checked_fd(openat(directory, path_name(path),
                                                O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
    return explain(store, path, fd < 0 && fd != -EEXIST ? fd : checked(fsync(directory)), error);
}

static int remove_file(struct remote_store *store, const char *path, struct error *error)
{
    AUTO_CLOSE int directory = open_directory_of(store, path, false, NULL);
    int result = directory < 0 ? directory : checked(unlinkat(directory, path_name(path), 0));
    return result == -ENOENT
               ? 0
               : explain(store, path, result < 0 ? result : checked(fsync(directory)), error);
}

const struct store_calls disk_store_calls = {look,      holds,       read_back, put,
                                             put_empty, remove_file, read_range};
