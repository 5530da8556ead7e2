#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/os/log.h"
#include "base/os/now.h"
#include "base/os/thread.h"
#include "base/os/wakeup.h"
#include "cli/cat/changes.h"
#include "cli/cat/cursor_file.h"
#include "cli/cat/merge.h"
#include "cli/command.h"

enum {
    MOST_SEARCHES = 4,
    BETWEEN_SEARCHES_MS = 10, /* for a rotation that is under way */
    MOST_ROUNDS = 10,         /* without -f, of files that keep being truncated */
    BETWEEN_ROUNDS_MS = 5,
    POLL_MS = 50,
    RETRY_MS = 2000,
    BETWEEN_SAVES_MS = 200,
    STUCK_PIPE_SECONDS = 2,
};

struct cat {
    struct reader_options options;
    struct origins origins;
    struct cursor cursor;
    struct cursor_file file; /* with no path if there is none */
    struct output output;
    struct changes changes;
    bool has_plain;  /* operands outside the sink */
    bool has_begun;  /* with its first search */
    bool has_failed; /* so the exit status is 1 */
    bool has_missed; /* files, in its last search */
    bool has_gap, needs_round;
    struct strings uncommitted; /* as the last round's logs had them */
    unsigned commit_waits;      /* rounds in a row that had some */
    int64_t save_at;            /* monotonic; or NEVER */
};

static volatile sig_atomic_t is_stopping;
static int stop_fd = -1;

static void stop(int number)
{
    const int saved = errno;
    if (number == SIGALRM)
        output_give_up();
    else if (!is_stopping)
        alarm(STUCK_PIPE_SECONDS);
    is_stopping = 1;
    wakeup_send(stop_fd);
    errno = saved;
}

/* So that the cursor says just what was written. */
static int catch_signals(void)
{
    const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGALRM};
    int result = stop_fd = wakeup_new();
    for (size_t i = 0; result >= 0 && i < COUNT_OF(numbers); i++) {
        struct sigaction before;
        result = checked(sigaction(numbers[i], NULL, &before));
        if (result == 0 && (numbers[i] != SIGHUP || before.sa_handler != SIG_IGN))
            result = checked(sigaction(numbers[i], &(struct sigaction){.sa_handler = stop}, NULL));
    }
    return result;
}

static void complain(struct cat *cat, const struct error *error)
{
    output_complain(&cat->output, error->message);
    cat->has_failed = true;
}

static void save(struct cat *cat)
{
    struct error error;
    cat->save_at = NEVER;
    if (cat->file.path && cursor_file_save(&cat->file, &cat->cursor, &error) < 0) {
        complain(cat, &error);
        is_stopping = 1;
    }
}

static void save_soon(struct cat *cat)
{
    if (cat->file.path)
        cat->save_at = cat->file.saved_at + BETWEEN_SAVES_MS;
    if (monotonic_ms() >= cat->save_at)
        save(cat);
}

static bool may_go_on(void *context)
{
    save_soon(context);
    return !is_stopping;
}

static void print(struct cat *cat, struct logs *logs)
{
    const struct merge_outcome outcome = merge_print(
        logs, &(struct merge_options){cat->options, cat->cursor.follows, may_go_on, cat},
        &cat->output);
    cursor_end_round(&cat->cursor, logs);
    strings_free(&cat->uncommitted);
    cat->uncommitted = strings_copy(&logs->uncommitted);
    cat->commit_waits = logs->uncommitted.count > 0 ? cat->commit_waits + 1 : 0;
    cat->has_failed |= outcome.has_failed;
    cat->needs_round |= outcome.is_stale || logs->is_stale;
    if (outcome.needs_retry)
        cursor_search_in(&cat->cursor, RETRY_MS);
    save_soon(cat);
}

/* A log may be between two files, or a name in the sink before its first. */
static bool may_be_absent(const struct cat *cat, const struct log_origin *origin)
{
    AUTO_FREE char *key = path_join(origin->source, origin->wanted);
    const struct log_marks *known = hash_find_name(&cat->cursor.logs, key);
    return cat->has_begun || (known && !known->is_new) ||
           (origin_is_in_sink(origin, origin->wanted) &&
            (cat->cursor.goes_on || access(origin->operand, F_OK) == 0));
}

/* False if it may have missed files. */
static bool find(struct cat *cat, struct logs *logs, bool with_archives)
{
    bool is_complete = true;
    size_t kept = 0;
    for (size_t i = 0; i < cat->origins.count; i++) {
        struct error error;
        origin_renew(&cat->origins.items[i], cat->has_begun);
        const int result = logs_find(logs, &cat->origins.items[i], with_archives, &error);
        const bool fails =
            result < 0 && (result != -ENOENT || !may_be_absent(cat, &cat->origins.items[i]));
        /* While a mount is replaced, a search fails for a moment. */
        if (fails && (!cat->cursor.follows || !cat->has_begun || cat->has_missed))
            complain(cat, &error);
        is_complete &= result == 0 || result == -ENOENT;
        kept += !fails || result != -ENOENT;
    }
    cat->cursor.follows &= kept > 0;
    return is_complete;
}

static void warn_of_archives(struct cat *cat, const struct logs *logs)
{
    for (size_t i = 0; i < logs->count; i++) {
        const struct log *log = logs->items[i];
        if (log->out_of_reach == INT64_MIN || log->out_of_reach < cat->options.since ||
            !log->marks->is_new)
            continue;
        log_warning("%s has earlier files in an archive, which only root and the mounting user can "
                    "read",
                    log->name);
        cat->has_failed |= cat->options.since != INT64_MIN || cat->options.until != NEVER;
    }
}

/* Only outputs need one. Other followers are spared waking at each mount on the machine. */
static bool awaits_mount(const struct cat *cat)
{
    for (size_t i = 0; i < cat->origins.count; i++) {
        const struct log_origin *origin = &cat->origins.items[i];
        if (!origin->mount && (origin->sink || origin->is_directory))
            return true;
    }
    return false;
}

/* Archives are asked at the start, and then only for files that are missed. */
static void search_and_print(struct cat *cat)
{
    AUTO_LOGS struct logs logs = {0};
    bool is_complete = true;
    cat->needs_round = false;
    cat->cursor.search_at = NEVER;
    for (int search = 1;; search++) {
        is_complete = find(cat, &logs, !cat->has_begun || !cat->cursor.follows || search > 1);
        if (cursor_match(&cat->cursor, &cat->origins, &logs) || search == MOST_SEARCHES)
            break;
        logs_free(&logs);
        sleep_ms((int64_t)(search - 1) * BETWEEN_SEARCHES_MS);
    }
    cat->has_begun = true;
    warn_of_archives(cat, &logs);
    cat->has_gap |= !cursor_adopt(&cat->cursor, &logs, is_complete);
    if (!is_complete)
        cursor_search_in(&cat->cursor, cat->has_missed ? RETRY_MS : RETRY_MS / 4);
    cat->has_missed = !is_complete;
    print(cat, &logs);
    if (cat->cursor.follows)
        cat->needs_round |= changes_watch(&cat->changes, &logs, awaits_mount(cat));
}

/* Outputs are renamed as they are looked for, and the next events tell where to. */
static bool find_changed_outputs(struct cat *cat, struct news *news, struct logs *logs)
{
    for (int search = 0; search < MOST_SEARCHES; search++) {
        if (news->needs_search || (news->has_names && cat->has_plain))
            return false;
        for (size_t i = 0; i < cat->origins.count; i++)
            if (logs_find_outputs(logs, &cat->origins.items[i], &news->paths) < 0)
                return false;
        if (cursor_adopt_outputs(&cat->cursor, logs, &news->paths))
            return true;
        logs_free(logs);
        (void)changes_wait(&cat->changes, -1, 0, news);
    }
    return false;
}

/* False if that takes a whole search. */
static bool print_changed(struct cat *cat, struct news *news)
{
    AUTO_LOGS struct logs logs = {0};
    if (!find_changed_outputs(cat, news, &logs) ||
        !cursor_adopt_changed(&cat->cursor, &logs, &news->hashes))
        return false;
    print(cat, &logs);
    return true;
}

/* A loader must learn of a gap, and can go on when it is started again. */
static bool goes_on(const struct cat *cat)
{
    return !is_stopping && !cat->output.failure && !(cat->has_gap && cat->file.path);
}

/* Keeps rounds apart, and plans the next search. `spent` is what the last round took. */
static void pause_after_round(struct cat *cat, int64_t spent)
{
    if (spent < BETWEEN_ROUNDS_MS)
        sleep_ms(BETWEEN_ROUNDS_MS - spent);
    if (cat->needs_round)
        cursor_search_in(&cat->cursor, 0);
    if (cat->changes.is_deaf)
        cursor_search_in(&cat->cursor, MAX(POLL_MS, 4 * spent));
}

static int64_t next_look(const struct cat *cat)
{
    const int64_t planned = MIN(cat->cursor.search_at, cat->save_at);
    const int64_t commit = monotonic_ms() + MIN(cat->commit_waits / 4, RETRY_MS / 4U);
    return cat->commit_waits > 0 && commit < planned ? commit : planned;
}

static void follow(struct cat *cat)
{
    /* A record may be written a little after its time. */
    const int64_t end = cat->options.until == NEVER
                            ? NEVER
                            : monotonic_ms() + cat->options.until + SECOND - real_ms();
    for (int64_t began = 0; goes_on(cat) && began < end;) {
        AUTO_NEWS struct news news = {0};
        pause_after_round(cat, began ? monotonic_ms() - began : 0);
        if (!changes_wait(&cat->changes, stop_fd, MIN(end, next_look(cat)), &news))
            return;
        for (size_t i = 0; i < cat->uncommitted.count; i++)
            strings_intern(&news.paths, cat->uncommitted.items[i]);
        began = monotonic_ms();
        if (began >= end || began >= cat->cursor.search_at || !print_changed(cat, &news))
            search_and_print(cat);
    }
}

static void find_origins(struct cat *cat, const struct arguments *arguments)
{
    for (size_t i = 0; i < arguments->operand_count; i++) {
        struct log_origin origin;
        struct error error;
        if (origin_find(arguments->operands[i], &origin, &error) < 0) {
            complain(cat, &error);
            origin_free(&origin);
            continue;
        }
        /* One that goes on gets the rest later. */
        if (origin.sink && !origin.mount && !cat->cursor.goes_on) {
            error_format(&error,
                         "%s: its mount is down, so what is not routed yet or only in an archive "
                         "is left out",
                         origin.operand);
            complain(cat, &error);
        }
        origin.cursor_path = cat->file.path;
        cat->has_plain |= !origin_is_in_sink(&origin, origin.wanted);
        ARRAY_PUSH(&cat->origins, origin);
    }
}

static int prepare(struct cat *cat, const struct arguments *arguments, struct error *error)
{
    /* Every file of every log is open at once. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0 ||
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max}) < 0)
        return FAIL_CODE(error, last_error(), "cannot raise the limit on open files");
    if (!arguments->cursor_file)
        return 0;
    int result = catch_signals();
    return result < 0 ? FAIL_CODE(error, result, "cannot catch signals")
                      : cursor_file_open(&cat->file, arguments->cursor_file, &cat->cursor, error);
}

static void run(struct cat *cat, const struct arguments *arguments)
{
    find_origins(cat, arguments);
    search_and_print(cat);
    if (cat->cursor.follows)
        follow(cat);
    for (int round = 1; !cat->cursor.follows && cat->needs_round && goes_on(cat); round++) {
        if (round == MOST_ROUNDS) {
            complain(cat, &(struct error){
                              "files keep changing as they are read, so records are left out"});
            break;
        }
        search_and_print(cat);
    }
    save(cat);
}

enum exit_status run_cat(struct arguments *arguments)
{
    struct cat cat = {.options = {.since = arguments->since,
                                  .until = arguments->until,
                                  .time_format = arguments->time_format},
                      .file.fd = -1,
                      .changes.mounts = -1,
                      .save_at = NEVER};
    struct error error;
    cursor_start(&cat.cursor, arguments->follows || arguments->cursor_file, arguments->follows);
    output_start(&cat.output, arguments->shows_names);
    if (prepare(&cat, arguments, &error) < 0)
        complain(&cat, &error);
    else
        run(&cat, arguments);
    cat.has_failed |= !output_finish(&cat.output);
    strings_free(&cat.uncommitted);
    changes_free(&cat.changes);
    cursor_file_close(&cat.file);
    cursor_free(&cat.cursor);
    for (size_t i = 0; i < cat.origins.count; i++)
        origin_free(&cat.origins.items[i]);
    free(cat.origins.items);
    return cat.has_failed || cat.has_gap ? STATUS_FAILED : STATUS_DONE;
}
