#include "sink/route/scores.h"

#include "os/thread.h"
#include "util/text.h"

enum { MOST_WITH_CAUSES = MOST_SCORES / 2 };

static struct score *find(struct scores *scores, const struct score *wanted)
{
    for (struct score *score = scores->items; score < scores->items + scores->count; score++)
        if (text_equals(score->sink, wanted->sink) && text_equals(score->cause, wanted->cause))
            return score;
    return NULL;
}

struct score *scores_find(struct scores *scores, const char *sink, struct slice cause)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct score wanted = {0};
    text_format(wanted.sink, sizeof wanted.sink, "%s", sink ? sink : "");
    text_format(wanted.cause, sizeof wanted.cause, "%.*s", (int)cause.size,
                cause.size ? cause.data : "");
    GUARD(&lock);
    struct score *score = find(scores, &wanted);
    if (!score && cause.size > 0 && scores->count >= MOST_WITH_CAUSES) {
        text_format(wanted.cause, sizeof wanted.cause, "other");
        score = find(scores, &wanted);
    }
    if (score || scores->count == MOST_SCORES)
        return score;
    score = memcpy(&scores->items[scores->count], &wanted, sizeof wanted);
    scores->count++;
    return score;
}

json_t *scores_describe(const struct scores *scores)
{
    json_t *sinks = json_object();
    const uint32_t count = scores->count;
    for (const struct score *score = scores->items; score < scores->items + count; score++) {
        AUTO_FREE char *name = text_valid_utf8(score->sink, ESCAPE_BACKSLASH);
        AUTO_FREE char *cause = text_valid_utf8(score->cause, ESCAPE_BACKSLASH);
        if (!json_object_get(sinks, name))
            json_put(sinks, name, json_pack("{si si s{}}", "records", 0, "late", 0, "errors"));
        json_t *sink = json_object_get(sinks, name);
        if (*cause) {
            json_put(json_object_get(sink, "errors"), cause, json_integer(score->records));
        } else {
            json_put(sink, "records", json_integer(score->records));
            json_put(sink, "late", json_integer(score->late));
        }
    }
    return sinks;
}
