#include "sink/output/places.h"

#include <sys/statvfs.h>
#include <unistd.h>

#include "os/thread.h"
#include "util/text.h"

void places_init(struct places *places, struct layout_paths paths)
{
    *places = (struct places){.paths = paths};
    mutex_init(&places->lock);
    mutex_init(&places->syncing);
}

void places_destroy(struct places *places)
{
    strings_free(&places->unsynced);
}

static const char *inside_source(const struct layout_paths *paths, const char *directory)
{
    if (directory[0] != '/')
        return directory;
    const char *below_source = path_below(paths->source_path, directory);
    return below_source ? below_source : path_below(paths->mountpoint, directory);
}

char *places_locate(const struct places *places, const char *directory)
{
    const char *inside = inside_source(&places->paths, directory);
    return xstrdup(inside ? inside : directory);
}

bool places_is_reserved(const struct places *places, const char *directory)
{
    return path_below(places->paths.sink_name, directory) ||
           path_below(places->paths.completed_name, directory);
}

int places_open(const struct places *places, const char *directory)
{
    if (directory[0] != '/')
        return open_beneath(places->paths.source, directory, O_RDONLY | O_DIRECTORY);
    AUTO_CLOSE int root = checked_fd(open("/", O_PATH | O_CLOEXEC));
    return root < 0 ? root : open_beneath(root, directory + 1, O_RDONLY | O_DIRECTORY);
}

static int make_child(struct places *places, int parent, const char *parent_path, const char *name)
{
    struct stat above;
    if (fstat(parent, &above) < 0)
        return last_error();
    /* Below a directory such as /tmp, output is still not for everyone to change. */
    mode_t mode = above.st_mode & S_IWOTH ? 0755 : (above.st_mode & 0777) | S_IRWXU;
    int made = checked(mkdirat(parent, name, mode));
    if (made < 0 && made != -EEXIST)
        return made;
    mutex_lock(&places->lock);
    if (places->unsynced.count == 0 ||
        !text_equals(places->unsynced.items[places->unsynced.count - 1], parent_path))
        strings_add(&places->unsynced, parent_path);
    mutex_unlock(&places->lock);
    AUTO_CLOSE int child = open_beneath(parent, name, O_RDONLY | O_DIRECTORY);
    struct stat own;
    if (child < 0 || made < 0 || geteuid() != 0)
        return take_fd(&child);
    /* The check is against a directory of root's being swapped in under that name. */
    if (fstat(child, &own) < 0 || (own.st_nlink <= 2 && (own.st_mode & 0777 & ~mode) == 0 &&
                                   fchown(child, above.st_uid, above.st_gid) < 0 && errno != EPERM))
        return last_error();
    return take_fd(&child);
}

/* A new directory is not the spender's own, so the kernel would let it take root's reserve. */
static int check_room(int directory, uid_t spender)
{
    struct statvfs disk;
    if (spender == 0)
        return 0;
    if (fstatvfs(directory, &disk) < 0)
        return last_error();
    return disk.f_blocks > 0 && disk.f_bavail == 0 ? -ENOSPC : 0;
}

int places_make(struct places *places, const char *directory, uid_t spender)
{
    AUTO_FREE char *existing = xstrdup(directory);
    AUTO_CLOSE int fd = -1;
    while ((fd = places_open(places, existing)) == -ENOENT &&
           strlen(existing) > (existing[0] == '/')) {
        char *parent = path_directory(existing);
        free(existing);
        existing = parent;
    }
    while (fd >= 0 && strlen(existing) < strlen(directory)) {
        const char *rest = directory + strlen(existing);
        rest += *rest == '/';
        AUTO_FREE char *name = xmemdup(rest, strcspn(rest, "/"));
        int room = check_room(fd, spender);
        int child = room < 0 ? room : make_child(places, fd, existing, name);
        close_fd(&fd);
        fd = child;
        free(existing);
        existing = xmemdup(directory, (size_t)(rest - directory) + strlen(name));
    }
    return take_fd(&fd);
}

static char *next_unsynced(struct places *places)
{
    GUARD(&places->lock);
    return places->unsynced.count > 0 ? places->unsynced.items[--places->unsynced.count] : NULL;
}

int places_sync(struct places *places, int directory)
{
    int result = checked(fsync(directory));
    /* One at a time, so that no one returns while another is still syncing its parent. */
    GUARD(&places->syncing);
    for (char *next; result == 0 && (next = next_unsynced(places));) {
        AUTO_FREE char *path = next;
        AUTO_CLOSE int fd = places_open(places, path);
        result = fd == -ENOENT || fd == -ENOTDIR || fd == -ELOOP || fd == -EACCES ? 0
                 : fd < 0                                                         ? fd
                          : checked(fsync(fd));
        GUARD(&places->lock);
        if (result < 0)
            strings_add(&places->unsynced, path);
    }
    return result;
}

int places_resolve_start(const struct layout_paths *paths, char **start, struct error *error)
{
    AUTO_FREE char *copy = xstrdup(*start);
    AUTO_FREE char *resolved = xstrdup("/");
    char *rest = copy + 1;
    /* Below the source, no link is followed at all. What is behind the last slash may be cut short
     * by a variable. */
    while (strchr(rest, '/') && !inside_source(paths, resolved)) {
        AUTO_FREE char *next = path_join(resolved, strsep(&rest, "/"));
        struct stat status;
        bool is_link = lstat(next, &status) == 0 && S_ISLNK(status.st_mode);
        if (is_link && status.st_uid != 0 && status.st_uid != geteuid())
            return FAIL(error, -ELOOP,
                        "%s is a symbolic link of another user; write the path it stands for",
                        next);
        replace_string(&resolved, is_link ? NULL : next);
        int result = is_link ? path_resolve(next, &resolved) : 0;
        if (result < 0)
            return FAIL_CODE(error, result, "cannot resolve %s", next);
    }
    free(*start);
    *start = xasprintf("%s/%s", resolved, rest);
    return 0;
}
