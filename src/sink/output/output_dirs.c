#include "sink/output/output_dirs.h"

#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/os/thread.h"
#include "base/text.h"
#include "sink/output/listers.h"

/* Marks a directory as the sink's. The mount hides all stored attributes with this prefix. */
#define MADE_NAME "user.completion.made"
/* Marks one that it keeps as closed as a directory in the sink. */
#define CLOSED_NAME "user.completion.closed"
/* Marks one of its own outside the source, which is never pruned. */
#define OUTSIDE_NAME "user.completion.outside"
#define PRIVATE_PREFIX "private-"

struct output_dirs {
    struct layout_paths paths;
    struct bus *bus; /* or NULL */
    bool leaves_no_mark;
    struct mutex lock;
    struct list pins;
    struct hash unsynced; /* the directories that have been made, until their names are durable */
};

struct output_dirs *output_dirs_new(struct layout_paths paths)
{
    struct output_dirs *dirs = NEW(struct output_dirs);
    dirs->paths = paths;
    mutex_init(&dirs->lock, LOCK_OUTPUT_DIRS);
    return dirs;
}

struct output_dirs *output_dirs_new_unmarked(struct layout_paths paths)
{
    struct output_dirs *dirs = output_dirs_new(paths);
    dirs->leaves_no_mark = true;
    return dirs;
}

struct output_dirs *output_dirs_new_announced(struct layout_paths paths, struct bus *bus)
{
    struct output_dirs *dirs = output_dirs_new(paths);
    dirs->bus = bus;
    return dirs;
}

void output_dirs_free(struct output_dirs *dirs)
{
    hash_free_named(&dirs->unsynced);
    free(dirs);
}

bool output_dirs_is_root(const struct output_dirs *dirs, const char *directory)
{
    return text_equals(directory, dirs->paths.source_path) ||
           text_equals(directory, dirs->paths.mountpoint);
}

static const char *inside_source(const struct layout_paths *paths, const char *directory)
{
    if (directory[0] != '/')
        return directory;
    const char *below_source = path_below(paths->source_path, directory);
    return below_source ? below_source : path_below(paths->mountpoint, directory);
}

char *output_dirs_locate(const struct output_dirs *dirs, const char *directory)
{
    const char *inside = inside_source(&dirs->paths, directory);
    return xstrdup(inside ? inside : directory);
}

char *output_dirs_absolute(const struct output_dirs *dirs, const char *path)
{
    return path_join(*path == '/' ? "" : dirs->paths.mountpoint, path);
}

const struct layout_paths *output_dirs_paths(const struct output_dirs *dirs)
{
    return &dirs->paths;
}

bool output_dirs_is_reserved(const struct output_dirs *dirs, const char *directory)
{
    return path_below(dirs->paths.sink_name, directory) ||
           path_below(dirs->paths.completed_name, directory) ||
           path_below(JOURNALS_NAME, directory);
}

int output_dirs_open(const struct output_dirs *dirs, const char *directory)
{
    if (directory[0] != '/')
        return open_beneath(dirs->paths.source, directory, O_RDONLY | O_DIRECTORY);
    AUTO_CLOSE int root = checked_fd(open("/", O_PATH | O_CLOEXEC));
    return root < 0 ? root : open_beneath(root, directory + 1, O_RDONLY | O_DIRECTORY);
}

/* Opens the nearest directory that is there, and cuts `*path` back to it. */
static int open_existing_start(const struct output_dirs *dirs, char **path)
{
    int fd = -1;
    while ((fd = output_dirs_open(dirs, *path)) == -ENOENT && strlen(*path) > (**path == '/')) {
        char *parent = path_directory(*path);
        free(*path);
        *path = parent;
    }
    return fd;
}

int output_dirs_device(const struct output_dirs *dirs, const char *directory, dev_t *device)
{
    struct stat status;
    AUTO_FREE char *existing = xstrdup(directory);
    AUTO_CLOSE int fd = open_existing_start(dirs, &existing);
    if (fd == -ENOTDIR && *path_name(directory)) { /* the template names one file */
        AUTO_FREE char *parent = path_directory(directory);
        fd = output_dirs_open(dirs, parent);
    }
    if (fd < 0)
        return fd;
    if (fstat(fd, &status) < 0)
        return last_error();
    *device = status.st_dev;
    return 0;
}

static void note_unsynced(struct output_dirs *dirs, const char *parent, const char *name)
{
    AUTO_FREE char *path = path_join(parent, name);
    GUARD(&dirs->lock);
    if (!hash_find_name(&dirs->unsynced, path))
        hash_insert_name(&dirs->unsynced, NEW(struct named), path);
}

char *private_dir_name(struct owner rights)
{
    return rights.mode == 0
               ? xasprintf(PRIVATE_PREFIX "%u", rights.uid)
               : xasprintf(PRIVATE_PREFIX "%u-%u-%o", rights.uid, rights.gid, 0700 | rights.mode);
}

static bool is_private_name(const char *name, struct owner *rights)
{
    const char *own = strrchr(name, '.') ? strrchr(name, '.') + 1 : name;
    if (!text_starts_with(own, PRIVATE_PREFIX))
        return false;
    char *rest = NULL;
    rights->uid = (uid_t)strtoul(own + strlen(PRIVATE_PREFIX), &rest, 10);
    rights->gid = *rest ? (gid_t)strtoul(rest + 1, &rest, 10) : (gid_t)-1;
    rights->mode = *rest ? (mode_t)strtoul(rest + 1, &rest, 8) & 055 : 0;
    AUTO_FREE char *again = private_dir_name(*rights);
    return text_equals(own, again);
}

/* With no `rights`, it gets its parent's. */
static int make_child(int parent, const char *name, const char *mark, const struct owner *rights,
                      bool *is_new)
{
    struct owner above;
    int found = listers_plain_owner(parent, &above);
    if (found < 0)
        return found;
    /* Below a directory such as /tmp, output is still not for everyone to change. */
    mode_t mode = above.mode & S_IWOTH ? 0755 : (above.mode & 0777) | S_IRWXU;
    int made = checked(mkdirat(parent, name, rights ? S_IRWXU : mode));
    if (made < 0 && made != -EEXIST)
        return made;
    *is_new = made == 0;
    AUTO_CLOSE int child = open_beneath(parent, name, O_RDONLY | O_DIRECTORY);
    struct stat own;
    if (child >= 0 && made == 0 && mark) /* with no mark, it counts as someone else's */
        (void)fsetxattr(child, mark, "", 0, 0);
    /* The checks are against another directory being swapped in under that name. */
    if (child >= 0 && made == 0 && rights) {
        int result = checked(fstat(child, &own));
        if (result == 0 && own.st_nlink <= 2 && rights_is_trusted(own.st_uid))
            result = rights_give_directory(child, rights->uid, rights->gid, rights->mode);
        return result < 0 ? result : take_fd(&child);
    }
    if (child < 0 || made < 0 || geteuid() != 0)
        return take_fd(&child);
    if (fstat(child, &own) < 0 || (own.st_nlink <= 2 && (own.st_mode & 0777 & ~mode) == 0 &&
                                   fchown(child, above.uid, above.gid) < 0 && errno != EPERM))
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

/* If it has to make the last directory, and there are `rights`, it gives it those. */
static int make(struct output_dirs *dirs, const char *directory, uid_t spender,
                const struct way *way, const struct owner *rights)
{
    PIN_OUTPUT_DIR(dirs, directory);
    AUTO_FREE char *existing = xstrdup(directory);
    AUTO_CLOSE int fd = open_existing_start(dirs, &existing);
    while (fd >= 0 && strlen(existing) < strlen(directory)) {
        const char *rest = directory + strlen(existing);
        rest += *rest == '/';
        AUTO_FREE char *name = xmemdup(rest, strcspn(rest, "/"));
        note_unsynced(dirs, existing, name); /* first, for a thread that finds it made */
        int room = check_room(fd, spender);
        if (room == 0)
            room = rights_make_closed(way, fd, name);
        const char *mark = dirs->leaves_no_mark ? NULL
                           : *directory == '/'  ? OUTSIDE_NAME
                                                : MADE_NAME;
        bool is_new = false;
        struct owner named;
        const struct owner *own = !dirs->leaves_no_mark && is_private_name(name, &named) ? &named
                                  : rest[strlen(name)]                                   ? NULL
                                                                                         : rights;
        int child = room < 0 ? room : make_child(fd, name, mark, own, &is_new);
        if (is_new && child >= 0 && own && own == rights) /* else it only keeps these rights */
            (void)fsetxattr(child, CLOSED_NAME, "", 0, 0);
        close_fd(&fd);
        fd = child;
        free(existing);
        existing = xmemdup(directory, (size_t)(rest - directory) + strlen(name));
        if (is_new && dirs->bus)
            bus_publish(dirs->bus,
                        &(struct event){.kind = EVENT_DIRECTORY_MADE, .path = existing, .fd = -1});
    }
    return take_fd(&fd);
}

int output_dirs_make_for(struct output_dirs *dirs, const char *directory, uid_t spender,
                         const struct way *way)
{
    return make(dirs, directory, spender, way, NULL);
}

int output_dirs_make(struct output_dirs *dirs, const char *directory, uid_t spender)
{
    return output_dirs_make_for(dirs, directory, spender, NULL);
}

/* Returns 1 if it is not the sink's, and more open. With `lasts` it is never pruned, since the
 * publishing of a file would then make it anew, and open. */
static int close_one(struct output_dirs *dirs, const char *path, struct owner rights, uid_t spender,
                     bool lasts)
{
    struct owner now;
    AUTO_CLOSE int fd = make(dirs, path, spender, NULL, &rights);
    int result = fd < 0 ? fd : listers_plain_owner(fd, &now);
    if (result < 0)
        return result;
    const bool is_prunable = fgetxattr(fd, MADE_NAME, NULL, 0) >= 0;
    const mode_t mode = now.mode & 055;
    if (!is_prunable && fgetxattr(fd, CLOSED_NAME, NULL, 0) < 0)
        return (mode & ~rights.mode) != 0 || ((mode & 050) && now.gid != rights.gid);
    if (is_prunable && lasts &&
        (fsetxattr(fd, CLOSED_NAME, "", 0, 0) < 0 || fremovexattr(fd, MADE_NAME) < 0) &&
        errno != ENODATA)
        return last_error();
    return mode == rights.mode && now.uid == rights.uid && now.gid == rights.gid
               ? 0
               : listers_set_plain_owner(fd, rights);
}

int output_dirs_close(struct output_dirs *dirs, const struct closed_dirs *closed, const char *path,
                      uid_t spender)
{
    int result = 0;
    for (size_t i = 0; closed && i < closed->count && result >= 0; i++) {
        AUTO_FREE char *directory = output_dirs_locate(dirs, closed->items[i].path);
        if (!path_below(directory, path) || (*directory == '/') != (*path == '/') ||
            output_dirs_is_reserved(dirs, path))
            continue;
        result = close_one(dirs, directory, closed->items[i].rights, spender, true);
        for (const char *rest; result > 0 && *(rest = path_below(directory, path));) {
            free(directory);
            directory = xmemdup(path, (size_t)(rest - path) + strcspn(rest, "/"));
            result = close_one(dirs, directory, closed->items[i].rights, spender, false);
        }
    }
    return MIN(result, 0);
}

static bool is_own(int directory)
{
    return fgetxattr(directory, MADE_NAME, NULL, 0) >= 0 ||
           fgetxattr(directory, CLOSED_NAME, NULL, 0) >= 0 ||
           fgetxattr(directory, OUTSIDE_NAME, NULL, 0) >= 0;
}

int output_dirs_hide_name(struct output_dirs *dirs, const char *directory, const char *name,
                          struct owner file, uid_t spender)
{
    if ((file.mode & 044) == 044 || output_dirs_is_reserved(dirs, directory))
        return 0;
    AUTO_CLOSE int fd = output_dirs_make(dirs, directory, spender);
    if (fd < 0)
        return fd;
    const bool shows_already = name && faccessat(fd, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
    return shows_already || !is_own(fd) ? 0 : listers_narrow(fd, file);
}

int output_dirs_hide_values(struct output_dirs *dirs, const char *path, size_t plain_levels,
                            struct owner file, uid_t spender)
{
    AUTO_FREE char *names = xstrdup(path);
    int result = 0;
    for (char *rest = names, *name; result == 0 && (name = strsep(&rest, "/"));) {
        if (is_private_name(name, &(struct owner){0})) /* which is not the template's */
            continue;
        if (plain_levels > 0) {
            plain_levels--;
            continue;
        }
        AUTO_FREE char *way = xmemdup(path, name > names ? MAX((size_t)(name - names) - 1, 1) : 0);
        AUTO_FREE char *directory = output_dirs_locate(dirs, way);
        if (*name)
            result = output_dirs_hide_name(dirs, directory, name, file, spender);
    }
    return result;
}

void output_dirs_pin(struct output_dir_pin *pin)
{
    GUARD(&pin->dirs->lock);
    list_append(&pin->dirs->pins, &pin->link);
}

void output_dirs_unpin(struct output_dir_pin *pin)
{
    GUARD(&pin->dirs->lock);
    list_remove(&pin->dirs->pins, &pin->link);
}

static bool remove_if_made(struct output_dirs *dirs, const char *parent, const char *directory)
{
    AUTO_CLOSE int above = output_dirs_open(dirs, parent);
    AUTO_CLOSE int own =
        above < 0 ? above : open_beneath(above, path_name(directory), O_RDONLY | O_DIRECTORY);
    if (own < 0 || fgetxattr(own, MADE_NAME, NULL, 0) < 0)
        return own == -ENOENT;
    GUARD(&dirs->lock);
    LIST_EACH (struct output_dir_pin, pin, &dirs->pins, link)
        if (path_below(directory, pin->directory))
            return false;
    return unlinkat(above, path_name(directory), AT_REMOVEDIR) == 0;
}

void output_dirs_prune(struct output_dirs *dirs, const char *directory)
{
    AUTO_FREE char *child = xstrdup(directory);
    for (bool gone = true; gone && *child;) {
        char *parent = path_directory(child);
        gone = remove_if_made(dirs, parent, child);
        free(child);
        child = parent;
    }
}

static bool is_unsynced(struct output_dirs *dirs, const char *directory)
{
    GUARD(&dirs->lock);
    return hash_find_name(&dirs->unsynced, directory) != NULL;
}

static void note_synced(struct output_dirs *dirs, const char *directory)
{
    GUARD(&dirs->lock);
    struct named *unsynced = hash_find_name(&dirs->unsynced, directory);
    if (!unsynced)
        return;
    hash_remove_name(&dirs->unsynced, unsynced);
    free(unsynced);
}

static int sync_directory(const struct output_dirs *dirs, const char *directory)
{
    AUTO_CLOSE int fd = output_dirs_open(dirs, directory);
    if (is_not_there(fd) || fd == -EACCES)
        return 0;
    return fd < 0 ? fd : checked(fsync(fd));
}

int output_dirs_sync_way(struct output_dirs *dirs, const char *directory)
{
    AUTO_FREE char *child = xstrdup(directory);
    int result = 0;
    while (result == 0 && strlen(child) > (child[0] == '/')) {
        char *parent = path_directory(child);
        if (is_unsynced(dirs, child) && (result = sync_directory(dirs, parent)) == 0)
            note_synced(dirs, child);
        free(child);
        child = parent;
    }
    return result;
}

int output_dirs_sync(struct output_dirs *dirs, const char *directory)
{
    int result = sync_directory(dirs, directory);
    return result < 0 ? result : output_dirs_sync_way(dirs, directory);
}

/* Any directory stands in for a part that is missing or in the source. No link is followed there,
 * and it may be under this mount, which nobody serves during a takeover. */
static int open_outside(int parent UNUSED, const char *name UNUSED, const char *path,
                        const void *paths)
{
    int fd = inside_source(paths, path) ? -1 : open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    return checked_fd(fd >= 0 ? fd : open("/", O_PATH | O_CLOEXEC));
}

int output_dirs_resolve_start(const struct output_dirs *dirs, char **start, struct error *error)
{
    /* What is behind the last slash may be cut short by a variable. */
    AUTO_FREE char *rest = xstrdup(path_name(*start));
    AUTO_FREE char *way = xmemdup(*start, strlen(*start) - strlen(rest));
    AUTO_FREE char *reached = NULL;
    AUTO_CLOSE int fd = rights_follow(way, (struct follower){open_outside, &dirs->paths}, &reached);
    struct stat link;
    if (fd == -ELOOP && lstat(reached, &link) == 0 && !rights_is_trusted(link.st_uid))
        return FAIL(error, fd,
                    "%s is a symbolic link of another user; write the path it stands for", reached);
    if (fd < 0)
        return FAIL_CODE(error, fd, "cannot resolve %s", reached);
    free(*start);
    *start = xasprintf("%s/%s", reached, rest);
    return 0;
}
