#include "cli/cat/changes.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/os/lease.h"
#include "base/os/log.h"
#include "base/os/mounts.h"
#include "base/os/passing.h"
#include "base/os/wakeup.h"
#include "base/text.h"
#include "base/time/uuid.h"
#include "cli/client.h"
#include "mount/common/attribute_names.h"

struct watch {
    struct named path;
    int number;
};

/* One instance: for all that one mount covers, or for the rest. */
struct watch_group {
    const char *mount;
    int fd;
    struct hash by_path, by_number;
};

static void clear_group(struct watch_group *group)
{
    close_fd(&group->fd);
    hash_free_named(&group->by_path);
    hash_free_items(&group->by_number);
}

static void forget(struct watch_group *group, int number)
{
    struct watch *watch = hash_take(&group->by_number, (uint64_t)number);
    if (watch)
        hash_remove_name(&group->by_path, &watch->path);
    free(watch);
}

static void remember(struct watch_group *group, const char *path, int number)
{
    forget(group, number);
    struct watch *watch = NEW(struct watch);
    watch->number = number;
    hash_insert_name(&group->by_path, &watch->path, path);
    hash_put(&group->by_number, (uint64_t)number, watch);
}

static bool is_in_group(const struct log_directory *directory, const struct watch_group *group)
{
    return directory->mount && group->mount ? text_equals(directory->mount, group->mount)
                                            : directory->mount == group->mount;
}

static bool is_unwatched(const struct log_directory *directory, const struct watch_group *group)
{
    return is_in_group(directory, group) && !hash_find_name(&group->by_path, directory->path);
}

static int watch_directly(struct watch_group *group, const char *path)
{
    AUTO_CLOSE int directory = checked_fd(open(path, O_PATH | O_DIRECTORY | O_CLOEXEC));
    if (directory >= 0 && group->fd < 0)
        group->fd = checked_fd(inotify_init1(IN_CLOEXEC | IN_NONBLOCK));
    if (directory < 0 || group->fd < 0)
        return MIN(directory, group->fd);
    const int number = checked_fd(inotify_add_watch(group->fd, path, WATCHED_EVENTS));
    if (number >= 0)
        remember(group, path, number);
    return number < 0 ? number : has_unseen_writers(directory) ? -EREMOTE : 0;
}

static int watch_step(struct watch_group *group, const char *path, uint64_t token, char flag)
{
    AUTO_FREE char *name = xasprintf(WATCH_PREFIX "%" PRIx64 ".%c", token, flag);
    AUTO_FREE char *number = client_attribute(path, name);
    if (!number)
        return last_error();
    remember(group, path, (int)strtol(number, NULL, 10));
    return 0;
}

/* An instance that has been passed on takes no more watches, so all are made anew. */
static int watch_by_mount(struct watch_group *group, const struct logs *logs, const char *first)
{
    uint64_t token = 0;
    uid_t owner = 0;
    AUTO_FREE char *mountpoint = NULL;
    random_bytes(&token, sizeof token);
    AUTO_FREE char *address = xasprintf(WATCH_ADDRESS "%" PRIx64, token);
    AUTO_CLOSE int socket = passing_listen(address);
    int result = socket < 0 ? socket : mount_find(group->mount, &mountpoint, &owner, &(gid_t){0});
    if (result < 0)
        return socket < 0 ? socket : -ENODATA;
    clear_group(group);
    result = watch_step(group, first, token, WATCH_FIRST);
    for (size_t i = 0; result == 0 && i < logs->directories.count; i++)
        if (is_unwatched(&logs->directories.items[i], group))
            result = watch_step(group, logs->directories.items[i].path, token, '-');
    if (result == 0)
        result = watch_step(group, first, token, WATCH_LAST);
    group->fd = result < 0 ? result : passing_receive(socket, owner);
    if (group->fd >= 0)
        return 0;
    result = group->fd;
    clear_group(group);
    return result;
}

/* Sets `has_new` also for a directory that has just gone, or a server that was just replaced. */
static int watch_group(struct watch_group *group, const struct logs *logs, bool *has_new)
{
    int failure = 0;
    for (size_t i = 0; i < logs->directories.count; i++) {
        const char *path = logs->directories.items[i].path;
        if (!is_unwatched(&logs->directories.items[i], group))
            continue;
        int result = group->mount ? watch_by_mount(group, logs, path) : -ENODATA;
        const bool is_direct = result == -ENODATA; /* as while it is unmounted */
        result = is_direct ? watch_directly(group, path) : result;
        if (result == 0 || result == -ECANCELED || is_not_there(result))
            *has_new = true;
        else if (result != -EACCES) /* which the search has said */
            failure = result;
        if (!is_direct)
            break;
    }
    return failure;
}

static void add_group(struct changes *changes, const struct log_directory *directory)
{
    for (size_t i = 0; i < changes->groups.count; i++)
        if (is_in_group(directory, changes->groups.items[i]))
            return;
    struct watch_group *group = NEW(struct watch_group);
    *group = (struct watch_group){.mount = directory->mount, .fd = -1};
    ARRAY_PUSH(&changes->groups, group);
}

bool changes_watch(struct changes *changes, const struct logs *logs, bool awaits_mount)
{
    bool has_new = false;
    int failure = 0;
    if (!awaits_mount)
        close_fd(&changes->mounts);
    else if (changes->mounts < 0) /* with no /proc, no mount could be found either */
        changes->mounts = open("/proc/self/mountinfo", O_RDONLY | O_CLOEXEC);
    for (size_t i = 0; i < logs->directories.count; i++)
        add_group(changes, &logs->directories.items[i]);
    for (size_t i = 0; i < changes->groups.count; i++) {
        const int result = watch_group(changes->groups.items[i], logs, &has_new);
        changes->is_remote |= result == -EREMOTE;
        failure = result < 0 && result != -EREMOTE ? result : failure;
    }
    const bool warns = failure < 0 && failure != -ENOTCONN && failure != -ECONNABORTED;
    if (warns && !changes->has_warned)
        log_warning("cannot watch for changes, so they are looked for again and again: %s",
                    failure == -ENOSPC ? "fs.inotify.max_user_watches is reached"
                                       : error_text(failure));
    changes->has_warned |= warns;
    changes->is_deaf = changes->is_remote || failure < 0;
    return has_new;
}

static void take_event(struct watch_group *group, const struct inotify_event *event,
                       struct news *news)
{
    const struct watch *watch = hash_get(&group->by_number, (uint64_t)event->wd);
    const bool is_naming = event->mask & (IN_CREATE | IN_DELETE | IN_MOVE);
    /* The kernel shows a file that has no name as '#' and its inode; see routes_note_areas. */
    const bool is_call = event->len > 0 && event->name[0] == '#' && event->mask & IN_CLOSE_WRITE;
    news->needs_search |= event->mask & (IN_Q_OVERFLOW | IN_IGNORED | IN_MOVE_SELF) ||
                          (event->mask & IN_ISDIR && is_naming) || is_call;
    if (event->mask & (IN_IGNORED | IN_MOVE_SELF))
        forget(group, event->wd);
    else if (watch && event->len > 0 && !(event->mask & IN_ISDIR)) {
        AUTO_FREE char *path = path_join(watch->path.name, event->name);
        news->has_names |= is_naming && !is_temporary(path);
        if (event->mask & (IN_DELETE | IN_MOVED_FROM) || hash_get(&news->hashes, hash_text(path)))
            return;
        hash_put(&news->hashes, hash_text(path), news);
        strings_add(&news->paths, path);
    }
}

static void read_events(struct watch_group *group, struct news *news)
{
    _Alignas(struct inotify_event) char bytes[65536];
    const ssize_t size = read(group->fd, bytes, sizeof bytes);
    news->needs_search |= size < 0 && errno != EAGAIN && errno != EINTR;
    for (ssize_t at = 0; at < size;) {
        const struct inotify_event *event = (const void *)(bytes + at);
        take_event(group, event, news);
        at += (ssize_t)(sizeof *event + event->len);
    }
}

bool changes_wait(struct changes *changes, int stop, int64_t deadline, struct news *news)
{
    const size_t count = changes->groups.count;
    AUTO_FREE struct pollfd *watches = xcalloc(count + 3, sizeof *watches);
    for (size_t i = 0; i < count; i++)
        watches[i] = (struct pollfd){.fd = changes->groups.items[i]->fd, .events = POLLIN};
    watches[count] = (struct pollfd){.fd = stop, .events = POLLIN};
    watches[count + 1] = (struct pollfd){.fd = STDOUT_FILENO};
    watches[count + 2] = (struct pollfd){.fd = changes->mounts, .events = POLLPRI};
    poll_until(watches, count + 3, deadline);
    news->needs_search |= watches[count + 2].revents != 0;
    for (size_t i = 0; i < count; i++)
        if (watches[i].revents)
            read_events(changes->groups.items[i], news);
    return !watches[count].revents && !watches[count + 1].revents;
}

void changes_free(struct changes *changes)
{
    close_fd(&changes->mounts);
    for (size_t i = 0; i < changes->groups.count; i++) {
        clear_group(changes->groups.items[i]);
        free(changes->groups.items[i]);
    }
    free((void *)changes->groups.items);
}

void news_free(struct news *news)
{
    strings_free(&news->paths);
    hash_free_items(&news->hashes);
}
