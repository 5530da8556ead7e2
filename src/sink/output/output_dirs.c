#include "sink/output/output_dirs.h"

#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/os/thread.h"
#include "base/text.h"

/* Marks a directory as the sink's. The mount hides all stored attributes with this prefix. */
#define MADE_NAME "user.completion.made"
/* Marks one that it keeps as closed as a directory in the sink. */
#define CLOSED_NAME "user.completion.closed"
#define PRIVATE_PREFIX "private-"

enum { MOST_LINKS = 40 }; /* as in the kernel */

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
static int make_child(int parent, const char *name, bool marked, const struct owner *rights,
                      bool *is_new)
{
    struct stat above;
    if (fstat(parent, &above) < 0)
        return last_error();
    /* Below a directory such as /tmp, output is still not for everyone to change. */
    mode_t mode = above.st_mode & S_IWOTH ? 0755 : (above.st_mode & 0777) | S_IRWXU;
    int made = checked(mkdirat(parent, name, rights ? S_IRWXU : mode));
    if (made < 0 && made != -EEXIST)
        return made;
    *is_new = made == 0;
    AUTO_CLOSE int child = open_beneath(parent, name, O_RDONLY | O_DIRECTORY);
    struct stat own;
    if (child >= 0 && made == 0 && marked) /* with no mark, it is only never pruned */
        (void)fsetxattr(child, MADE_NAME, "", 0, 0);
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
        bool marked = directory[0] != '/' && !dirs->leaves_no_mark;
        bool is_new = false;
        struct owner named;
        const struct owner *own = !dirs->leaves_no_mark && is_private_name(name, &named) ? &named
                                  : rest[strlen(name)]                                   ? NULL
                                                                                         : rights;
        int child = room < 0 ? room : make_child(fd, name, marked, own, &is_new);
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
    struct stat status;
    AUTO_CLOSE int fd = make(dirs, path, spender, NULL, &rights);
    if (fd < 0 || fstat(fd, &status) < 0)
        return fd < 0 ? fd : last_error();
    const bool is_prunable = fgetxattr(fd, MADE_NAME, NULL, 0) >= 0;
    const mode_t mode = status.st_mode & 055;
    if (!is_prunable && fgetxattr(fd, CLOSED_NAME, NULL, 0) < 0)
        return (mode & ~rights.mode) != 0 || ((mode & 050) && status.st_gid != rights.gid);
    if (is_prunable && lasts &&
        (fsetxattr(fd, CLOSED_NAME, "", 0, 0) < 0 || fremovexattr(fd, MADE_NAME) < 0) &&
        errno != ENODATA)
        return last_error();
    return mode == rights.mode && status.st_uid == rights.uid && status.st_gid == rights.gid
               ? 0
               : rights_give_directory(fd, rights.uid, rights.gid, rights.mode);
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

/* Returns 1 with a link's target, or 0 for anything else. The source is not looked at: no link is
 * followed there, and it may be under this mount, which nobody serves during a takeover. */
static int read_trusted_link(const struct output_dirs *dirs, const char *path,
                             char target[PATH_MAX], struct error *error)
{
    struct stat status;
    if (inside_source(&dirs->paths, path) || lstat(path, &status) < 0 || !S_ISLNK(status.st_mode))
        return 0;
    if (status.st_uid != 0 && status.st_uid != geteuid())
        return FAIL(error, -ELOOP,
                    "%s is a symbolic link of another user; write the path it stands for", path);
    ssize_t size = readlink(path, target, PATH_MAX - 1);
    if (size < 0)
        return FAIL_CODE(error, last_error(), "cannot resolve %s", path);
    target[size] = '\0';
    return 1;
}

static char *step_into(const char *directory, const char *name)
{
    if (text_equals(name, ".."))
        return path_directory(directory);
    return *name && !is_dot_name(name) ? path_join(directory, name) : xstrdup(directory);
}

int output_dirs_resolve_start(const struct output_dirs *dirs, char **start, struct error *error)
{
    AUTO_FREE char *remaining = xstrdup(*start);
    AUTO_FREE char *resolved = xstrdup("/");
    char *rest = remaining;
    /* What is behind the last slash may be cut short by a variable. */
    for (int links = 0; strchr(rest, '/');) {
        AUTO_FREE char *next = step_into(resolved, strsep(&rest, "/"));
        char target[PATH_MAX] = "";
        int is_link = read_trusted_link(dirs, next, target, error);
        if (is_link < 0)
            return is_link;
        if (!is_link) {
            replace_string(&resolved, next);
            continue;
        }
        if (++links > MOST_LINKS)
            return FAIL_CODE(error, -ELOOP, "cannot resolve %s", next);
        if (target[0] == '/')
            replace_string(&resolved, "/");
        rest = xasprintf("%s/%s", target, rest);
        free(remaining);
        remaining = rest;
    }
    free(*start);
    *start = xasprintf("%s/%s", resolved, rest);
    return 0;
}
