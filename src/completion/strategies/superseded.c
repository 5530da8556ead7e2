#include "completion/strategies/builtin.h"
#include "completion/strategies/series_order.h"
#include "os/files.h"
#include "os/thread.h"
#include "time/clock.h"
#include "util/hash.h"
#include "util/regex.h"
#include "util/text.h"

#define SERIES_KEY "completion.series.pattern"

/* The files most likely to have taken over from the others. Only these are compared with each
 * file, so that a listing is not quadratic. */
enum lead { LAST_MODIFIED, LAST_BEGUN, LAST_NAME, SHORTEST_NAME, LEAD_COUNT };

struct series {
    struct named key;
    char *names[LEAD_COUNT];
    struct series_member leaders[LEAD_COUNT];
};

/* Keeps the series of the directory surveyed last. A file is completed only after its successor
 * has been looked at afresh. */
struct superseded {
    struct regex *pattern; /* NULL: a directory is one series */
    void *closed;          /* an instance of that strategy */
    pthread_mutex_t lock;
    struct hash survey;
    char *surveyed_directory;
    uint64_t surveyed_listing;
};

static void free_survey(struct hash *survey)
{
    HASH_EACH (struct series, series, survey) {
        free(series->key.name);
        for (enum lead lead = 0; lead < LEAD_COUNT; lead++)
            free(series->names[lead]);
        free(series);
    }
    hash_free(survey);
}

static void release(void *instance)
{
    struct superseded *superseded = instance;
    regex_free(superseded->pattern);
    closed_strategy.release(superseded->closed);
    free_survey(&superseded->survey);
    free(superseded->surveyed_directory);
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
    mutex_init(&superseded->lock);
    *instance = superseded;
    if (!pattern || (regex_new(pattern, REGEX_SEARCH, &superseded->pattern, &error) == 0 &&
                     regex_group_count(superseded->pattern) == 1))
        return 0;
    release(superseded);
    return settings->fail(settings, SERIES_KEY,
                          "it needs exactly one capturing group, around the series' name");
}

static enum regex_result series_of(const struct superseded *superseded, const char *name,
                                   char **series)
{
    struct slice groups[2] = {{0}};
    enum regex_result result = superseded->pattern
                                   ? regex_match(superseded->pattern, slice_of(name), groups)
                                   : REGEX_MATCH;
    *series = xmemdup(groups[1].data, groups[1].size);
    return result;
}

static bool takes_lead(enum lead lead, const struct series_member *member,
                       const struct series_member *leader)
{
    if (!leader->name)
        return true;
    if (name_is_compressed(member->name) != name_is_compressed(leader->name))
        return name_is_compressed(leader->name);
    switch (lead) {
    case LAST_MODIFIED:
        return member->modified_ns > leader->modified_ns;
    case LAST_BEGUN:
        return member->begun_ns > leader->begun_ns;
    case LAST_NAME:
        return strverscmp(member->name, leader->name) > 0;
    default:
        return strlen(member->name) < strlen(leader->name);
    }
}

static void add_member(struct series *series, const struct series_member *member)
{
    for (enum lead lead = 0; lead < LEAD_COUNT; lead++) {
        if (!takes_lead(lead, member, &series->leaders[lead]))
            continue;
        replace_string(&series->names[lead], member->name);
        series->leaders[lead] = *member;
        series->leaders[lead].name = series->names[lead];
    }
}

static int take_survey(const struct superseded *superseded, const struct settlefs_file *file,
                       struct hash *survey)
{
    AUTO_CLOSEDIR DIR *listing = NULL;
    int result = open_listing(file->directory, "", &listing);
    for (struct dirent *entry;
         result >= 0 && (result = read_entry(listing, &entry)) == 0 && entry;) {
        const char *name = entry->d_name;
        AUTO_FREE char *key = NULL;
        if (text_starts_with(name, TEMPORARY_PREFIX) ||
            series_of(superseded, name, &key) != REGEX_MATCH || !file->same_rule(file, name))
            continue;
        struct series_member member;
        if (!series_member_find(file->directory, name, &member))
            continue;
        struct series *series = hash_find_name(survey, key);
        if (!series) {
            series = NEW(struct series);
            hash_insert_name(survey, &series->key, key);
        }
        add_member(series, &member);
    }
    return result;
}

static void copy_leaders(const struct hash *survey, const char *key, struct strings *leaders)
{
    const struct series *series = hash_find_name(survey, key);
    strings_free(leaders);
    for (enum lead lead = 0; series && lead < LEAD_COUNT; lead++)
        strings_add(leaders, series->names[lead]);
}

/* The last survey's answer. False if it is too old to be the last word. */
static bool recall(struct superseded *superseded, const struct settlefs_file *file,
                   const char *directory, const char *key, struct strings *leaders)
{
    GUARD(&superseded->lock);
    if (!superseded->surveyed_directory || !text_equals(superseded->surveyed_directory, directory))
        return false;
    copy_leaders(&superseded->survey, key, leaders);
    return file->listing != 0 && file->listing == superseded->surveyed_listing;
}

static bool pick_successor(const struct settlefs_file *file, const struct strings *leaders,
                           struct series_member *successor)
{
    for (size_t i = 0; i < leaders->count; i++) {
        /* For a name given to explain, or a file that has just been removed. */
        int64_t modified = file->modified * NS_PER_MS + NS_PER_MS;
        struct series_member member = {file->name, file->size, modified, modified};
        /* The other first: if this file is written in between, it is the newer. */
        if (!series_member_find(file->directory, leaders->items[i], successor))
            continue;
        (void)series_member_find(file->directory, file->name, &member);
        if (series_member_follows(successor, &member))
            return true;
    }
    return false;
}

/* 1 and the successor, whose name is one of `leaders`; or 0 if there is none. */
static int find_successor(struct superseded *superseded, const struct settlefs_file *file,
                          const char *key, struct strings *leaders, struct series_member *successor)
{
    AUTO_FREE char *directory = path_directory(file->path);
    bool current = recall(superseded, file, directory, key, leaders);
    if (pick_successor(file, leaders, successor))
        return 1;
    if (current || file->directory < 0)
        return 0;
    struct hash survey = {0};
    int result = take_survey(superseded, file, &survey);
    copy_leaders(&survey, key, leaders);
    mutex_lock(&superseded->lock);
    free_survey(&superseded->survey);
    superseded->survey = survey;
    superseded->surveyed_listing = result < 0 ? 0 : file->listing;
    replace_string(&superseded->surveyed_directory, directory);
    mutex_unlock(&superseded->lock);
    return result < 0 ? result : pick_successor(file, leaders, successor);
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
    enum regex_result match = series_of(instance, file->name, &key);
    if (match != REGEX_MATCH) {
        verdict_set(verdict, SETTLEFS_INVALID, "The series pattern %s.",
                    match == REGEX_GAVE_UP ? "reached the match limit on this name"
                                           : "does not match its name");
        return;
    }
    int result = find_successor(instance, file, key, &leaders, &successor);
    bool finished = result > 0 && !is_being_rotated(instance, file, &successor);
    verdict->depends_on = SETTLEFS_NAMES_BESIDE | (finished ? 0 : SETTLEFS_WRITES_BESIDE);
    if (finished)
        verdict_set(verdict, SETTLEFS_COMPLETED, "%s follows it and was modified later.",
                    successor.name);
    else if (result > 0)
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
