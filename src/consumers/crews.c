#include "consumers/crews.h"

#include "consumers/workers.h"
#include "os/thread.h"
#include "util/text.h"

struct workers_list {
    struct workers **items;
    size_t count, capacity;
};

struct crews {
    struct book *book;
    int source;
    char *outboxes;
    pthread_mutex_t lock; /* taken after the book's, and before the workers' */
    struct workers_list list;
};

static void note_offer(const struct event *event, void *context)
{
    struct crews *crews = context;
    GUARD(&crews->lock);
    for (size_t i = 0; i < crews->list.count; i++)
        if (text_equals(workers_consumer(crews->list.items[i])->name, event->consumer))
            workers_note_offer(crews->list.items[i], event->path);
}

/* Not before the end of a pass, when rotated files have found their rows. */
static void pass_on_news(void *context)
{
    struct crews *crews = context;
    GUARD(&crews->lock);
    for (size_t i = 0; i < crews->list.count; i++)
        workers_wake(crews->list.items[i]);
}

struct crews *crews_new(struct book *book, struct bus *bus, int source, const char *outboxes)
{
    struct crews *crews = NEW(struct crews);
    *crews = (struct crews){.book = book, .source = source, .outboxes = xstrdup(outboxes)};
    mutex_init(&crews->lock);
    bus_subscribe(bus, EVENT_OFFERED, note_offer, crews);
    book_subscribe(book, pass_on_news, crews);
    return crews;
}

static bool does_the_same(const struct consumer *a, const struct consumer *b)
{
    if (!text_equals(a->name, b->name) || a->kind != b->kind ||
        a->command.count != b->command.count)
        return false;
    for (size_t i = 0; i < a->command.count; i++)
        if (!text_equals(a->command.items[i], b->command.items[i]))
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

static struct workers_list take_list(struct crews *crews)
{
    GUARD(&crews->lock);
    struct workers_list list = crews->list;
    crews->list = (struct workers_list){0};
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

void crews_renew(struct crews *crews)
{
    struct terms *terms = book_terms(crews->book);
    struct workers_list old = take_list(crews);
    struct workers_list list = {0};
    for (size_t i = 0; i < terms->consumers.count; i++) {
        const struct consumer *consumer = &terms->consumers.items[i];
        if (consumer->kind == CONSUMER_OUTBOX)
            continue;
        struct workers *workers = keep(&old, consumer);
        const struct workers_options options = {crews->book, terms, consumer, crews->source,
                                                crews->outboxes};
        if (workers)
            workers_set_limits(workers, terms, consumer);
        ARRAY_PUSH(&list, workers ? workers : workers_new(&options));
    }
    terms_release(terms);
    dismiss(&old);
    mutex_lock(&crews->lock);
    crews->list = list;
    mutex_unlock(&crews->lock);
    crews_hurry(crews);
}

void crews_stop(struct crews *crews)
{
    if (!crews)
        return;
    struct workers_list list = take_list(crews);
    dismiss(&list);
}

void crews_free(struct crews *crews)
{
    if (!crews)
        return;
    free(crews->outboxes);
    free(crews);
}

void crews_hurry(struct crews *crews)
{
    GUARD(&crews->lock);
    for (size_t i = 0; i < crews->list.count; i++)
        workers_hurry(crews->list.items[i]);
}

void crews_settle(struct crews *crews, int64_t patience)
{
    int64_t deadline = monotonic_ms() + patience;
    for (size_t i = 0; i < crews->list.count; i++)
        workers_settle(crews->list.items[i], deadline);
}

void crews_describe(struct crews *crews, json_t *consumers)
{
    GUARD(&crews->lock);
    for (size_t i = 0; i < crews->list.count; i++) {
        json_t *object = json_object_get(consumers, workers_consumer(crews->list.items[i])->name);
        if (object)
            workers_describe(crews->list.items[i], object);
    }
}
