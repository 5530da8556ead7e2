/* The one way in which the parts of a mount tell each other what has happened to a file. */
#pragma once

#include <stdint.h>

#include "base/memory.h"

enum event_kind {
    EVENT_SEALED,    /* an output in the source is about to get its final name, or has it */
    EVENT_PUBLISHED, /* an output has its final name, here or on a remote store */
    EVENT_CHANGED,   /* a file's state may be another, with no trace in the source */
    EVENT_RENAMED,   /* a file of the source has got this path from another */
    EVENT_COMPLETED,
    EVENT_UNCOMPLETED,     /* a completed file is gone, or is pending again */
    EVENT_DIRECTORY_FOUND, /* the watcher has found a new directory */
    EVENT_DIRECTORY_LOST,  /* or has lost one */
    EVENT_DIRECTORY_MADE,  /* by the sink */
    EVENT_LOOKED_UP,       /* the kernel has come to know a directory of a view */
    EVENT_OFFERED,         /* a name has come into a consumer's outbox */
    EVENT_WITHDRAWN,       /* or has left it */
    EVENT_ACKNOWLEDGED,
    EVENT_EXPIRED,  /* retention has taken a file */
    EVENT_MISSED,   /* a file has vanished while it was owed */
    EVENT_REPLAYED, /* a file is about to be removed, since its records have been routed anew */
    EVENT_COUNTED,  /* something that the metrics count may have changed; no path */
    EVENT_KIND_COUNT,
};

/* Borrowed for the call. */
struct event {
    enum event_kind kind;
    const char *path; /* below the source, absolute or remote; not for those with `fd`. For the two
 of an outbox, the path there */
    int64_t size;
    int fd;               /* for EVENT_SEALED and EVENT_REPLAYED only: open on the file */
    uint64_t id;          /* the same for one file under any name; 0 if it is not known */
    const char *consumer; /* or NULL */
};

/* Runs on the publisher's thread, so it must be quick. It may publish in its turn. */
typedef void event_listener(const struct event *event, void *context);

struct bus;

NEVER_NULL struct bus *bus_new(void);
void bus_free(struct bus *bus);
/* Only while no other thread uses the bus. Listeners are called in the order subscribed. */
void bus_subscribe(struct bus *bus, enum event_kind kind, event_listener *listener, void *context);
/* Any thread may call. */
void bus_publish(const struct bus *bus, const struct event *event);
