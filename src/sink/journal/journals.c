/* The journals of a mount: their beginning and end, and waiting for them. */
#include "sink/journal/private.h"

#include "os/latch.h"
#include "os/wakeup.h"

#define UNFINISHED "it was still being written at unmount"
#define SMALL_LAG MIB

enum { MOST_JOURNALS = 2048, DESCRIPTORS_FOR_EACH = 32, PUMPS = 4 };

static struct allowance *new_allowance(void)
{
    int64_t most = MIN(descriptor_limit() / DESCRIPTORS_FOR_EACH, MOST_JOURNALS);
    return allowance_new("journals", most / 2, most);
}

struct journals *journals_new(const struct streams *streams, int state, int source)
{
    struct journals *journals = NEW(struct journals);
    *journals = (struct journals){
        .streams = streams,
        .parts = routes_parts(streams->routes),
        .homes = {[HOME_STATE] = {state, "journals"}, [HOME_SOURCE] = {source, JOURNALS_NAME}},
        .allowance = new_allowance(),
        .pumps = work_queue_new("pump", PUMPS),
        .wakeup = wakeup_new(),
        .inotify = -1,
        .horizon = NEVER};
    mutex_init(&journals->lock);
    return journals;
}

void journals_start(struct journals *journals)
{
    GUARD(&journals->lock);
    journals->running = true;
    LIST_EACH (struct journal, journal, &journals->list, link)
        sentry_alert(journal);
}

void journals_stop(struct journals *journals)
{
    sentry_stop(journals);
    work_queue_stop(journals->pumps);
    /* No other thread changes the list any more. */
    LIST_EACH (struct journal, journal, &journals->list, link)
        journal_drop(journal);
    homes_tidy(journals);
}

void journals_free(struct journals *journals)
{
    if (!journals)
        return;
    journals_stop(journals);
    work_queue_free(journals->pumps);
    allowance_free(journals->allowance);
    close_fd(&journals->wakeup);
    close_fd(&journals->inotify);
    free(journals);
}

static void find_areas(struct journal *journal)
{
    strings_free(&journal->areas);
    journal->areas = (struct strings){0};
    routes_areas_of(journal->journals->streams->routes, journal->name, &journal->areas);
}

void journals_find_areas(struct journals *journals)
{
    GUARD(&journals->lock);
    LIST_EACH (struct journal, journal, &journals->list, link)
        find_areas(journal);
}

struct journal *journal_allocate(struct journals *journals, struct writer *writer,
                                 struct journal_file *file)
{
    const struct writer_backlog backlog = writer_backlog(writer);
    int64_t seen = writer_journal_progress(writer).seen;
    struct journal *journal = NEW(struct journal);
    *journal = (struct journal){.journals = journals,
                                .writer = writer,
                                .file = file,
                                .name = xstrdup(backlog.origin.path),
                                .sink_file = backlog.origin.file,
                                .user = backlog.origin.user,
                                .orphan = true,
                                .undecided = seen == backlog.size,
                                .limit = INT64_MAX,
                                .cause = xstrdup(UNFINISHED),
                                .size = seen,
                                .seen = seen,
                                .watch = -1};
    pump_prepare(journal);
    find_areas(journal);
    return journal;
}

void journal_enlist(struct journal *journal)
{
    struct journals *journals = journal->journals;
    GUARD(&journals->lock);
    list_append(&journals->list, &journal->link);
    journals->count++;
    sentry_alert(journal);
}

static int make_journal(struct journals *journals, struct journal_folder folder,
                        const struct journal_wish *wish, struct journal **journal)
{
    struct journal_file *file = NULL;
    struct writer *writer = writer_new(journals->streams->writers, wish->origin);
    AUTO_FREE char *name = homes_name(journals, writer_number(writer));
    int result = journal_file_create(folder, name, wish->origin->owner, wish->size, &file);
    if (result == 0 && (result = writer_start_journal(writer, file, wish->is_first)) == 0) {
        *journal = journal_allocate(journals, writer, file);
        return 0;
    }
    if (file)
        (void)journal_file_remove(file); /* else the next mount does */
    journal_file_free(file);
    writer_release(writer);
    return result;
}

struct journal *journal_open(struct journals *journals, const struct journal_wish *wish)
{
    const struct origin *origin = wish->origin;
    struct journal_folder folder;
    struct journal *journal = NULL;
    int result = homes_choose(journals, origin->path, &folder);
    if (result == 0 && !allowance_take(journals->allowance, origin->user, 1))
        return NULL;
    if (result == 0 && (result = make_journal(journals, folder, wish, &journal)) < 0)
        allowance_give_back(journals->allowance, origin->user, 1);
    if (!journal) {
        log_debug("%s gets no journal: %s", origin->path, error_text(result));
        return NULL;
    }
    journal->charged = true;
    journal->orphan = false;
    journal->opener = wish->opener;
    streams_sync_state_soon(journals->streams);
    journal_enlist(journal);
    return journal;
}

struct journal *journals_claim(struct journals *journals, uint64_t number, pid_t opener)
{
    GUARD(&journals->lock);
    LIST_EACH (struct journal, journal, &journals->list, link) {
        if (writer_number(journal->writer) == number) {
            journal->orphan = false;
            journal->opener = opener;
            return journal;
        }
    }
    return NULL;
}

struct writer *journal_writer(const struct journal *journal)
{
    return journal->writer;
}

int journal_descriptor(const struct journal *journal)
{
    return journal->file->fd;
}

bool journal_is_whole(struct journal *journal)
{
    GUARD(&journal->journals->lock);
    return journal->limit != INT64_MAX;
}

int journal_store(struct journal *journal)
{
    return journal_is_whole(journal) ? journal_file_sync(journal->file)
                                     : writer_store(journal->writer);
}

static void stir(struct journal *journal)
{
    pump_stir(journal);
    if (journal->arrivals.count > 0 || journal->closed)
        sentry_alert(journal);
}

void journal_close(struct journal *journal, const char *cause)
{
    GUARD(&journal->journals->lock);
    ending_begin(journal, cause);
    stir(journal);
}

void journal_abandon(struct journal *journal)
{
    GUARD(&journal->journals->lock);
    journal->orphan = true;
}

bool journals_exist(const struct journals *journals)
{
    return journals->count > 0;
}

static bool is_chosen(const struct journal *journal, struct journal_choice choice)
{
    /* Those who only pass by an area do not wait for much. */
    bool ancestors = journal_goal(journal) - journal->seen < SMALL_LAG;
    return (!choice.file || choice.file == journal->sink_file) &&
           (choice.retry || !journal->failure) &&
           (!choice.path || areas_reach(&journal->areas, choice.path, ancestors));
}

bool journals_await(struct journals *journals, struct journal_choice choice, struct waiter *waiter)
{
    struct vigil *vigil = NULL;
    GUARD(&journals->lock);
    LIST_EACH (struct journal, journal, &journals->list, link) {
        if (!journals->running || !is_chosen(journal, choice))
            continue;
        journal->retry_at = 0;
        stir(journal);
        if (journal->arrivals.count == 0 && !journal->closed)
            continue;
        vigil = vigil_join(vigil, waiter);
        ARRAY_PUSH(&journal->stakes,
                   (struct stake){vigil, journal->closed ? INT64_MAX : journal_goal(journal)});
    }
    return vigil != NULL;
}

void journals_settle(struct journals *journals, struct journal_choice choice)
{
    struct latch latch;
    if (journals_await(journals, choice, latch_arm(&latch)))
        latch_wait(&latch);
}

int journals_failure(struct journals *journals, uint64_t file)
{
    GUARD(&journals->lock);
    LIST_EACH (struct journal, journal, &journals->list, link)
        if (journal->failure && (!file || file == journal->sink_file))
            return journal->failure;
    return 0;
}

json_t *describe_writer(const char *name, uid_t user, pid_t opener)
{
    return json_pack("{so sI so ss si si sb sn}", "name", json_text(name), "uid", (json_int_t)user,
                     "pid", opener ? json_integer(opener) : json_null(), "path", "direct",
                     "unrouted_bytes", 0, "journal_bytes", 0, "orphan", false, "error");
}

void journals_describe(struct journals *journals, json_t *array)
{
    GUARD(&journals->lock);
    LIST_EACH (struct journal, journal, &journals->list, link) {
        struct stat status;
        json_t *object = describe_writer(journal->name, journal->user, journal->opener);
        json_put(object, "path", json_text("journal"));
        json_put(object, "orphan", json_boolean(journal->orphan));
        json_put(object, "error",
                 json_text(journal->failure ? error_text(journal->failure) : NULL));
        if (fstat(journal->file->fd, &status) == 0) {
            int64_t routed = journal->file->routed;
            json_put(object, "unrouted_bytes", json_integer(MAX(0, status.st_size - routed)));
            json_put(object, "journal_bytes", json_integer(status.st_blocks * S_BLKSIZE));
        }
        json_push(array, object);
    }
}
