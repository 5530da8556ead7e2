#include "daemon/followers.h"

#include "os/files.h"
#include "os/thread.h"
#include "os/wakeup.h"
#include "time/timestamp.h"
#include "util/list.h"

enum { LARGEST_BACKLOG = 16 * 1024 * 1024 };

struct follower {
    struct list_link link;
    struct buffer backlog;
    int wakeup;
    bool overrun, sending;
};

struct followers {
    const struct clock *clock;
    pthread_mutex_t lock;
    struct list all;
    bool ended;
};

void followers_free(struct followers *followers)
{
    free(followers);
}

static void announce(const struct event *event, void *context)
{
    struct followers *followers = context;
    GUARD(&followers->lock);
    if (followers->all.count == 0)
        return;
    json_auto_t *object = json_object();
    json_put(object, "event",
             json_text(event->kind == EVENT_PUBLISHED ? "published" : "completed"));
    json_put(object, "path", json_text(event->path));
    json_put(object, "size", json_integer(event->size));
    json_put(object, "time", json_time(clock_now(followers->clock)));
    AUTO_FREE char *line = json_line(object);
    LIST_EACH (struct follower, follower, &followers->all, link) {
        if (follower->backlog.size == 0)
            wakeup_send(follower->wakeup);
        follower->overrun |= follower->backlog.size > LARGEST_BACKLOG;
        if (!follower->overrun)
            buffer_add_text(&follower->backlog, line);
    }
}

struct followers *followers_new(const struct clock *clock, struct bus *bus)
{
    struct followers *followers = NEW(struct followers);
    followers->clock = clock;
    mutex_init(&followers->lock);
    bus_subscribe(bus, EVENT_PUBLISHED, announce, followers);
    bus_subscribe(bus, EVENT_COMPLETED, announce, followers);
    return followers;
}

struct follower *followers_add(struct followers *followers)
{
    struct follower *follower = NEW(struct follower);
    follower->wakeup = wakeup_new();
    GUARD(&followers->lock);
    list_append(&followers->all, &follower->link);
    return follower;
}

/* False if these are its last. */
static bool take_backlog(struct followers *followers, struct follower *follower,
                         struct buffer *lines)
{
    GUARD(&followers->lock);
    wakeup_clear(follower->wakeup);
    follower->sending = true;
    *lines = follower->backlog;
    follower->backlog = (struct buffer){0};
    if (follower->overrun)
        buffer_add_text(lines,
                        "{\"error\":\"events were lost, because they were read too slowly\"}\n");
    else if (followers->ended)
        buffer_add_text(lines, "{\"ended\":true}\n");
    return !follower->overrun && !followers->ended;
}

void followers_send(struct followers *followers, struct follower *follower,
                    const struct channel *channel)
{
    for (bool more = true; more;) {
        AUTO_BUFFER struct buffer lines = {0};
        more = take_backlog(followers, follower, &lines);
        more &= write_all(channel->fd, lines.data, lines.size) == 0;
        struct pollfd watches[] = {{.fd = channel->fd, .events = POLLIN},
                                   {.fd = follower->wakeup, .events = POLLIN}};
        if (more)
            poll_until(watches, COUNT_OF(watches), NEVER);
        more &= !watches[0].revents;
    }
    GUARD(&followers->lock);
    list_remove(&followers->all, &follower->link);
    close_fd(&follower->wakeup);
    buffer_free(&follower->backlog);
    free(follower);
}

void followers_end(struct followers *followers)
{
    GUARD(&followers->lock);
    followers->ended = true;
    LIST_EACH (struct follower, follower, &followers->all, link)
        wakeup_send(follower->wakeup);
}

size_t followers_count(struct followers *followers)
{
    size_t count = 0;
    GUARD(&followers->lock);
    LIST_EACH (struct follower, follower, &followers->all, link)
        count += follower->sending;
    return count;
}
