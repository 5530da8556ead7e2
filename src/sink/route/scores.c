#include "sink/route/scores.h"

#include "os/thread.h"
#include "util/text.h"

enum { MOST_WITH_CAUSES = MOST_RECORD_COUNTS / 2 };

static struct record_count *find(struct scores *scores, const struct record_count *wanted)
{
    for (struct record_count *counted = scores->items; counted < scores->items + scores->count;
         counted++)
        if (text_equals(counted->sink, wanted->sink) && text_equals(counted->cause, wanted->cause))
            return counted;
    return NULL;
}

struct record_count *record_counts_find(struct scores *scores, const char *sink, struct slice cause)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct record_count wanted = {0};
    text_format(wanted.sink, sizeof wanted.sink, "%s", sink ? sink : "");
    text_format(wanted.cause, sizeof wanted.cause, "%.*s", (int)cause.size,
                cause.size ? cause.data : "");
    GUARD(&lock);
    struct record_count *counted = find(scores, &wanted);
    if (!counted && cause.size > 0 && scores->count >= MOST_WITH_CAUSES) {
        text_format(wanted.cause, sizeof wanted.cause, "other");
        counted = find(scores, &wanted);
    }
    if (counted || scores->count == MOST_RECORD_COUNTS)
        return counted;
    counted = memcpy(&scores->items[scores->count], &wanted, sizeof wanted);
    scores->count++;
    return counted;
}

json_t *record_counts_describe(const struct scores *scores)
{
    json_t *sinks = json_object();
    const uint32_t count = scores->count;
    for (const struct record_count *counted = scores->items; counted < scores->items + count;
         counted++) {
        AUTO_FREE char *name = text_valid_utf8(counted->sink, ESCAPE_BACKSLASH);
        AUTO_FREE char *cause = text_valid_utf8(counted->cause, ESCAPE_BACKSLASH);
        if (!json_object_get(sinks, name))
            json_put(sinks, name, json_pack("{si si s{}}", "records", 0, "late", 0, "errors"));
        json_t *sink = json_object_get(sinks, name);
        if (*cause) {
            json_put(json_object_get(sink, "errors"), cause, json_integer(counted->records));
        } else {
            json_put(sink, "records", json_integer(counted->records));
            json_put(sink, "late", json_integer(counted->late));
        }
    }
    return sinks;
}
