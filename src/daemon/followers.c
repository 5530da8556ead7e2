#include "daemon/followers.h"

#include <inttypes.h>

#include "base/os/files.h"
#include "base/os/thread.h"
#include "base/os/wakeup.h"
#include "base/time/timestamp.h"
#include "files/catalog/source_file.h"
#include "state/shared_state.h"

enum {
    LARGEST_BACKLOG = EVENT_RING_SIZE / 2,
    /* The kernel sends this much whole or not at all, so a server's death cuts no line. */
    LARGEST_SEND = 16384,
    DISCARD_STEP = 256 * 1024,
};

struct follower {
    struct follower_slot *slot;
    int wakeup; /* negative while no thread serves it */
    bool sending;
};

struct followers {
    const struct clock *clock;
    int source;
    struct mutex lock;
    struct shared_followers *shared;
    struct follower all[MOST_CONNECTIONS];
    size_t count;
    uint64_t discarded; /* the ring's memory before this position is given back */
    bool ended;
};

void followers_free(struct followers *followers)
{
    free(followers);
}

static const char *const event_names[EVENT_KIND_COUNT] = {[EVENT_PUBLISHED] = "published",
                                                          [EVENT_COMPLETED] = "completed",
                                                          [EVENT_ACKNOWLEDGED] = "acknowledged",
                                                          [EVENT_EXPIRED] = "expired",
                                                          [EVENT_MISSED] = "missed"};

/* A file that the sink has just published has the id that any new file gets. One that is not in the
 * source has none. */
static json_t *id_of(const struct followers *followers, const struct event *event)
{
    AUTO_SOURCE_FILE struct source_file file = {.directory = -1, .fd = -1};
    uint64_t id = event->id;
    if (!id && event->path[0] != '/' &&
        source_file_find(followers->source, event->path, &file) == 0)
        id = source_file_version(&file.status);
    AUTO_FREE char *text = id ? xasprintf("%016" PRIx64, id) : NULL;
    return json_text(text);
}

static void announce(const struct event *event, void *context)
{
    struct followers *followers = context;
    struct shared_followers *shared = followers->shared;
    GUARD(&followers->lock);
    if (followers->count == 0)
        return;
    uint64_t start = shared->end;
    json_auto_t *object = json_object();
    json_put(object, "event", json_text(event_names[event->kind]));
    json_put(object, "path", json_text(event->path));
    json_put(object, "size", json_integer(event->size));
    json_put(object, "id", id_of(followers, event));
    if (event->consumer)
        json_put(object, "consumer", json_text(event->consumer));
    json_put(object, "time", json_time(clock_now(followers->clock)));
    json_put(object, "serial", json_integer((json_int_t)start + 1));
    AUTO_FREE char *line = json_line(object);
    uint64_t end = start;
    for (const char *c = line; *c; c++)
        shared->ring[end++ % EVENT_RING_SIZE] = *c;
    shared->end = end;
    for (size_t i = 0; i < MOST_CONNECTIONS; i++)
        if (followers->all[i].wakeup >= 0 && shared->slots[i].position == start)
            wakeup_send(followers->all[i].wakeup);
}

struct followers *followers_new(const struct clock *clock, int source, struct bus *bus,
                                struct shared_followers *shared)
{
    struct followers *followers = NEW(struct followers);
    followers->clock = clock;
    followers->source = source;
    followers->shared = shared;
    for (size_t i = 0; i < MOST_CONNECTIONS; i++) {
        followers->all[i] = (struct follower){.slot = &shared->slots[i], .wakeup = -1};
        followers->count += shared->slots[i].fd != 0;
    }
    mutex_init(&followers->lock, LOCK_FOLLOWERS);
    for (enum event_kind kind = 0; kind < EVENT_KIND_COUNT; kind++)
        if (event_names[kind])
            bus_subscribe(bus, kind, announce, followers);
    return followers;
}

static struct follower *find(struct followers *followers, int fd)
{
    for (size_t i = 0; i < MOST_CONNECTIONS; i++)
        if (followers->all[i].slot->fd == fd)
            return &followers->all[i];
    return NULL;
}

struct follower *followers_add(struct followers *followers, const struct channel *channel)
{
    GUARD(&followers->lock);
    struct follower *follower = find(followers, channel->fd);
    if (!follower) {
        follower = find(followers, 0);
        ASSERT(follower); /* there is a slot for every connection */
        follower->slot->position = followers->shared->end;
        follower->slot->fd = channel->fd;
        followers->count++;
    }
    follower->wakeup = wakeup_new();
    return follower;
}

static void discard_sent(struct followers *followers)
{
    struct shared_followers *shared = followers->shared;
    uint64_t needed = shared->end;
    if (needed - followers->discarded < DISCARD_STEP)
        return;
    /* What is further back shares its memory with what is newer. */
    uint64_t oldest = needed - MIN(needed, EVENT_RING_SIZE - DISCARD_STEP);
    followers->discarded = MAX(followers->discarded, oldest / DISCARD_STEP * DISCARD_STEP);
    for (size_t i = 0; i < MOST_CONNECTIONS; i++)
        if (shared->slots[i].fd)
            needed = MIN(needed, shared->slots[i].position);
    for (; followers->discarded + DISCARD_STEP <= needed; followers->discarded += DISCARD_STEP)
        shared_state_discard(&shared->ring[followers->discarded % EVENT_RING_SIZE], DISCARD_STEP);
}

/* Passes over the lines that are in `lines`, and gives the next. False if these are its last. */
static bool take_lines(struct followers *followers, struct follower *follower, struct buffer *lines)
{
    const struct shared_followers *shared = followers->shared;
    follower->slot->position += lines->size;
    lines->size = 0;
    GUARD(&followers->lock);
    wakeup_clear(follower->wakeup);
    follower->sending = true;
    discard_sent(followers);
    uint64_t end = shared->end;
    uint64_t at = follower->slot->position;
    if (end - at > LARGEST_BACKLOG) {
        buffer_add_text(lines,
                        "{\"error\":\"events were lost, because they were read too slowly\"}\n");
        return false;
    }
    if (at == end && followers->ended) {
        buffer_add_text(lines, "{\"ended\":true}\n");
        return false;
    }
    size_t whole = 0;
    for (; at < end && (whole == 0 || lines->size < LARGEST_SEND); at++) {
        char byte = shared->ring[at % EVENT_RING_SIZE];
        buffer_add_byte(lines, byte);
        whole = byte == '\n' ? lines->size : whole;
    }
    lines->size = whole;
    return true;
}

void followers_send(struct followers *followers, struct follower *follower)
{
    AUTO_BUFFER struct buffer lines = {0};
    int fd = follower->slot->fd;
    for (bool more = true; more;) {
        more = take_lines(followers, follower, &lines);
        more &= write_all(fd, lines.data, lines.size) == 0;
        struct pollfd watches[] = {{.fd = fd, .events = POLLIN},
                                   {.fd = follower->wakeup, .events = POLLIN}};
        if (more && lines.size == 0)
            poll_until(watches, COUNT_OF(watches), NEVER);
        more &= !watches[0].revents;
    }
    GUARD(&followers->lock);
    follower->slot->fd = 0;
    follower->sending = false;
    close_fd(&follower->wakeup);
    followers->count--;
}

void followers_end(struct followers *followers)
{
    GUARD(&followers->lock);
    followers->ended = true;
    for (size_t i = 0; i < MOST_CONNECTIONS; i++)
        if (followers->all[i].wakeup >= 0)
            wakeup_send(followers->all[i].wakeup);
}

size_t followers_count(struct followers *followers)
{
    size_t count = 0;
    GUARD(&followers->lock);
    for (size_t i = 0; i < MOST_CONNECTIONS; i++)
        count += followers->all[i].sending;
    return count;
}
