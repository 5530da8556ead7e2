#include "sink/journal/journals.h"

#include <unistd.h>

#include "base/os/allowance.h"
#include "base/os/latch.h"
#include "base/os/wakeup.h"
#include "base/text.h"
#include "base/wait_group.h"
#include "sink/journal/monitor.h"
#include "sink/journal/underneath_file.h"

/* --- Opening, closing and waiting --- */

#define UNFINISHED "it was still being written at unmount"
#define SMALL_LAG MIB

enum { MOST_JOURNALS = 2048, DESCRIPTORS_FOR_EACH = 32, THREADS = 4, RETRY_MS = 250 };

static struct allowance *new_allowance(void)
{
    int64_t most = MIN(descriptor_limit() / DESCRIPTORS_FOR_EACH, MOST_JOURNALS);
    return allowance_new("journals", most / 2, most);
}

struct journals *journals_new(const struct streams *streams, int state, int source,
                              const char *sink_name)
{
    struct journals *journals = NEW(struct journals);
    *journals = (struct journals){
        .streams = streams,
        .parts = routes_parts(streams->routes),
        .folders =
            {streams->routes,
             {[FOLDER_STATE] = {state, "journals"}, [FOLDER_SOURCE] = {source, JOURNALS_NAME}},
             sink_name},
        .allowance = new_allowance(),
        .jobs = jobs_new((struct jobs_options){.name = "journal",
                                               .threads = THREADS,
                                               .background = false,
                                               .first_retry = RETRY_MS,
                                               .longest_retry = RETRY_MS}),
        .freeing_jobs = jobs_new((struct jobs_options){.name = "punch",
                                                       .threads = THREADS,
                                                       .first_retry = RETRY_MS,
                                                       .longest_retry = RETRY_MS}),
        .wakeup = wakeup_new(),
        .inotify = -1,
        .horizon = NEVER,
        .expiry.ring = journals_ring_expiry};
    mutex_init(&journals->lock, LOCK_JOURNALS);
    return journals;
}

const struct journal_folders *journals_folders(const struct journals *journals)
{
    return &journals->folders;
}

void journals_start(struct journals *journals)
{
    GUARD(&journals->lock);
    journals->running = true;
    LIST_EACH (struct journal, journal, &journals->list, link)
        monitor_alert(journal);
}

void journals_stop(struct journals *journals)
{
    monitor_stop(journals);
    jobs_stop(journals->jobs);
    jobs_stop(journals->freeing_jobs);
    /* No other thread changes the list any more. */
    LIST_EACH (struct journal, journal, &journals->list, link) {
        if (journal->file->is_underneath && !journal->ended) /* what a timeout has routed */
            journal_free_underneath(journal);
        journal_drop(journal);
    }
    journal_folders_tidy(&journals->folders);
}

void journals_free(struct journals *journals)
{
    if (!journals)
        return;
    journals_stop(journals);
    jobs_free(journals->jobs);
    jobs_free(journals->freeing_jobs);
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

static struct journal *journal_allocate(struct journals *journals, struct writer *writer,
                                        struct journal_file *file)
{
    const struct origin origin = writer_origin(writer);
    const struct input *input = writer_input(writer);
    int64_t seen = writer_progress(writer).seen;
    struct journal *journal = NEW(struct journal);
    *journal = (struct journal){.journals = journals,
                                .writer = writer,
                                .file = file,
                                .name = xstrdup(origin.path),
                                .sink_file = origin.file,
                                .user = origin.user,
                                .orphan = !file->is_underneath,
                                .undecided = input->starts_file && seen == input->start &&
                                             !writer_progress(writer).is_packed,
                                .limit = INT64_MAX,
                                .cause = file->is_underneath ? NULL : xstrdup(UNFINISHED),
                                .size = seen,
                                .seen = seen,
                                .block_size = JOURNAL_BLOCK_SIZE,
                                .routing = {.run = journal_route_some, .owner = origin.user},
                                .freeing = {.run = journal_run_freeing, .owner = origin.user},
                                .checking = {.run = journal_run_checking, .owner = origin.user},
                                .watch = -1,
                                .needs_look = file->is_underneath && seen > 0,
                                .is_retired = file->is_in_folder,
                                .expires = NEVER};
    find_areas(journal);
    return journal;
}

static void journal_enlist(struct journal *journal)
{
    struct journals *journals = journal->journals;
    GUARD(&journals->lock);
    list_append(&journals->list, &journal->link);
    journals->count++;
    monitor_alert(journal);
}

static int make_journal(struct journals *journals, struct journal_folder folder,
                        const struct journal_wish *wish, struct journal **journal)
{
    struct journal_file *file = NULL;
    struct writer *writer = writer_new(journals->streams->writers, wish->origin);
    AUTO_FREE char *name = journal_folders_name(&journals->folders, writer_number(writer));
    int result = journal_file_create(folder, name, wish->origin->owner, wish->size, &file);
    if (result == 0)
        result = writer_start_input(
            writer, input_new_journal(journals->parts, file, wish->is_first), NULL, NULL);
    if (result == 0) {
        *journal = journal_allocate(journals, writer, file);
        return 0;
    }
    if (file)
        (void)journal_file_remove(file); /* else the next mount does */
    writer_release(writer);
    return result;
}

struct journal *journal_open(struct journals *journals, const struct journal_wish *wish)
{
    const struct origin *origin = wish->origin;
    struct journal_folder folder;
    struct journal *journal = NULL;
    int result = journal_folders_choose(&journals->folders, origin->path, &folder);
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
    closer_sync_state_soon(outputs_closer(journals->parts->outputs));
    journal_enlist(journal);
    return journal;
}

bool journals_renew_followed(struct journals *journals, uint64_t identity,
                             const struct origin *origin)
{
    GUARD(&journals->lock);
    LIST_EACH (struct journal, journal, &journals->list, link) {
        if (!journal->file->is_underneath || journal->file->identity != identity)
            continue;
        journal->has_news = true;
        journal->owner = origin->owner;
        journal->attributes.size = 0;
        buffer_add(&journal->attributes, origin->attributes.data, origin->attributes.size);
        return true;
    }
    return false;
}

int journals_follow(struct journals *journals, int fd, uint64_t identity,
                    const struct origin *origin)
{
    AUTO_CLOSE int own = fd;
    if (journals_renew_followed(journals, identity, origin))
        return 0;
    if (!allowance_take(journals->allowance, origin->user, 1))
        return -ENFILE;
    struct writer *writer = writer_new(journals->streams->writers, origin);
    struct journal_file *file =
        underneath_file_new(&journals->folders, take_fd(&own), identity, writer_number(writer));
    int result =
        writer_start_input(writer, input_new_journal(journals->parts, file, true), NULL, NULL);
    if (result < 0) {
        writer_release(writer);
        allowance_give_back(journals->allowance, origin->user, 1);
        return result;
    }
    struct journal *journal = journal_allocate(journals, writer, file);
    journal->charged = true;
    journal_enlist(journal);
    return 0;
}

void journals_list_followed(struct journals *journals,
                            void (*visit)(const struct followed_file *file, void *context),
                            void *context)
{
    GUARD(&journals->lock);
    LIST_EACH (struct journal, journal, &journals->list, link)
        if (journal->file->is_underneath)
            visit(&(struct followed_file){journal->file, journal->name, journal->seen,
                                          journal->failure != 0},
                  context);
}

struct journal *journals_claim(struct journals *journals, uint64_t number, pid_t opener)
{
    GUARD(&journals->lock);
    LIST_EACH (struct journal, journal, &journals->list, link) {
        if (writer_number(journal->writer) == number) {
            journal->orphan = false;
            journal->opener = opener;
            journal->least_lag = 0; /* or each new server would allow it more */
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

static void poll_and_alert(struct journal *journal)
{
    journal_poll(journal);
    if (journal->arrivals.count > 0 || journal->closed)
        monitor_alert(journal);
}

void journal_close(struct journal *journal, const char *cause)
{
    GUARD(&journal->journals->lock);
    ending_begin(journal, cause);
    poll_and_alert(journal);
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
    struct wait_group *wait_group = NULL;
    GUARD(&journals->lock);
    LIST_EACH (struct journal, journal, &journals->list, link) {
        if (!journals->running || !is_chosen(journal, choice))
            continue;
        poll_and_alert(journal);
        jobs_hurry_one(journals->jobs, &journal->routing);
        /* A look for a truncation may be under way, which shows as no work. */
        const bool is_looking = journal->file->is_underneath && journal->queued;
        if (!journal_has_work(journal) && !journal->closed && !is_looking)
            continue;
        wait_group = wait_group_join(wait_group, waiter);
        ARRAY_PUSH(
            &journal->waits,
            (struct route_wait){wait_group, journal->closed ? INT64_MAX : journal_goal(journal)});
        journal_enqueue(journal);
    }
    return wait_group != NULL;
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
        json_put(object, "path",
                 json_text(journal->file->is_underneath ? "underneath" : "journal"));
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

/* --- Journals that an earlier mount or server left --- */

/* What is behind a block that never reached the disk is set aside. */
static void limit_to_sound(struct journal *journal)
{
    int64_t size = journal_file_size(journal->file);
    int64_t sound = journal_sound_end(journal->file, journal->seen, size);
    if (sound >= size)
        return;
    journal->limit = MAX(sound, journal->seen);
    replace_string(&journal->cause, "a power cut left a gap in its journal");
}

static struct journal *adopt(struct journals *journals, struct writer *writer,
                             struct journal_file *file)
{
    struct journal *journal = journal_allocate(journals, writer, file);
    journal->charged = allowance_take(journals->allowance, journal->user, 1);
    journal->least_lag = INT64_MAX;
    return journal;
}

static void recover(struct journals *journals, struct writer *writer, bool power_was_cut)
{
    struct journal_file *file = NULL;
    const char *name = writer_input(writer)->name;
    int result = is_underneath_name(name) ? underneath_file_find(&journals->folders, writer, &file)
                                          : journal_folders_find(&journals->folders, name, &file);
    bool was_removed = result == -ENOENT; /* just before a crash */
    if (was_removed)
        result = writer_end_input(writer);
    if (result < 0)
        log_error("cannot go on with the journal of %s, which is left for the next mount: %s",
                  writer_origin(writer).path, error_text(result));
    if (!file) {
        ending_resume_without_file(journals, writer, was_removed);
        writer_release(writer);
        return;
    }
    writer_resume_journal(writer, file, power_was_cut);
    struct journal *journal = adopt(journals, writer, file);
    ending_resume(journal);
    if (power_was_cut && !file->is_underneath)
        limit_to_sound(journal);
    journal_enlist(journal);
}

/* A crash came before its row was made, or durable. Whose it was is not known. */
static int recover_stray(struct journals *journals, struct journal_folder folder, const char *name)
{
    struct stat status;
    struct journal_file *file = NULL;
    int result = journal_file_open(folder, name, &file);
    if (result < 0)
        return result;
    result = checked(fstat(file->fd, &status));
    const struct origin origin = {.path = "journal",
                                  .appends = true,
                                  .owner = {result < 0 ? 0 : status.st_uid,
                                            result < 0 ? 0 : status.st_gid,
                                            S_IFREG | S_IRUSR | S_IWUSR}};
    struct writer *writer = writer_new(journals->streams->writers, &origin);
    if (result < 0)
        journal_file_free(file);
    else
        result =
            writer_start_input(writer, input_new_journal(journals->parts, file, false), NULL, NULL);
    if (result < 0) {
        writer_release(writer);
        return result;
    }
    struct journal *journal = adopt(journals, writer, file);
    journal->limit = journal->seen;
    replace_string(&journal->cause, "what was known of its journal was lost, as by a power cut");
    journal_enlist(journal);
    return 0;
}

static int recover_strays(struct journals *journals, struct journal_folder folder,
                          const struct strings *known)
{
    AUTO_STRINGS struct strings strays = {0};
    int listed = journal_folders_list_strays(&journals->folders, folder, known, &strays);
    int result = 0;
    for (size_t i = 0; result == 0 && i < strays.count; i++)
        result = recover_stray(journals, folder, strays.items[i]);
    return MIN(listed, result);
}

void journals_recover(struct journals *journals, struct writer_list *writers, bool power_was_cut)
{
    AUTO_STRINGS struct strings known = {0};
    for (size_t i = 0; i < writers->count; i++) {
        strings_add(&known, writer_input(writers->items[i])->name);
        recover(journals, writers->items[i], power_was_cut);
    }
    free(writers->items);
    *writers = (struct writer_list){0};
    for (size_t i = 0; i < FOLDER_COUNT; i++) {
        int result = recover_strays(journals, journals->folders.items[i], &known);
        /* The last two are for a folder that is another user's, or a state folder yet to be made.
         */
        if (result < 0 && result != -ENOENT && result != -EACCES && result != -EBADF)
            log_warning("cannot look for journals in %s: %s", journals->folders.items[i].name,
                        error_text(result));
    }
}
