#include "mount/common/watches.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/os/lease.h"
#include "base/os/passing.h"
#include "base/text.h"
#include "mount/common/locate.h"

/* An instance that is not complete yet. One that its caller has left gives way to later ones. */
struct unsent {
    int fd;
    uid_t user;
    uint64_t token;
};

struct watches {
    struct mutex lock;
    struct unsent unsent[32];
    size_t next;
};

struct watches *watches_new(void)
{
    struct watches *watches = NEW(struct watches);
    mutex_init(&watches->lock, LOCK_UNSENT_WATCHES);
    for (size_t i = 0; i < COUNT_OF(watches->unsent); i++)
        watches->unsent[i].fd = -1;
    return watches;
}

void watches_free(struct watches *watches)
{
    for (size_t i = 0; watches && i < COUNT_OF(watches->unsent); i++)
        close_fd(&watches->unsent[i].fd);
    free(watches);
}

static int take_unsent(struct watches *watches, uid_t user, uint64_t token)
{
    GUARD(&watches->lock);
    for (size_t i = 0; i < COUNT_OF(watches->unsent); i++) {
        struct unsent *unsent = &watches->unsent[i];
        if (unsent->fd >= 0 && unsent->user == user && unsent->token == token)
            return take_fd(&unsent->fd);
    }
    return -ECANCELED;
}

/* Returns the instance that gives way, or a negative number. */
static int keep_unsent(struct watches *watches, struct unsent unsent)
{
    GUARD(&watches->lock);
    const size_t count = COUNT_OF(watches->unsent);
    for (size_t i = 0; i < count && watches->unsent[watches->next].fd >= 0; i++)
        watches->next = (watches->next + 1) % count;
    const int pushed_out = watches->unsent[watches->next].fd;
    watches->unsent[watches->next] = unsent;
    watches->next = (watches->next + 1) % count;
    return pushed_out;
}

/* The kernel has checked that the caller may read the directory, which is all that inotify asks. */
int watches_add(fuse_req_t request, struct node *directory, const char *step, struct buffer *value)
{
    struct vfs *vfs = vfs_of(request);
    const uid_t user = fuse_req_ctx(request)->uid;
    AUTO_LOCATED struct located located = LOCATED_NONE;
    char *flags = NULL;
    const uint64_t token = strtoull(step, &flags, 16);
    if (*flags != '.' || node_area(directory) != AREA_MIRROR)
        return -ENODATA;
    int result = locate(vfs, directory, LOCATE_FD, &located);
    if (result < 0 || !S_ISDIR(located.file.status.stat.st_mode))
        return result < 0 ? result : -ENODATA;
    if (has_unseen_writers(located.file.fd))
        return -EREMOTE;
    AUTO_CLOSE int fd = strchr(flags, WATCH_FIRST) ? credentials_make_inotify(user)
                                                   : take_unsent(vfs->watches, user, token);
    int number =
        fd < 0 ? fd
               : checked_fd(inotify_add_watch(fd, fd_path(located.file.fd).text, WATCHED_EVENTS));
    if (number < 0)
        return number;
    buffer_printf(value, "%d", number);
    if (!strchr(flags, WATCH_LAST)) {
        /* It is closed under no lock, since that is slow. */
        close_fd(&(int){keep_unsent(vfs->watches, (struct unsent){take_fd(&fd), user, token})});
        return 0;
    }
    AUTO_FREE char *address = xasprintf(WATCH_ADDRESS "%" PRIx64, token);
    return passing_send(address, fd);
}
