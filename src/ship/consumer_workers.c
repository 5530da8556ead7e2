#include "ship/consumer_workers.h"

#include "base/os/thread.h"
#include "base/text.h"
#include "ship/conversion.h"
#include "ship/workers.h"

struct workers_list {
    struct workers **items;
    size_t count, capacity;
};

struct consumer_workers {
    struct index *index;
    int source;
    char *outboxes;
    const char *state_path;
    struct following *following;
    struct mutex lock;
    struct workers_list list;
};

static void note_offer(const struct event *event, void *context)
{
    struct consumer_workers *consumer_workers = context;
    GUARD(&consumer_workers->lock);
    for (size_t i = 0; i < consumer_workers->list.count; i++)
        if (text_equals(workers_consumer(consumer_workers->list.items[i])->name, event->consumer))
            workers_note_offer(consumer_workers->list.items[i], event->path);
}

/* Not before the end of a pass, when rotated files have found their rows. */
static void pass_on_news(void *context)
{
    struct consumer_workers *consumer_workers = context;
    GUARD(&consumer_workers->lock);
    for (size_t i = 0; i < consumer_workers->list.count; i++)
        workers_wake(consumer_workers->list.items[i]);
}

struct consumer_workers *consumer_workers_new(struct index *index, struct bus *bus, int source,
                                              const char *outboxes, const char *state_path,
                                              struct following *following)
{
    struct consumer_workers *consumer_workers = NEW(struct consumer_workers);
    *consumer_workers = (struct consumer_workers){.index = index,
                                                  .source = source,
                                                  .outboxes = xstrdup(outboxes),
                                                  .state_path = state_path,
                                                  .following = following};
    conversion_remove_leftovers(state_path);
    mutex_init(&consumer_workers->lock, LOCK_CONSUMER_WORKERS);
    bus_subscribe(bus, EVENT_OFFERED, note_offer, consumer_workers);
    index_subscribe(index, pass_on_news, consumer_workers);
    return consumer_workers;
}

static bool are_the_same_words(const struct strings *a, const struct strings *b)
{
    for (size_t i = 0; a->count == b->count && i < a->count; i++)
        if (!text_equals(a->items[i], b->items[i]))
            return false;
    return a->count == b->count;
}

/* Whether consumer.parallel is unset, 1 or more decides how workers are built. */
static bool does_the_same(const struct consumer *a, const struct consumer *b)
{
    if (!text_equals(a->name, b->name) || a->kind != b->kind || a->archive != b->archive ||
        MIN(a->parallel, 2) != MIN(b->parallel, 2) ||
        !are_the_same_words(&a->command, &b->command) ||
        !are_the_same_words(&a->convert, &b->convert))
        return false;
    return a->kind != CONSUMER_DESTINATION || text_equals(a->destination, b->destination);
}

/* Takes the workers out of `old` that can go on. */
static struct workers *keep(struct workers_list *old, const struct consumer *consumer)
{
    for (size_t i = 0; i < old->count; i++) {
        struct workers *workers = old->items[i];
        if (does_the_same(workers_consumer(workers), consumer)) {
            old->items[i] = old->items[--old->count];
            return workers;
        }
    }
    return NULL;
}

static struct workers_list take_list(struct consumer_workers *consumer_workers)
{
    GUARD(&consumer_workers->lock);
    struct workers_list list = consumer_workers->list;
    consumer_workers->list = (struct workers_list){0};
    return list;
}

static void dismiss(struct workers_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        workers_stop(list->items[i]);
    for (size_t i = 0; i < list->count; i++)
        workers_free(list->items[i]);
    free(list->items);
}

void consumer_workers_renew(struct consumer_workers *consumer_workers)
{
    struct consumer_config *consumer_config = index_consumer_config(consumer_workers->index);
    struct workers_list old = take_list(consumer_workers);
    struct workers_list list = {0};
    for (size_t i = 0; i < consumer_config->consumers.count; i++) {
        const struct consumer *consumer = &consumer_config->consumers.items[i];
        if (consumer->kind == CONSUMER_OUTBOX)
            continue;
        struct workers *workers = keep(&old, consumer);
        const struct workers_options options = {consumer_workers->index,
                                                consumer_config,
                                                consumer,
                                                consumer_workers->source,
                                                consumer_workers->outboxes,
                                                consumer_workers->state_path,
                                                consumer_workers->following};
        if (workers)
            workers_set_config(workers, consumer_config, consumer);
        ARRAY_PUSH(&list, workers ? workers : workers_new(&options));
    }
    consumer_config_release(consumer_config);
    dismiss(&old);
    mutex_lock(&consumer_workers->lock);
    consumer_workers->list = list;
    mutex_unlock(&consumer_workers->lock);
    consumer_workers_hurry(consumer_workers);
}

void consumer_workers_stop(struct consumer_workers *consumer_workers)
{
    if (!consumer_workers)
        return;
    struct workers_list list = take_list(consumer_workers);
    dismiss(&list);
}

void consumer_workers_stop_commands(struct consumer_workers *consumer_workers)
{
    struct workers_list commands = {0};
    struct workers_list *list = &consumer_workers->list;
    mutex_lock(&consumer_workers->lock);
    for (size_t i = list->count; i-- > 0;) {
        if (workers_consumer(list->items[i])->kind == CONSUMER_DESTINATION)
            continue;
        ARRAY_PUSH(&commands, list->items[i]);
        list->items[i] = list->items[--list->count];
    }
    mutex_unlock(&consumer_workers->lock);
    dismiss(&commands);
}

bool consumer_workers_have(struct consumer_workers *consumer_workers, enum consumer_kind kind)
{
    GUARD(&consumer_workers->lock);
    for (size_t i = 0; i < consumer_workers->list.count; i++)
        if (workers_consumer(consumer_workers->list.items[i])->kind == kind)
            return true;
    return false;
}

void consumer_workers_drain(struct consumer_workers *consumer_workers, enum consumer_kind kind,
                            int64_t deadline)
{
    const struct workers_list *list = &consumer_workers->list;
    for (size_t i = 0; i < list->count; i++)
        if (workers_consumer(list->items[i])->kind == kind)
            workers_hurry(list->items[i]);
    for (size_t i = 0; i < list->count; i++)
        if (workers_consumer(list->items[i])->kind == kind)
            workers_settle(list->items[i], deadline);
}

void consumer_workers_free(struct consumer_workers *consumer_workers)
{
    if (!consumer_workers)
        return;
    free(consumer_workers->outboxes);
    free(consumer_workers);
}

void consumer_workers_hurry(struct consumer_workers *consumer_workers)
{
    GUARD(&consumer_workers->lock);
    for (size_t i = 0; i < consumer_workers->list.count; i++)
        workers_hurry(consumer_workers->list.items[i]);
}

void consumer_workers_settle(struct consumer_workers *consumer_workers, int64_t patience)
{
    int64_t deadline = monotonic_ms() + patience;
    for (size_t i = 0; i < consumer_workers->list.count; i++)
        workers_settle(consumer_workers->list.items[i], deadline);
}

void consumer_workers_describe(struct consumer_workers *consumer_workers, json_t *consumers)
{
    GUARD(&consumer_workers->lock);
    for (size_t i = 0; i < consumer_workers->list.count; i++) {
        json_t *object =
            json_object_get(consumers, workers_consumer(consumer_workers->list.items[i])->name);
        if (object)
            workers_describe(consumer_workers->list.items[i], object);
    }
}
