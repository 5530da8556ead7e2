#include "daemon/events.h"

#include "os/files.h"
#include "os/thread.h"
#include "os/wakeup.h"
#include "util/list.h"

enum { LARGEST_BACKLOG = 16 * 1024 * 1024 };

struct follower {
    struct list_link link;
    struct buffer backlog;
    int wakeup;
    bool overrun, sending;
};

struct events {
    const struct clock *clock;
    pthread_mutex_t lock;
    struct list followers;
    bool ended;
};

struct events *events_new(const struct clock *clock)
{
    struct events *events = NEW(struct events);
    events->clock = clock;
    mutex_init(&events->lock);
    return events;
}

void events_free(struct events *events)
{
    free(events);
}

void events_announce(struct events *events, const char *event, const char *path, int64_t size)
{
    GUARD(&events->lock);
    if (events->followers.count == 0)
        return;
    json_auto_t *object = json_object();
    json_put(object, "event", json_text(event));
    json_put(object, "path", json_text(path));
    json_put(object, "size", json_integer(size));
    json_put(object, "time", json_time(clock_now(events->clock)));
    AUTO_FREE char *line = json_line(object);
    LIST_EACH (struct follower, follower, &events->followers, link) {
        if (follower->backlog.size == 0)
            wakeup_send(follower->wakeup);
        follower->overrun |= follower->backlog.size > LARGEST_BACKLOG;
        if (!follower->overrun)
            buffer_add_text(&follower->backlog, line);
    }
}

struct follower *events_follow(struct events *events)
{
    struct follower *follower = NEW(struct follower);
    follower->wakeup = wakeup_new();
    GUARD(&events->lock);
    list_append(&events->followers, &follower->link);
    return follower;
}

/* False if these are its last. */
static bool take_backlog(struct events *events, struct follower *follower, struct buffer *lines)
{
    GUARD(&events->lock);
    wakeup_clear(follower->wakeup);
    follower->sending = true;
    *lines = follower->backlog;
    follower->backlog = (struct buffer){0};
    if (follower->overrun)
        buffer_add_text(lines,
                        "{\"error\":\"events were lost, because they were read too slowly\"}\n");
    else if (events->ended)
        buffer_add_text(lines, "{\"ended\":true}\n");
    return !follower->overrun && !events->ended;
}

void events_send(struct events *events, struct follower *follower, const struct channel *channel)
{
    for (bool more = true; more;) {
        AUTO_BUFFER struct buffer lines = {0};
        more = take_backlog(events, follower, &lines);
        more &= write_all(channel->fd, lines.data, lines.size) == 0;
        struct pollfd watches[] = {{.fd = channel->fd, .events = POLLIN},
                                   {.fd = follower->wakeup, .events = POLLIN}};
        if (more)
            poll_until(watches, COUNT_OF(watches), NEVER);
        more &= !watches[0].revents;
    }
    GUARD(&events->lock);
    list_remove(&events->followers, &follower->link);
    close_fd(&follower->wakeup);
    buffer_free(&follower->backlog);
    free(follower);
}

void events_end(struct events *events)
{
    GUARD(&events->lock);
    events->ended = true;
    LIST_EACH (struct follower, follower, &events->followers, link)
        wakeup_send(follower->wakeup);
}

size_t events_count_followers(struct events *events)
{
    size_t count = 0;
    GUARD(&events->lock);
    LIST_EACH (struct follower, follower, &events->followers, link)
        count += follower->sending;
    return count;
}
