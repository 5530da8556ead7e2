#include "sink/output/places.h"

#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "os/thread.h"
#include "util/hash.h"
#include "util/text.h"

/* Marks a directory as the sink's. The mount hides all stored attributes with this prefix. */
#define MADE_NAME "user.completion.made"

enum { MOST_LINKS = 40 }; /* as in the kernel */

struct places {
    struct layout_paths paths;
    struct bus *bus; /* or NULL */
    bool leaves_no_mark;
    pthread_mutex_t lock;
    struct list pins;
    struct hash unsynced; /* the directories that have been made, until their names are durable */
};

struct places *places_new(struct layout_paths paths)
{
    struct places *places = NEW(struct places);
    places->paths = paths;
    mutex_init(&places->lock);
    return places;
}

struct places *places_new_unmarked(struct layout_paths paths)
{
    struct places *places = places_new(paths);
    places->leaves_no_mark = true;
    return places;
}

struct places *places_new_announced(struct layout_paths paths, struct bus *bus)
{
    struct places *places = places_new(paths);
    places->bus = bus;
    return places;
}

void places_free(struct places *places)
{
    hash_free_named(&places->unsynced);
    free(places);
}

bool places_is_root(const struct places *places, const char *directory)
{
    return text_equals(directory, places->paths.source_path) ||
           text_equals(directory, places->paths.mountpoint);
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

char *places_absolute(const struct places *places, const char *path)
{
    return path_join(*path == '/' ? "" : places->paths.mountpoint, path);
}

bool places_is_reserved(const struct places *places, const char *directory)
{
    return path_below(places->paths.sink_name, directory) ||
           path_below(places->paths.completed_name, directory) ||
           path_below(JOURNALS_NAME, directory);
}

int places_open(const struct places *places, const char *directory)
{
    if (directory[0] != '/')
        return open_beneath(places->paths.source, directory, O_RDONLY | O_DIRECTORY);
    AUTO_CLOSE int root = checked_fd(open("/", O_PATH | O_CLOEXEC));
    return root < 0 ? root : open_beneath(root, directory + 1, O_RDONLY | O_DIRECTORY);
}

/* Opens the nearest directory that is there, and cuts `*path` back to it. */
static int open_existing_start(const struct places *places, char **path)
{
    int fd = -1;
    while ((fd = places_open(places, *path)) == -ENOENT && strlen(*path) > (**path == '/')) {
        char *parent = path_directory(*path);
        free(*path);
        *path = parent;
    }
    return fd;
}

int places_device(const struct places *places, const char *directory, dev_t *device)
{
    struct stat status;
    AUTO_FREE char *existing = xstrdup(directory);
    AUTO_CLOSE int fd = open_existing_start(places, &existing);
    if (fd == -ENOTDIR && *path_name(directory)) { /* the template names one file */
        AUTO_FREE char *parent = path_directory(directory);
        fd = places_open(places, parent);
    }
    if (fd < 0)
        return fd;
    if (fstat(fd, &status) < 0)
        return last_error();
    *device = status.st_dev;
    return 0;
}

static void note_unsynced(struct places *places, const char *parent, const char *name)
{
    AUTO_FREE char *path = path_join(parent, name);
    GUARD(&places->lock);
    if (!hash_find_name(&places->unsynced, path))
        hash_insert_name(&places->unsynced, NEW(struct named), path);
}

static int make_child(int parent, const char *name, bool marked, bool *is_new)
{
    struct stat above;
    if (fstat(parent, &above) < 0)
        return last_error();
    /* Below a directory such as /tmp, output is still not for everyone to change. */
    mode_t mode = above.st_mode & S_IWOTH ? 0755 : (above.st_mode & 0777) | S_IRWXU;
    int made = checked(mkdirat(parent, name, mode));
    if (made < 0 && made != -EEXIST)
        return made;
    *is_new = made == 0;
    AUTO_CLOSE int child = open_beneath(parent, name, O_RDONLY | O_DIRECTORY);
    struct stat own;
    if (child >= 0 && made == 0 && marked) /* with no mark, it is only never pruned */
        (void)fsetxattr(child, MADE_NAME, "", 0, 0);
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
    PIN_PLACE(places, directory);
    AUTO_FREE char *existing = xstrdup(directory);
    AUTO_CLOSE int fd = open_existing_start(places, &existing);
    while (fd >= 0 && strlen(existing) < strlen(directory)) {
        const char *rest = directory + strlen(existing);
        rest += *rest == '/';
        AUTO_FREE char *name = xmemdup(rest, strcspn(rest, "/"));
        note_unsynced(places, existing, name); /* first, for a thread that finds it made */
        int room = check_room(fd, spender);
        bool marked = directory[0] != '/' && !places->leaves_no_mark;
        bool is_new = false;
        int child = room < 0 ? room : make_child(fd, name, marked, &is_new);
        close_fd(&fd);
        fd = child;
        free(existing);
        existing = xmemdup(directory, (size_t)(rest - directory) + strlen(name));
        if (is_new && places->bus)
            bus_publish(places->bus,
                        &(struct event){.kind = EVENT_DIRECTORY_MADE, .path = existing, .fd = -1});
    }
    return take_fd(&fd);
}

void places_pin(struct place_pin *pin)
{
    GUARD(&pin->places->lock);
    list_append(&pin->places->pins, &pin->link);
}

void places_unpin(struct place_pin *pin)
{
    GUARD(&pin->places->lock);
    list_remove(&pin->places->pins, &pin->link);
}

static bool remove_if_made(struct places *places, const char *parent, const char *directory)
{
    AUTO_CLOSE int above = places_open(places, parent);
    AUTO_CLOSE int own =
        above < 0 ? above : open_beneath(above, path_name(directory), O_RDONLY | O_DIRECTORY);
    if (own < 0 || fgetxattr(own, MADE_NAME, NULL, 0) < 0)
        return own == -ENOENT;
    GUARD(&places->lock);
    LIST_EACH (struct place_pin, pin, &places->pins, link)
        if (path_below(directory, pin->directory))
            return false;
    return unlinkat(above, path_name(directory), AT_REMOVEDIR) == 0;
}

void places_prune(struct places *places, const char *directory)
{
    AUTO_FREE char *child = xstrdup(directory);
    for (bool gone = true; gone && *child;) {
        char *parent = path_directory(child);
        gone = remove_if_made(places, parent, child);
        free(child);
        child = parent;
    }
}

static bool is_unsynced(struct places *places, const char *directory)
{
    GUARD(&places->lock);
    return hash_find_name(&places->unsynced, directory) != NULL;
}

static void note_synced(struct places *places, const char *directory)
{
    GUARD(&places->lock);
    struct named *unsynced = hash_find_name(&places->unsynced, directory);
    if (!unsynced)
        return;
    hash_remove_name(&places->unsynced, unsynced);
    free(unsynced);
}

static int sync_directory(const struct places *places, const char *directory)
{
    AUTO_CLOSE int fd = places_open(places, directory);
    if (is_not_there(fd) || fd == -EACCES)
        return 0;
    return fd < 0 ? fd : checked(fsync(fd));
}

int places_sync_way(struct places *places, const char *directory)
{
    AUTO_FREE char *child = xstrdup(directory);
    int result = 0;
    while (result == 0 && strlen(child) > (child[0] == '/')) {
        char *parent = path_directory(child);
        if (is_unsynced(places, child) && (result = sync_directory(places, parent)) == 0)
            note_synced(places, child);
        free(child);
        child = parent;
    }
    return result;
}

int places_sync(struct places *places, const char *directory)
{
    int result = sync_directory(places, directory);
    return result < 0 ? result : places_sync_way(places, directory);
}

/* Returns 1 with a link's target, or 0 for anything else. The source is not looked at: no link is
 * followed there, and it may be under this mount, which nobody serves during a takeover. */
static int read_trusted_link(const struct places *places, const char *path, char target[PATH_MAX],
                             struct error *error)
{
    struct stat status;
    if (inside_source(&places->paths, path) || lstat(path, &status) < 0 || !S_ISLNK(status.st_mode))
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

int places_resolve_start(const struct places *places, char **start, struct error *error)
{
    AUTO_FREE char *remaining = xstrdup(*start);
    AUTO_FREE char *resolved = xstrdup("/");
    char *rest = remaining;
    /* What is behind the last slash may be cut short by a variable. */
    for (int links = 0; strchr(rest, '/');) {
        AUTO_FREE char *next = step_into(resolved, strsep(&rest, "/"));
        char target[PATH_MAX] = "";
        int is_link = read_trusted_link(places, next, target, error);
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
