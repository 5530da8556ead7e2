#include "completion/completion.h"

#include <stdatomic.h>

#include "os/thread.h"

struct completion {
    struct database *database;
    struct clock *clock;
    struct file_table *files;
    pthread_mutex_t lock; /* for `rules` */
    struct rules *rules;
    _Atomic uint64_t listings;
    void (*changed)(const char *path, void *context);
    void *context;
};

int completion_new(struct rules *rules, struct database *database, int source, struct clock *clock,
                   struct completion **completion, struct error *error)
{
    struct completion *made = NEW(struct completion);
    *made = (struct completion){.database = database, .clock = clock, .rules = rules};
    mutex_init(&made->lock);
    int result = file_table_new(database, source, tracker_greet, &made->files, error);
    if (result < 0)
        completion_free(made);
    else
        *completion = made;
    return result;
}

void completion_free(struct completion *completion)
{
    if (!completion)
        return;
    file_table_free(completion->files);
    rules_release(completion->rules);
    free(completion);
}

void completion_set_rules(struct completion *completion, struct rules *rules)
{
    mutex_lock(&completion->lock);
    struct rules *old = completion->rules;
    completion->rules = rules;
    mutex_unlock(&completion->lock);
    rules_release(old);
}

struct rules *completion_rules(struct completion *completion)
{
    GUARD(&completion->lock);
    return rules_hold(completion->rules);
}

struct file_table *completion_files(struct completion *completion)
{
    return completion->files;
}

void completion_listen(struct completion *completion,
                       void (*changed)(const char *path, void *context), void *context)
{
    completion->changed = changed;
    completion->context = context;
}

uint64_t completion_new_listing(struct completion *completion)
{
    return ++completion->listings;
}

static void ask(struct completion *completion, struct question *question,
                struct judgement *judgement)
{
    question->progress = tracker_look(completion->files, question->file);
    question->now = clock_now(completion->clock);
    struct rules *rules = completion_rules(completion);
    rules_judge(rules, question, judgement);
    rules_release(rules);
}

void completion_judge(struct completion *completion, const struct source_file *file,
                      uint64_t listing, struct judgement *judgement)
{
    ask(completion, &(struct question){.file = file, .listing = listing}, judgement);
}

bool completion_should_read(struct completion *completion, const struct source_file *file)
{
    struct judgement judgement;
    ask(completion, &(struct question){.file = file, .wants_should_read = true}, &judgement);
    return judgement.should_read;
}

bool completion_counts_reader(struct completion *completion, const char *path, uid_t reader)
{
    struct rules *rules = completion_rules(completion);
    bool counts = rule_counts_reader(rules_find(rules, path), reader);
    rules_release(rules);
    return counts;
}

bool completion_note_read(struct completion *completion, const struct source_file *file,
                          int64_t from, const char *bytes, int64_t size)
{
    return tracker_note_read(completion->files, file, from, bytes, size,
                             clock_now(completion->clock));
}

void completion_note_change(struct completion *completion, const char *path)
{
    if (completion->changed)
        completion->changed(path, completion->context);
}

int completion_set_override(struct completion *completion, const struct source_file *file,
                            enum override override)
{
    int result = tracker_set_override(completion->files, file, override);
    completion_note_change(completion, file->path);
    return result < 0 ? result : database_sync(completion->database);
}
