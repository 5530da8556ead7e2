#include "base/bus.h"

#include "base/buffer.h"

struct subscription {
    event_listener *listener;
    void *context;
};

struct bus {
    ARRAY(struct subscription) subscriptions[EVENT_KIND_COUNT];
};

struct bus *bus_new(void)
{
    return NEW(struct bus);
}

void bus_free(struct bus *bus)
{
    for (size_t kind = 0; bus && kind < EVENT_KIND_COUNT; kind++)
        free(bus->subscriptions[kind].items);
    free(bus);
}

void bus_subscribe(struct bus *bus, enum event_kind kind, event_listener *listener, void *context)
{
    ARRAY_PUSH(&bus->subscriptions[kind], (struct subscription){listener, context});
}

void bus_publish(const struct bus *bus, const struct event *event)
{
    for (size_t i = 0; i < bus->subscriptions[event->kind].count; i++) {
        const struct subscription *subscription = &bus->subscriptions[event->kind].items[i];
        subscription->listener(event, subscription->context);
    }
}
