#include "consumers/crews.h"

#include "consumers/crew.h"
#include "os/thread.h"
#include "util/text.h"

struct crew_list {
    struct crew **items;
    size_t count, capacity;
};

struct crews {
    struct book *book;
    int source;
    char *outboxes;
    atomic_bool has_news;
    pthread_mutex_t lock; /* taken after the book's, and before a crew's */
    struct crew_list list;
};

static void alert_all(struct crews *crews, bool hurry)
{
    GUARD(&crews->lock);
    for (size_t i = 0; i < crews->list.count; i++)
        crew_alert(crews->list.items[i], hurry);
}

static void note_offer(const struct event *event UNUSED, void *crews)
{
    ((struct crews *)crews)->has_news = true;
}

/* Not before the end of a pass, when rotated files have found their rows. */
static void pass_on_news(void *context)
{
    struct crews *crews = context;
    if (atomic_exchange(&crews->has_news, false))
        alert_all(crews, false);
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
        a->command.count != b->command.count || a->command_timeout != b->command_timeout)
        return false;
    for (size_t i = 0; i < a->command.count; i++)
        if (!text_equals(a->command.items[i], b->command.items[i]))
            return false;
    return a->kind != CONSUMER_DESTINATION || text_equals(a->destination, b->destination);
}

/* Takes a crew out of `old` that can go on. */
static struct crew *keep(struct crew_list *old, const struct consumer *consumer)
{
    for (size_t i = 0; i < old->count; i++) {
        struct crew *crew = old->items[i];
        if (does_the_same(crew_consumer(crew), consumer)) {
            old->items[i] = old->items[--old->count];
            return crew;
        }
    }
    return NULL;
}

static struct crew_list take_list(struct crews *crews)
{
    GUARD(&crews->lock);
    struct crew_list list = crews->list;
    crews->list = (struct crew_list){0};
    return list;
}

static void dismiss(struct crew_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        crew_stop(list->items[i]);
    for (size_t i = 0; i < list->count; i++)
        crew_free(list->items[i]);
    free(list->items);
}

void crews_renew(struct crews *crews)
{
    struct terms *terms = book_terms(crews->book);
    struct crew_list old = take_list(crews);
    struct crew_list list = {0};
    for (size_t i = 0; i < terms->consumers.count; i++) {
        const struct consumer *consumer = &terms->consumers.items[i];
        if (consumer->kind == CONSUMER_OUTBOX)
            continue;
        struct crew *crew = keep(&old, consumer);
        const struct crew_options options = {crews->book, terms, consumer, crews->source,
                                             crews->outboxes};
        ARRAY_PUSH(&list, crew ? crew : crew_new(&options));
    }
    terms_release(terms);
    dismiss(&old);
    mutex_lock(&crews->lock);
    crews->list = list;
    mutex_unlock(&crews->lock);
    alert_all(crews, true);
}

void crews_stop(struct crews *crews)
{
    if (!crews)
        return;
    struct crew_list list = take_list(crews);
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
    alert_all(crews, true);
}

void crews_settle(struct crews *crews, int64_t patience)
{
    int64_t deadline = monotonic_ms() + patience;
    for (size_t i = 0; i < crews->list.count; i++)
        crew_settle(crews->list.items[i], deadline);
}

void crews_describe(struct crews *crews, json_t *consumers)
{
    GUARD(&crews->lock);
    for (size_t i = 0; i < crews->list.count; i++) {
        json_t *object = json_object_get(consumers, crew_consumer(crews->list.items[i])->name);
        if (object)
            crew_describe(crews->list.items[i], object);
    }
}
