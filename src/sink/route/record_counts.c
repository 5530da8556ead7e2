#include "sink/route/record_counts.h"

#include "base/os/thread.h"
#include "base/text.h"

enum { MOST_WITH_CAUSES = MOST_RECORD_COUNTS / 2 };

static struct record_count *find(struct record_counts *record_counts,
                                 const struct record_count *wanted)
{
    for (struct record_count *counted = record_counts->items;
         counted < record_counts->items + record_counts->count; counted++)
        if (text_equals(counted->sink, wanted->sink) && text_equals(counted->cause, wanted->cause))
            return counted;
    return NULL;
}

struct record_count *record_counts_find(struct record_counts *record_counts, const char *sink,
                                        struct slice cause)
{
    static struct mutex lock = MUTEX_INITIALIZER(LOCK_RECORD_COUNTS);
    struct record_count wanted = {0};
    text_format(wanted.sink, sizeof wanted.sink, "%s", sink ? sink : "");
    text_format(wanted.cause, sizeof wanted.cause, "%.*s", (int)cause.size,
                cause.size ? cause.data : "");
    GUARD(&lock);
    struct record_count *counted = find(record_counts, &wanted);
    if (!counted && cause.size > 0 && record_counts->count >= MOST_WITH_CAUSES) {
        text_format(wanted.cause, sizeof wanted.cause, "other");
        counted = find(record_counts, &wanted);
    }
    if (counted || record_counts->count == MOST_RECORD_COUNTS)
        return counted;
    counted = memcpy(&record_counts->items[record_counts->count], &wanted, sizeof wanted);
    record_counts->count++;
    return counted;
}

json_t *record_counts_describe(const struct record_counts *record_counts)
{
    json_t *sinks = json_object();
    const uint32_t count = record_counts->count;
    for (const struct record_count *counted = record_counts->items;
         counted < record_counts->items + count; counted++) {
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
