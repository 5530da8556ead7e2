#include "files/strategies/survey.h"

#include "base/hash.h"
#include "base/list.h"
#include "base/os/files.h"
#include "base/os/rights.h"
#include "base/os/thread.h"
#include "base/text.h"
#include "files/completion/rotation.h"
#include "files/strategies/series_order.h"

/* A directory's names take far more memory than its leaders, which are all that most verdicts need.
 * So a survey first loses its names, and is forgotten much later. */
enum {
    MOST_BYTES = 8 << 20, /* for each of the two kinds */
    FEWEST_SURVEYS = 4,   /* of each kind, however large they are */
    OVERHEAD = 256,       /* roughly, of a survey or a series with its leaders */
};

/* The files most likely to have taken over from the others. Only these are compared with each
 * file, so that a listing is not quadratic. */
enum lead { LAST_MODIFIED, LAST_BEGUN, LAST_NAME, SHORTEST_NAME, LEAD_COUNT };

struct series {
    struct named key;
    struct buffer names; /* each with its terminator */
    struct strings leaders;
    uint64_t listing; /* in which the leaders were chosen; or 0 */
};

struct survey {
    struct named directory;
    struct list_link link;
    struct hash series;
    bool has_names;
    size_t bytes;
    size_t entries; /* that were read: what it would cost to make it again */
    size_t credit;  /* starts as `entries`, and is halved each time that it is spared */
    /* The names hold while these do, and for the listing in which they were read. */
    struct file_id id;
    int64_t changed_ns;
    uint64_t listing;
};

struct survey_queue {
    struct list list; /* the one used last is last */
    size_t bytes;
};

struct surveys {
    const struct regex *pattern;
    bool dated;
    struct mutex lock; /* for what follows */
    struct hash by_directory;
    struct survey_queue with_names, without_names;
};

static void free_series(struct series *series)
{
    free(series->key.name);
    buffer_free(&series->names);
    strings_free(&series->leaders);
    free(series);
}

static void free_survey(struct survey *survey)
{
    HASH_EACH (struct series, series, &survey->series)
        free_series(series);
    hash_free(&survey->series);
    free(survey->directory.name);
    free(survey);
}

struct surveys *surveys_new(const struct regex *pattern)
{
    struct surveys *surveys = NEW(struct surveys);
    surveys->pattern = pattern;
    mutex_init(&surveys->lock, LOCK_SURVEYS);
    return surveys;
}

struct surveys *surveys_new_dated(void)
{
    struct surveys *surveys = surveys_new(NULL);
    surveys->dated = true;
    return surveys;
}

void surveys_free(struct surveys *surveys)
{
    if (!surveys)
        return;
    HASH_EACH (struct survey, survey, &surveys->by_directory)
        free_survey(survey);
    hash_free(&surveys->by_directory);
    free(surveys);
}

enum regex_result series_of(const struct surveys *surveys, const char *name, char **series)
{
    if (surveys->dated) {
        struct rotation rotation = rotation_of(name);
        *series = rotation_live_name(name, rotation);
        return rotation.kind == ROTATION_DATE ? REGEX_MATCH : REGEX_NO_MATCH;
    }
    struct slice groups[2] = {{0}};
    enum regex_result result =
        surveys->pattern ? regex_match(surveys->pattern, slice_of(name), groups) : REGEX_MATCH;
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

/* Those who speak only for their own files have leaders of their own, or one user's name could hide
 * another's successor. */
struct party {
    uid_t owner; /* or ANYONE, for all who speak for every file */
    struct series_member leaders[LEAD_COUNT];
};

struct parties {
    struct party *items;
    size_t count, capacity;
};

#define ANYONE ((uid_t)-1)

static struct series_member *leaders_for(struct parties *parties, uid_t owner)
{
    for (size_t i = 0; i < parties->count; i++)
        if (parties->items[i].owner == owner)
            return parties->items[i].leaders;
    ARRAY_PUSH(parties, ((struct party){.owner = owner}));
    return parties->items[parties->count - 1].leaders;
}

static void compete(bool dated, const struct series_member *member, struct series_member *leaders)
{
    if (dated && (!leaders->name || rotation_is_later(member->name, leaders->name))) {
        if (leaders->name && rotation_may_be_later(leaders->name, member->name) &&
            takes_lead(LAST_MODIFIED, leaders, &leaders[1]))
            leaders[1] = *leaders;
        *leaders = *member;
    }
    if (dated && rotation_may_be_later(member->name, leaders->name) &&
        takes_lead(LAST_MODIFIED, member, &leaders[1]))
        leaders[1] = *member;
    for (enum lead lead = 0; !dated && lead < LEAD_COUNT; lead++)
        if (takes_lead(lead, member, &leaders[lead]))
            leaders[lead] = *member;
}

static void choose_leaders(bool dated, int directory, const struct buffer *names,
                           struct strings *chosen)
{
    struct parties parties = {0};
    const bool all_speak = rights_speaks_for(ANYONE, 0, directory);
    for (size_t at = 0; at < names->size; at += strlen(names->data + at) + 1) {
        const char *name = names->data + at;
        const char *latest = dated ? leaders_for(&parties, ANYONE)->name : NULL;
        struct series_member member;
        if ((latest && !rotation_is_later(name, latest) && !rotation_may_be_later(name, latest)) ||
            !series_member_find(directory, name, &member))
            continue;
        const bool speaks = all_speak || rights_speaks_for(member.owner, ANYONE, directory);
        compete(dated, &member, leaders_for(&parties, speaks ? ANYONE : member.owner));
    }
    strings_free(chosen);
    for (size_t i = 0; i < parties.count; i++)
        for (enum lead lead = 0; lead < LEAD_COUNT && parties.items[i].leaders[lead].name; lead++)
            strings_intern(chosen, parties.items[i].leaders[lead].name);
    free(parties.items);
}

static void copy_strings(struct strings *to, const struct strings *from)
{
    strings_free(to);
    *to = strings_copy(from);
}

static struct survey_queue *queue_of(struct surveys *surveys, const struct survey *survey)
{
    return survey->has_names ? &surveys->with_names : &surveys->without_names;
}

static void enqueue(struct surveys *surveys, struct survey *survey)
{
    list_append(&queue_of(surveys, survey)->list, &survey->link);
    queue_of(surveys, survey)->bytes += survey->bytes;
}

static void dequeue(struct surveys *surveys, struct survey *survey)
{
    list_remove(&queue_of(surveys, survey)->list, &survey->link);
    queue_of(surveys, survey)->bytes -= survey->bytes;
}

static struct survey *find_survey(struct surveys *surveys, const char *directory)
{
    ASSERT_HELD(&surveys->lock);
    struct survey *survey = hash_find_name(&surveys->by_directory, directory);
    if (survey) {
        survey->credit = survey->entries;
        dequeue(surveys, survey);
        enqueue(surveys, survey);
    }
    return survey;
}

static struct series *find_series(struct surveys *surveys, const char *directory, const char *key)
{
    const struct survey *survey = find_survey(surveys, directory);
    return survey ? hash_find_name(&survey->series, key) : NULL;
}

bool surveys_recall(struct surveys *surveys, const struct settlefs_file *file, const char *series,
                    struct strings *leaders)
{
    AUTO_FREE char *directory = path_directory(file->path);
    GUARD(&surveys->lock);
    const struct series *found = find_series(surveys, directory, series);
    if (!found)
        return false;
    copy_strings(leaders, &found->leaders);
    return file->listing != 0 && file->listing == found->listing;
}

static int read_names(const struct surveys *surveys, const struct settlefs_file *file,
                      struct survey *survey)
{
    AUTO_CLOSEDIR DIR *listing = NULL;
    int result = open_listing(file->directory, "", &listing);
    if (result < 0)
        return result;
    for (struct dirent *entry; (result = read_entry(listing, &entry)) == 0 && entry;) {
        const char *name = entry->d_name;
        AUTO_FREE char *key = NULL;
        survey->entries++;
        if (is_temporary(name) || series_of(surveys, name, &key) != REGEX_MATCH ||
            !file->same_rule(file, name))
            continue;
        struct series *series = hash_find_name(&survey->series, key);
        if (!series) {
            series = NEW(struct series);
            hash_insert_name(&survey->series, &series->key, key);
        }
        buffer_add(&series->names, name, strlen(name) + 1);
    }
    return result;
}

static void copy_names(const struct survey *survey, const char *key, struct buffer *names)
{
    const struct series *series = hash_find_name(&survey->series, key);
    if (series)
        buffer_add(names, series->names.data, series->names.size);
}

/* False if `now`, which has no names, shows that the directory may have changed. */
static bool recall_names(struct surveys *surveys, const char *directory, const struct survey *now,
                         const char *key, struct buffer *names)
{
    GUARD(&surveys->lock);
    const struct survey *kept = find_survey(surveys, directory);
    if (!kept || !kept->has_names || !file_id_equals(kept->id, now->id))
        return false;
    if (!(now->changed_ns && now->changed_ns == kept->changed_ns) &&
        !(now->listing && now->listing == kept->listing))
        return false;
    copy_names(kept, key, names);
    return true;
}

static void measure(struct survey *survey)
{
    survey->bytes = OVERHEAD + strlen(survey->directory.name);
    HASH_EACH (struct series, series, &survey->series)
        survey->bytes += OVERHEAD + 2 * strlen(series->key.name) + series->names.capacity;
}

static void forget(struct surveys *surveys, struct survey *survey)
{
    dequeue(surveys, survey);
    hash_remove(&surveys->by_directory, &survey->directory.link);
    free_survey(survey);
}

static void drop_names(struct surveys *surveys, struct survey *survey)
{
    dequeue(surveys, survey);
    survey->has_names = false;
    HASH_EACH (struct series, series, &survey->series)
        buffer_free(&series->names);
    measure(survey);
    enqueue(surveys, survey);
}

static struct survey *first_in_excess(const struct survey_queue *queue)
{
    return queue->bytes > MOST_BYTES && queue->list.count > FEWEST_SURVEYS
               ? LIST_FIRST(&queue->list, struct survey, link)
               : NULL;
}

/* Small directories are forgotten first, since they are quick to read again. */
static void make_room(struct surveys *surveys)
{
    for (struct survey *survey; (survey = first_in_excess(&surveys->with_names));)
        drop_names(surveys, survey);
    for (struct survey *survey; (survey = first_in_excess(&surveys->without_names));) {
        if ((survey->credit /= 2) == 0) {
            forget(surveys, survey);
        } else {
            dequeue(surveys, survey);
            enqueue(surveys, survey);
        }
    }
}

/* Or else series that share a changing directory would have it read again for each other. */
static void pass_on_leaders(const struct survey *old, struct survey *survey)
{
    HASH_EACH (struct series, series, &survey->series) {
        const struct series *before = hash_find_name(&old->series, series->key.name);
        if (before)
            copy_strings(&series->leaders, &before->leaders);
    }
}

static void keep(struct surveys *surveys, const char *directory, struct survey *survey)
{
    GUARD(&surveys->lock);
    struct survey *old = find_survey(surveys, directory);
    if (old) {
        pass_on_leaders(old, survey);
        forget(surveys, old);
    }
    hash_insert_name(&surveys->by_directory, &survey->directory, directory);
    survey->credit = survey->entries;
    measure(survey);
    enqueue(surveys, survey);
    make_room(surveys);
}

static int find_names(struct surveys *surveys, const struct settlefs_file *file, const char *key,
                      struct buffer *names)
{
    struct file_status status;
    int result = file_status_at(file->directory, "", &status);
    if (result < 0)
        return result;
    AUTO_FREE char *directory = path_directory(file->path);
    struct survey *survey = NEW(struct survey);
    *survey = (struct survey){.has_names = true,
                              .id = status.id,
                              .changed_ns = trusted_ctime(&status),
                              .listing = file->listing};
    if (recall_names(surveys, directory, survey, key, names)) {
        free_survey(survey);
        return 0;
    }
    result = read_names(surveys, file, survey);
    if (result < 0) {
        free_survey(survey);
        return result;
    }
    copy_names(survey, key, names);
    keep(surveys, directory, survey);
    return 0;
}

int surveys_look(struct surveys *surveys, const struct settlefs_file *file, const char *series,
                 struct strings *leaders)
{
    AUTO_BUFFER struct buffer names = {0};
    int result = find_names(surveys, file, series, &names);
    if (result < 0)
        return result;
    /* Afresh, since a write leaves no trace on the directory. */
    choose_leaders(surveys->dated, file->directory, &names, leaders);
    AUTO_FREE char *directory = path_directory(file->path);
    GUARD(&surveys->lock);
    struct series *kept = find_series(surveys, directory, series);
    if (kept) {
        copy_strings(&kept->leaders, leaders);
        kept->listing = file->listing;
    }
    return 0;
}
