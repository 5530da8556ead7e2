#include "ship/following.h"

#include <sys/xattr.h>

#include "base/hash.h"
#include "base/os/allowance.h"
#include "base/os/jobs.h"
#include "base/os/thread.h"
#include "base/text.h"
#include "base/time/timespec.h"
#include "base/time/timestamp.h"
#include "sink/follow/visit.h"
#include "sink/journal/underneath_file.h"

#define PUBLISHED_ATTRIBUTE "user.completion.published"

enum {
    BETWEEN_VISITS_MS = 250, /* each costs syncs */
    AWAY_CHECK_MS =
        1000, /* no event tells of a file that is mapped, or has no name in the source */
    AWAY_PATIENCE_MS = 5000, /* for the news of its new name */
    MOST_KEPT_OPEN = 16384,
};

/* A file, for one consumer, until it is finished. Under the lock; only its job frees it. */
struct followed {
    struct hash_link link;
    struct following *following;
    struct job job;
    char *consumer;
    uint64_t identity;
    uid_t owner;
    int fd;                    /* or negative; it stays as it is once it is set */
    struct allowance *charged; /* for `fd` */
    _Atomic uint64_t *shared_identity;
    char *path, *log;
    int64_t changed_ns, modified_ns;
    bool is_completed;
    bool is_dismissed; /* the settings no longer cover it */
    bool is_owed;      /* so the index knows whether it is a file that has come back */
    bool is_queued, has_news;
    bool is_resting; /* queued for a time that news should not wait for */
    uint64_t ticket; /* of the last following_settle that waits for it; or 0 */
    bool flushes;
    int64_t visited_at, away_since, quiet_at; /* monotonic; or 0 */
    int64_t end, unrouted;
    unsigned failures;
    char *failure;
    int64_t failed_at;
};

struct following {
    struct following_options options;
    struct source_observer observer;
    struct jobs *jobs;
    struct allowance *allowance;
    struct allowance *for_removed; /* which logs that are merely idle cannot use up */
    struct log_limit failures;
    atomic_bool interrupts, is_needed;
    struct mutex visiting; /* for the next two */
    struct sink *sink;
    int64_t prunes_at;
    struct mutex lock; /* for what follows */
    pthread_cond_t settled;
    struct consumer_config *config; /* changed under both */
    struct hash files;
    ARRAY(struct followed *) arrivals; /* of this pass; they count as queued */
    bool may_have_lost, is_stopped;
    uint64_t tickets;
    size_t awaited;
};

static const struct consumer *find_consumer(const struct following *following, const char *name)
{
    for (size_t i = 0; i < following->config->consumers.count; i++) {
        const struct consumer *consumer = &following->config->consumers.items[i];
        if (consumer->sink && text_equals(consumer->name, name))
            return consumer;
    }
    return NULL;
}

/* What the sink has written, or is about to route by itself. */
static bool is_the_sinks(const struct following *following, const char *path)
{
    const char *sink = following->options.paths->sink_name;
    const char *dynamic = path_below(DYNAMIC_USERS_NAME, path);
    bool is_marker = false;
    for (size_t i = 0; i < following->config->markers.count; i++)
        is_marker |= text_equals(following->config->markers.items[i], path_name(path));
    return is_marker || is_temporary(path) || path_below(sink, path) ||
           (dynamic && path_below(sink, dynamic));
}

/* The catalog forgets an output that is held or moved. */
static bool was_published(int fd)
{
    return fgetxattr(fd, PUBLISHED_ATTRIBUTE, NULL, 0) >= 0;
}

/* --- Visits. All under `visiting` --- */

static struct lineage lineage_of(const struct following *following, const char *consumer)
{
    return (struct lineage){following->options.database, following->options.paths->source, consumer,
                            &following->interrupts};
}

static void prune_now_and_then(struct following *following)
{
    if (monotonic_ms() < following->prunes_at)
        return;
    following->prunes_at = monotonic_ms() + DAY;
    for (size_t i = 0; i < following->config->consumers.count; i++) {
        const struct consumer *consumer = &following->config->consumers.items[i];
        const struct lineage lineage = lineage_of(following, consumer->name);
        if (consumer->sink)
            (void)lineage_prune(&lineage); /* else tomorrow */
    }
}

static int visit_for_consumer(struct following *following, const char *name, struct visit *visit,
                              struct visit_outcome *outcome, struct error *error)
{
    ASSERT_HELD(&following->visiting);
    const struct consumer *consumer = find_consumer(following, name);
    *outcome = (struct visit_outcome){0};
    if (!consumer || !following->sink)
        return -ESTALE;
    if (was_published(visit->file.fd))
        return 0;
    visit->lineage = lineage_of(following, name);
    visit->sink = consumer->sink;
    int result = visit_file(sink_streams(following->sink), sink_root(following->sink), visit,
                            outcome, error);
    prune_now_and_then(following);
    return result;
}

int following_finish(struct following *following, const struct completed_file *completed,
                     struct error *error)
{
    const struct source_file *file = completed->file;
    AUTO_CLOSE int fd = source_file_open(file);
    if (fd < 0)
        return FAIL_CODE(error, fd, "cannot open it");
    if (catalog_look(completion_catalog(following->options.completion), file).published)
        return 0;
    struct visit_outcome outcome = {.has_more = true};
    int result = 0;
    for (; result == 0 && outcome.has_more; sleep_ms(outcome.has_more)) { /* others get a turn */
        const bool has_writer = source_file_has_writer(file);
        struct visit visit = {.file = {fd, file->path, completed->log, !has_writer, false},
                              .way = completed->way,
                              .has_writer = has_writer,
                              .is_brief = true,
                              .flushes = true};
        GUARD(&following->visiting);
        if (is_the_sinks(following, file->path))
            return 0;
        result = *completed->stopping
                     ? -ESTALE
                     : visit_for_consumer(following, completed->consumer, &visit, &outcome, error);
    }
    if (result < 0)
        return result;
    if (outcome.unrouted > 0)
        return FAIL(error, -EBUSY, "its last record is unfinished, and it is still being written");
    result = database_sync(following->options.database);
    return result < 0 ? FAIL_CODE(error, result, "cannot write the state") : 0;
}

/* --- A file's job --- */

/* What a job takes from its file under the lock, and what it finds. */
struct turn {
    char *path, *log;
    int fd;
    bool is_completed, is_owed, is_overdue, is_dismissed;
    uint64_t ticket;
    struct visit visit;
    bool is_away, is_finished;
    struct visit_outcome outcome;
    struct error error;
};

static void begin_turn(struct followed *followed, struct turn *turn)
{
    GUARD(&followed->following->lock);
    const int64_t now = monotonic_ms();
    const bool is_quiet = followed->quiet_at && now >= followed->quiet_at;
    *turn = (struct turn){.path = xstrdup(followed->path),
                          .log = xstrdup(followed->log),
                          .fd = followed->fd,
                          .is_completed = followed->is_completed,
                          .is_owed = followed->is_owed,
                          .is_dismissed = followed->is_dismissed,
                          .is_overdue = followed->away_since &&
                                        now - followed->away_since >= AWAY_PATIENCE_MS,
                          .ticket = followed->ticket,
                          .visit = {.is_brief = !followed->ticket,
                                    .flushes = followed->flushes,
                                    .quiet_end = is_quiet ? followed->end : 0}};
    followed->has_news = followed->is_resting = false;
}

static int take_turn(const struct followed *followed, struct turn *turn)
{
    struct following *following = followed->following;
    const int source = following->options.paths->source;
    if (turn->is_dismissed)
        return -ESTALE;
    AUTO_SOURCE_FILE struct source_file named;
    int result = source_file_find(source, turn->path, &named);
    turn->is_away = result < 0 || file_id_lasting_hash(named.status.id) != followed->identity;
    if (turn->is_away && turn->fd < 0) /* the watcher will tell of any new name */
        return -ESTALE;
    struct source_file file = {.directory = -1, .fd = turn->is_away ? turn->fd : named.fd};
    AUTO_CLOSE int fd = source_file_open(&file);
    if ((result = fd < 0 ? fd : file_status_at(fd, "", &file.status)) < 0)
        return FAIL_CODE(&turn->error, result, "cannot open it");
    /* Before it is read: with no writer, what is then seen of it is all. */
    const bool has_writer = source_file_has_writer(&file);
    turn->is_finished = !has_writer && (turn->is_completed || file.status.stat.st_nlink == 0 ||
                                        (turn->is_away && turn->is_overdue));
    AUTO_FREE char *directory = path_directory(turn->path);
    AUTO_WAY struct way way = {0};
    way_find(source, directory, &way);
    struct visit visit = turn->visit;
    visit.file = (struct followed_file){fd, turn->path, turn->log, turn->is_finished,
                                        turn->is_completed && turn->is_owed};
    visit.way = &way;
    visit.has_writer = has_writer;
    GUARD(&following->visiting);
    return visit_for_consumer(following, followed->consumer, &visit, &turn->outcome, &turn->error);
}

static void drop(struct followed *followed)
{
    struct following *following = followed->following;
    hash_remove(&following->files, &followed->link);
    if (followed->shared_identity)
        *followed->shared_identity = 0;
    if (followed->fd >= 0)
        allowance_give_back(followed->charged, followed->owner, 1);
    close_fd(&followed->fd);
    free(followed->consumer);
    free(followed->path);
    free(followed->log);
    free(followed->failure);
    free(followed);
}

static void note_result(struct followed *followed, const struct turn *turn, int result)
{
    const int64_t now = monotonic_ms();
    const struct visit_outcome *outcome = &turn->outcome;
    const bool fails = result < 0 && result != -ESTALE;
    followed->failures = fails ? followed->failures + 1 : 0;
    free(followed->failure);
    followed->failure = fails ? xasprintf("%s: %s", turn->path, turn->error.message) : NULL;
    followed->failed_at = real_ms();
    if (followed->failures == 1)
        log_limited(&followed->following->failures, "the consumer %s cannot route %s",
                    followed->consumer, followed->failure);
    if (!outcome->patience || !followed->quiet_at || outcome->end != followed->end)
        followed->quiet_at = outcome->patience ? now + outcome->patience : 0;
    if (!turn->is_away || !followed->away_since)
        followed->away_since = turn->is_away ? now : 0;
    followed->visited_at = now;
    followed->end = outcome->end;
    followed->unrouted = outcome->unrouted;
    if (!followed->ticket || followed->ticket != turn->ticket || outcome->has_more)
        return;
    followed->ticket = 0;
    followed->flushes = false;
    if (--followed->following->awaited == 0)
        condition_broadcast(&followed->following->settled);
}

/* Until the next visit; or NEVER. Damage does not mend with no event. */
static int64_t next_pause(const struct followed *followed, const struct turn *turn, int result)
{
    if (turn->outcome.has_more || followed->ticket)
        return 0;
    if (result < 0 && result != -ESTALE && result != -EILSEQ)
        return backoff_ms(followed->failures, BETWEEN_VISITS_MS, 10 * SECOND);
    if (followed->has_news)
        return BETWEEN_VISITS_MS;
    if (result == -ESTALE || turn->is_finished)
        return NEVER;
    if (turn->is_away || turn->outcome.needs_polling)
        return AWAY_CHECK_MS;
    return followed->quiet_at ? MAX(1, followed->quiet_at - monotonic_ms()) : NEVER;
}

static enum job_result run(struct job *job)
{
    struct followed *followed = CONTAINER_OF(job, struct followed, job);
    struct following *following = followed->following;
    struct turn turn;
    begin_turn(followed, &turn);
    const int result = take_turn(followed, &turn);
    GUARD(&following->lock);
    note_result(followed, &turn, result);
    free(turn.path);
    free(turn.log);
    const int64_t pause = next_pause(followed, &turn, result);
    followed->is_queued = pause != NEVER;
    followed->is_resting = pause > BETWEEN_VISITS_MS && result == 0;
    if (followed->is_queued)
        jobs_add(following->jobs, job, pause);
    else if (result == -ESTALE || turn.is_finished)
        drop(followed);
    return JOB_DONE;
}

static void enqueue(struct followed *followed)
{
    struct following *following = followed->following;
    ASSERT_HELD(&following->lock);
    followed->has_news = true;
    if (followed->is_queued && followed->is_resting)
        jobs_hurry_one(following->jobs, &followed->job);
    else if (!followed->is_queued)
        jobs_add(following->jobs, &followed->job,
                 MAX(0, followed->visited_at + BETWEEN_VISITS_MS - monotonic_ms()));
    followed->is_queued = true;
}

/* --- The watcher's news --- */

static uint64_t key_of(const char *consumer, uint64_t identity)
{
    return hash_mix(hash_text(consumer), identity);
}

static struct followed *add(struct following *following, const char *consumer,
                            const struct file_status *status)
{
    struct followed *followed = NEW(struct followed);
    *followed = (struct followed){.following = following,
                                  .job = {.run = run, .owner = status->stat.st_uid},
                                  .consumer = xstrdup(consumer),
                                  .identity = file_id_lasting_hash(status->id),
                                  .owner = status->stat.st_uid,
                                  .fd = -1};
    hash_insert(&following->files, &followed->link, key_of(consumer, followed->identity));
    return followed;
}

static void keep_open(struct followed *followed, const struct source_file *file,
                      struct allowance *allowance)
{
    if (followed->fd >= 0 || !allowance_take(allowance, followed->owner, 1))
        return;
    followed->charged = allowance;
    followed->fd = source_file_open(file);
    if (followed->fd < 0) /* its visit reports that */
        allowance_give_back(allowance, followed->owner, 1);
    else
        followed->shared_identity = underneath_files_share(followed->fd, followed->identity);
}

static void keep_past_removal(struct followed *followed, const struct source_file *file)
{
    struct following *following = followed->following;
    if (followed->end == file->status.stat.st_size && followed->unrouted == 0 &&
        !followed->is_queued && !source_file_has_writer(file))
        return;
    keep_open(followed, file, following->allowance);
    keep_open(followed, file, following->for_removed);
    if (followed->fd < 0)
        log_limited(&following->failures,
                    "%s is removed, and the consumer %s cannot keep it open for its last lines",
                    file->path, followed->consumer);
}

static void note_file(struct following *following, const struct source_file *file,
                      const struct judgement *judgement, bool is_leaving)
{
    AUTO_FREE char *log = completion_log_of(following->options.completion, file, judgement);
    const uint64_t identity = file_id_lasting_hash(file->status.id);
    GUARD(&following->lock);
    if (following->is_stopped || is_the_sinks(following, file->path))
        return;
    for (size_t i = 0; i < following->config->consumers.count; i++) {
        const struct consumer *consumer = &following->config->consumers.items[i];
        struct followed *followed = hash_first(&following->files, key_of(consumer->name, identity));
        if (!consumer->sink || ((!followed || followed->is_dismissed) &&
                                !consumer_covers_log(consumer, file->path, log)))
            continue;
        following->may_have_lost |= !followed; /* it may have taken another's name */
        if (!followed) {
            followed = add(following, consumer->name, &file->status);
            followed->modified_ns = timespec_ns(file->status.stat.st_mtim);
            followed->is_queued = !is_leaving;
            if (!is_leaving)
                ARRAY_PUSH(&following->arrivals, followed);
        }
        replace_string(&followed->path, file->path);
        replace_string(&followed->log, log);
        followed->changed_ns = timespec_ns(file->status.stat.st_ctim);
        followed->is_completed = judgement->verdict.state == SETTLEFS_COMPLETED;
        followed->is_dismissed = false;
        followed->is_owed = consumer_covers(consumer, file->path);
        if (is_leaving)
            keep_past_removal(followed, file);
        else if (!followed->is_completed || !followed->is_owed) /* else the index holds it */
            keep_open(followed, file, following->allowance);
        enqueue(followed);
    }
}

void following_prepare_removal(struct following *following, const struct source_file *file,
                               const struct judgement *judgement)
{
    if (following->is_needed && !judgement->progress.published)
        note_file(following, file, judgement, true);
}

static void saw(void *context, const struct source_file *file, const struct judgement *judgement,
                enum activity activity, struct sighting *sighting)
{
    struct following *following = context;
    const struct source_observer *next = following->options.next;
    if (following->is_needed && !judgement->progress.published)
        note_file(following, file, judgement, false);
    next->saw(next->context, file, judgement, activity, sighting);
}

static void note_loss(struct following *following, const char *directory)
{
    GUARD(&following->lock);
    following->may_have_lost = true;
    if (!directory)
        return;
    HASH_EACH (struct followed, followed, &following->files)
        if (path_below(directory, followed->path))
            enqueue(followed);
}

static void lost(void *context, const char *path)
{
    struct following *following = context;
    note_loss(following, NULL);
    following->options.next->lost(following->options.next->context, path);
}

static void lost_directory(void *context, const char *path)
{
    struct following *following = context;
    note_loss(following, path);
    following->options.next->lost_directory(following->options.next->context, path);
}

static void moved_directory(void *context, const char *from, const char *to)
{
    const struct source_observer *next = ((struct following *)context)->options.next;
    next->moved_directory(next->context, from, to);
}

static bool may_be_away(const struct followed *followed)
{
    struct file_status status;
    const int source = followed->following->options.paths->source;
    int result = followed->fd < 0 ? file_status_at(source, followed->path, &status)
                                  : file_status_at(followed->fd, "", &status);
    return result < 0 || status.stat.st_nlink == 0 ||
           timespec_ns(status.stat.st_ctim) != followed->changed_ns;
}

static int by_age(const void *a, const void *b)
{
    return ORDER_OF((*(struct followed *const *)a)->modified_ns,
                    (*(struct followed *const *)b)->modified_ns);
}

/* The oldest first, since it may have the header of the rest. */
static void queue_arrivals(struct following *following)
{
    if (following->arrivals.count > 1)
        qsort((void *)following->arrivals.items, following->arrivals.count, sizeof(void *), by_age);
    for (size_t i = 0; i < following->arrivals.count; i++)
        jobs_add(following->jobs, &following->arrivals.items[i]->job, 0);
    following->arrivals.count = 0;
}

static bool end(void *context, bool whole)
{
    struct following *following = context;
    mutex_lock(&following->lock);
    queue_arrivals(following);
    if (following->may_have_lost || whole) {
        HASH_EACH (struct followed, followed, &following->files)
            if (!followed->has_news && may_be_away(followed))
                enqueue(followed);
    }
    following->may_have_lost = false;
    mutex_unlock(&following->lock);
    return following->options.next->end(following->options.next->context, whole);
}

static void begin(void *context, bool whole)
{
    const struct source_observer *next = ((struct following *)context)->options.next;
    next->begin(next->context, whole);
}

static bool is_needed(void *context)
{
    const struct source_observer *next = ((struct following *)context)->options.next;
    return next->is_needed(next->context);
}

/* --- The whole --- */

static void set_config(struct following *following, struct consumer_config *config)
{
    bool has_any = false;
    for (size_t i = 0; i < config->consumers.count; i++)
        has_any |= config->consumers.items[i].sink != NULL;
    GUARD(&following->lock);
    consumer_config_release(following->config);
    following->config = consumer_config_hold(config);
    following->is_needed = has_any;
    HASH_EACH (struct followed, followed, &following->files) {
        const struct consumer *consumer = find_consumer(following, followed->consumer);
        if (consumer && consumer_covers_log(consumer, followed->path, followed->log))
            continue;
        followed->is_dismissed = true;
        enqueue(followed);
    }
}

/* It may have lost its name since the last server read it. */
static void inherit(int fd, void *context)
{
    struct following *following = context;
    struct source_file file = {.directory = -1, .fd = fd};
    if (file_status_at(fd, "", &file.status) < 0)
        return;
    const uint64_t identity = file_id_lasting_hash(file.status.id);
    for (size_t i = 0; i < following->config->consumers.count; i++) {
        const struct consumer *consumer = &following->config->consumers.items[i];
        AUTO_FOLLOWED_ROW struct followed_row row = {0};
        if (!consumer->sink || hash_first(&following->files, key_of(consumer->name, identity)) ||
            followed_row_find(following->options.database, consumer->name, identity, &row) < 0 ||
            !row.id || !consumer_covers_log(consumer, row.path, row.log))
            continue;
        struct followed *followed = add(following, consumer->name, &file.status);
        followed->path = xstrdup(row.path);
        followed->log = xstrdup(row.log);
        keep_open(followed, &file, following->allowance);
    }
}

struct following *following_new(const struct following_options *options,
                                struct consumer_config *config)
{
    const int64_t most = MIN(descriptor_limit() / 8, MOST_KEPT_OPEN);
    struct following *following = NEW(struct following);
    *following = (struct following){
        .options = *options,
        .observer = {following, is_needed, begin, saw, lost, lost_directory, moved_directory, end},
        .jobs = jobs_new((struct jobs_options){.name = "follow", .threads = 1}),
        .allowance = allowance_new("followed logs that outlast a removal", most / 4 * 3, most),
        .for_removed = allowance_new("removed logs with unread lines", most / 8 * 3, most / 2)};
    mutex_init(&following->visiting, LOCK_VISITING);
    mutex_init(&following->lock, LOCK_FOLLOWING);
    condition_init(&following->settled);
    set_config(following, config);
    underneath_files_list_inherited(inherit, following);
    return following;
}

const struct source_observer *following_observer(struct following *following)
{
    return &following->observer;
}

void following_start(struct following *following, struct sink *sink)
{
    GUARD(&following->visiting);
    following->sink = sink;
    GUARD(&following->lock);
    HASH_EACH (struct followed, followed, &following->files)
        enqueue(followed);
}

void following_pause(struct following *following)
{
    following->interrupts = true;
    mutex_lock(&following->visiting);
}

void following_resume(struct following *following, struct consumer_config *config)
{
    set_config(following, config);
    following->interrupts = false;
    mutex_unlock(&following->visiting);
}

void following_stop(struct following *following)
{
    if (!following)
        return;
    jobs_cancel(following->jobs);
    following->interrupts = true;
    GUARD(&following->visiting);
    following->sink = NULL;
    GUARD(&following->lock);
    following->is_stopped = true;
    condition_broadcast(&following->settled);
}

void following_free(struct following *following)
{
    if (!following)
        return;
    jobs_free(following->jobs);
    HASH_EACH (struct followed, followed, &following->files)
        drop(followed);
    hash_free(&following->files);
    free((void *)following->arrivals.items);
    allowance_free(following->allowance);
    allowance_free(following->for_removed);
    consumer_config_release(following->config);
    free(following);
}

bool following_is_needed(struct following *following)
{
    return following->is_needed;
}

void following_settle(struct following *following, bool flushes, int64_t deadline)
{
    GUARD(&following->lock);
    following->tickets++;
    HASH_EACH (struct followed, followed, &following->files) {
        if (!followed->is_queued)
            continue;
        following->awaited += !followed->ticket;
        followed->ticket = following->tickets;
        followed->flushes |= flushes;
    }
    jobs_hurry(following->jobs);
    while (following->awaited > 0 && !following->is_stopped &&
           condition_wait_until(&following->settled, &following->lock, deadline))
        continue;
}

static void add_to(json_t *object, const char *name, int64_t amount)
{
    json_put(object, name, json_integer(json_get_integer(object, name) + amount));
}

void following_describe(struct following *following, json_t *consumers)
{
    GUARD(&following->lock);
    for (size_t i = 0; i < following->config->consumers.count; i++) {
        const struct consumer *consumer = &following->config->consumers.items[i];
        json_t *object = json_object_get(consumers, consumer->name);
        if (!consumer->sink || !object)
            continue;
        json_put(object, "sink", json_text(consumer->sink));
        add_to(object, "followed_files", 0);
        add_to(object, "unrouted_bytes", 0);
    }
    HASH_EACH (struct followed, followed, &following->files) {
        json_t *object = json_object_get(consumers, followed->consumer);
        if (!object || followed->is_dismissed)
            continue;
        add_to(object, "followed_files", 1);
        add_to(object, "unrouted_bytes", followed->unrouted);
        if (!followed->failure)
            continue;
        json_put(object, "last_error", json_text(followed->failure));
        json_put(object, "last_error_time", json_time(followed->failed_at));
    }
}
