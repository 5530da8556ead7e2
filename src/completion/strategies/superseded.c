#include "base/clock.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/regex.h"
#include "base/text.h"
#include "base/thread.h"
#include "completion/strategies/builtin.h"

#define SERIES_KEY "completion.series.pattern"

struct series {
    struct named key;
    char *newest;
    int64_t modified_ns;
};

/* The newest file of each series in the directory surveyed last, so that a listing is not
 * quadratic. A file is completed only after its successor has been looked at afresh. */
struct superseded {
    struct regex *pattern; /* NULL: a directory is one series */
    pthread_mutex_t lock;
    struct hash survey;
    char *surveyed_directory;
    uint64_t surveyed_listing;
};

static void free_survey(struct hash *survey)
{
    HASH_EACH (struct series, series, survey) {
        free(series->key.name);
        free(series->newest);
        free(series);
    }
    hash_free(survey);
}

static void release(void *instance)
{
    struct superseded *superseded = instance;
    regex_free(superseded->pattern);
    free_survey(&superseded->survey);
    free(superseded->surveyed_directory);
    free(superseded);
}

static int configure(const struct settlefs_settings *settings, void **instance)
{
    struct superseded *superseded = NEW(struct superseded);
    const char *pattern = settings->text(settings, SERIES_KEY);
    struct error error;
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

/* INT64_MIN for what is not a regular file. */
static int64_t modified_ns(int directory, const char *name)
{
    struct stat status;
    return fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(status.st_mode)
               ? timespec_ns(status.st_mtim)
               : INT64_MIN;
}

static int take_survey(const struct superseded *superseded, const struct settlefs_file *file,
                       struct hash *survey)
{
    AUTO_CLOSEDIR DIR *listing = NULL;
    int result = open_listing(file->directory, "", &listing);
    for (struct dirent *entry; result >= 0 && (result = next_entry(listing, &entry)) > 0;) {
        const char *name = entry->d_name;
        AUTO_FREE char *key = NULL;
        if (text_starts_with(name, TEMPORARY_PREFIX) ||
            series_of(superseded, name, &key) != REGEX_MATCH || !file->same_rule(file, name))
            continue;
        int64_t modified = modified_ns(file->directory, name);
        struct series *series = hash_find_name(survey, key);
        if (!series) {
            series = NEW(struct series);
            hash_insert_name(survey, &series->key, key);
        }
        if (!series->newest || modified > series->modified_ns) {
            replace_string(&series->newest, name);
            series->modified_ns = modified;
        }
    }
    return result;
}

/* The last survey's answer. False if it is too old to be the last word. */
static bool recall(struct superseded *superseded, const struct settlefs_file *file,
                   const char *directory, const char *key, char **newest)
{
    GUARD(&superseded->lock);
    if (!superseded->surveyed_directory || !text_equals(superseded->surveyed_directory, directory))
        return false;
    const struct series *series = hash_find_name(&superseded->survey, key);
    replace_string(newest, series ? series->newest : NULL);
    return file->listing != 0 && file->listing == superseded->surveyed_listing;
}

static bool is_newer(const struct settlefs_file *file, const char *other)
{
    if (!other)
        return false;
    /* The other first: if this file is written in between, it is the newer. */
    int64_t theirs = modified_ns(file->directory, other);
    int64_t ours = modified_ns(file->directory, file->name);
    /* No such file: a name given to explain, or one that has just been removed. */
    return theirs > (ours == INT64_MIN ? file->modified * NS_PER_MS + NS_PER_MS : ours);
}

/* 1 and the successor's name, or 0 if there is none. */
static int find_successor(struct superseded *superseded, const struct settlefs_file *file,
                          const char *key, char **newest)
{
    AUTO_FREE char *directory = path_directory(file->path);
    bool current = recall(superseded, file, directory, key, newest);
    if (is_newer(file, *newest))
        return 1;
    if (current || file->directory < 0)
        return 0;
    struct hash survey = {0};
    int result = take_survey(superseded, file, &survey);
    const struct series *series = hash_find_name(&survey, key);
    replace_string(newest, series ? series->newest : NULL);
    mutex_lock(&superseded->lock);
    free_survey(&superseded->survey);
    superseded->survey = survey;
    superseded->surveyed_listing = result < 0 ? 0 : file->listing;
    replace_string(&superseded->surveyed_directory, directory);
    mutex_unlock(&superseded->lock);
    return result < 0 ? result : is_newer(file, *newest);
}

static void should_complete(void *instance, const struct settlefs_file *file,
                            struct settlefs_verdict *verdict)
{
    AUTO_FREE char *key = NULL;
    AUTO_FREE char *newest = NULL;
    enum regex_result match = series_of(instance, file->name, &key);
    if (match != REGEX_MATCH) {
        verdict_set(verdict, SETTLEFS_INVALID, "The series pattern %s.",
                    match == REGEX_GAVE_UP ? "reached the match limit on this name"
                                           : "does not match its name");
        return;
    }
    int result = find_successor(instance, file, key, &newest);
    verdict->depends_on = SETTLEFS_NAMES_BESIDE | (result > 0 ? 0 : SETTLEFS_WRITES_BESIDE);
    if (result > 0)
        verdict_set(verdict, SETTLEFS_COMPLETED, "%s was modified later.", newest);
    else if (result == 0)
        verdict_set(verdict, SETTLEFS_PENDING, "No file of its series was modified later.");
    else
        verdict_set(verdict, SETTLEFS_INVALID, "Its directory cannot be listed: %s.",
                    error_text(result));
}

const struct settlefs_strategy superseded_strategy =
    SETTLEFS_STRATEGY_FIELDS(.name = "superseded", .configure = configure,
                             .should_complete = should_complete, .release = release);
