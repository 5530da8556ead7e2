#include "base/duration.h"
#include "base/error.h"
#include "base/regex.h"
#include "files/strategies/builtin.h"
#include "files/strategies/series_order.h"
#include "files/strategies/survey.h"

#define SERIES_KEY "completion.series.pattern"

/* A file is completed only after its successor has been looked at afresh. */
struct superseded {
    struct regex *pattern; /* NULL: a directory is one series */
    void *closed;          /* an instance of that strategy */
    struct surveys *surveys;
};

static void release(void *instance)
{
    struct superseded *superseded = instance;
    regex_free(superseded->pattern);
    closed_strategy.release(superseded->closed);
    surveys_free(superseded->surveys);
    free(superseded);
}

static int configure(const struct settlefs_settings *settings, void **instance)
{
    struct superseded *superseded = NEW(struct superseded);
    const char *pattern = settings->text(settings, SERIES_KEY);
    struct error error;
    if (closed_strategy.configure(settings, &superseded->closed) < 0) {
        free(superseded);
        return -1;
    }
    if (pattern && (regex_new(pattern, REGEX_SEARCH, &superseded->pattern, &error) < 0 ||
                    regex_group_count(superseded->pattern) != 1)) {
        release(superseded);
        return settings->fail(settings, SERIES_KEY,
                              "it needs exactly one capturing group, around the series' name");
    }
    superseded->surveys = surveys_new(superseded->pattern);
    *instance = superseded;
    return 0;
}

static bool pick_successor(const struct settlefs_file *file, const struct strings *leaders,
                           struct series_member *successor)
{
    for (size_t i = 0; i < leaders->count; i++) {
        /* For a name given to explain, or a file that has just been removed. */
        int64_t modified = file->modified * NS_PER_MS + NS_PER_MS;
        struct series_member member = {file->name, file->size, modified, modified,
                                       judged_owner(file)};
        /* The other first: if this file is written in between, it is the newer. */
        if (!series_member_find(file->directory, leaders->items[i], successor) ||
            !counts_for(successor->owner, file))
            continue;
        (void)series_member_find(file->directory, file->name, &member);
        if (series_member_follows(successor, &member))
            return true;
    }
    successor->name = NULL;
    return false;
}

/* The successor's name is one of `leaders`, or NULL if there is none. */
static int find_successor(const struct superseded *superseded, const struct settlefs_file *file,
                          const char *key, struct strings *leaders, struct series_member *successor)
{
    bool current = surveys_recall(superseded->surveys, file, key, leaders);
    if (pick_successor(file, leaders, successor) || current || file->directory < 0)
        return 0;
    int result = surveys_look(superseded->surveys, file, key, leaders);
    if (result < 0)
        return result;
    pick_successor(file, leaders, successor);
    return 0;
}

/* A logger keeps its file until it is told of the new one, and the copy that copytruncate or a
 * compressor makes grows while the live log does. */
static bool is_being_rotated(const struct superseded *superseded, const struct settlefs_file *file,
                             const struct series_member *successor)
{
    if (successor->size > 0 && !name_is_compressed(file->name) &&
        !name_is_rotated_from(file->name, successor->name))
        return false;
    struct settlefs_verdict verdict = {.due = SETTLEFS_NEVER};
    closed_strategy.should_complete(superseded->closed, file, &verdict);
    return verdict.state == SETTLEFS_PENDING ||
           (verdict.state == SETTLEFS_INVALID && successor->size == 0);
}

static void should_complete(void *instance, const struct settlefs_file *file,
                            struct settlefs_verdict *verdict)
{
    AUTO_FREE char *key = NULL;
    AUTO_STRINGS struct strings leaders = {0};
    struct series_member successor = {0};
    const struct superseded *superseded = instance;
    enum regex_result match = series_of(superseded->surveys, file->name, &key);
    if (match != REGEX_MATCH) {
        verdict_set(verdict, SETTLEFS_INVALID, "The series pattern %s.",
                    match == REGEX_GAVE_UP ? "reached the match limit on this name"
                                           : "does not match its name");
        return;
    }
    int result = find_successor(instance, file, key, &leaders, &successor);
    bool finished = successor.name && !is_being_rotated(instance, file, &successor);
    verdict->depends_on = SETTLEFS_NAMES_BESIDE | (finished ? 0 : SETTLEFS_WRITES_BESIDE);
    if (finished)
        verdict_set(verdict, SETTLEFS_COMPLETED, "%s follows it and was modified later.",
                    successor.name);
    else if (successor.name)
        verdict_set(verdict, SETTLEFS_PENDING, "%s follows it, but it may still be written.",
                    successor.name);
    else if (result == 0)
        verdict_set(verdict, SETTLEFS_PENDING,
                    "No file of its series follows it and was modified later.");
    else
        verdict_set(verdict, SETTLEFS_INVALID, "Its directory cannot be listed: %s.",
                    error_text(result));
}

const struct settlefs_strategy superseded_strategy =
    SETTLEFS_STRATEGY_FIELDS(.name = "superseded", .configure = configure,
                             .should_complete = should_complete, .release = release);
