#include "completion/hooks.h"

#include "catalog/notes.h"
#include "os/log.h"
#include "os/process.h"
#include "os/thread.h"
#include "os/wakeup.h"
#include "util/hash.h"

enum { MOST_RUNNING = 8, MOST_SHOWN = 10, GRACE_MS = 1000 };

struct job {
    struct named path;
    struct deadline start; /* monotonic */
    unsigned failures;
    char *failure;    /* the last of those */
    bool added_again; /* while it ran */
};

/* Only the thread touches these. */
struct run {
    struct job *job; /* NULL: the slot is free */
    struct source_file file;
    struct process process;
    int64_t deadline;
};

struct hooks {
    struct completion *completion;
    struct ledger *ledger;
    struct bus *bus;
    int source;
    char *mountpoint;
    int wakeup;
    pthread_t thread;
    struct run runs[MOST_RUNNING];
    struct log_limit failures;
    pthread_mutex_t lock; /* for what follows */
    pthread_cond_t progressed;
    struct hash jobs;
    struct heap waiting;
    size_t untried;
    int64_t stop_at;
};

void hooks_add(struct hooks *hooks, const char *path)
{
    GUARD(&hooks->lock);
    struct job *job = hash_find_name(&hooks->jobs, path);
    if (job) {
        job->added_again = true;
        return;
    }
    job = NEW(struct job);
    hash_insert_name(&hooks->jobs, &job->path, path);
    heap_set(&hooks->waiting, &job->start, monotonic_ms());
    hooks->untried++;
    wakeup_send(hooks->wakeup);
}

static void end_try(struct hooks *hooks, struct run *run, const char *failure)
{
    struct job *job = run->job;
    run->job = NULL;
    source_file_close(&run->file);
    if (failure)
        log_limited(&hooks->failures, "on.completed failed for %s, and will be tried again: %s",
                    job->path.name, failure);
    GUARD(&hooks->lock);
    hooks->untried -= job->failures == 0;
    if (failure)
        ledger_add(hooks->ledger, COUNTER_COMMANDS_FAILED, 1);
    job->failures = failure ? job->failures + 1 : 0;
    replace_string(&job->failure, failure);
    if (failure || job->added_again) {
        hooks->untried += !failure;
        heap_set(&hooks->waiting, &job->start,
                 monotonic_ms() + (failure ? backoff_ms(job->failures, SECOND, 5 * MINUTE) : 0));
    } else {
        hash_remove_name(&hooks->jobs, &job->path);
        free(job);
    }
    condition_broadcast(&hooks->progressed);
}

/* Succeeds without starting one if none is owed. */
static int start_command(struct hooks *hooks, struct run *run, bool *started, struct error *error)
{
    const char *path = run->job->path.name;
    int result = source_file_find(hooks->source, path, &run->file);
    if (result < 0)
        return is_not_there(result) ? 0 : FAIL_CODE(error, result, "cannot look at it");
    struct judgement judgement;
    completion_judge(hooks->completion, &run->file, 0, &judgement);
    if (!judgement_owes_command(&judgement, &run->file))
        return 0;

    struct rules *rules = completion_rules(hooks->completion);
    const struct rule *rule = rules_find(rules, path);
    AUTO_STRINGS struct strings command = strings_copy(&rule->command);
    run->deadline = rule->command_timeout ? monotonic_ms() + rule->command_timeout : NEVER;
    rules_release(rules);
    if (command.count == 0)
        return 0;
    AUTO_FREE char *argument = path_join(hooks->mountpoint, path);
    log_debug("on.completed: starting for %s", path);
    result = process_start_command(&command, argument, &run->process, error);
    *started = result == 0;
    return result;
}

static struct job *next_job(struct hooks *hooks)
{
    GUARD(&hooks->lock);
    struct deadline *due =
        hooks->stop_at == NEVER ? heap_pop_due(&hooks->waiting, monotonic_ms()) : NULL;
    struct job *job = due ? CONTAINER_OF(due, struct job, start) : NULL;
    if (job)
        job->added_again = false;
    return job;
}

/* By descriptor, since the command may have moved the file. But if a rotation has put another at
 * its path, the command may have had that one. */
static bool has_handled(const struct hooks *hooks, const struct run *run)
{
    struct stat now;
    AUTO_SOURCE_FILE struct source_file there;
    bool is_replaced = source_file_find(hooks->source, run->job->path.name, &there) == 0 &&
                       !file_id_equals(there.status.id, run->file.status.id);
    return !is_replaced && fstat(run->file.fd, &now) == 0 && now.st_nlink > 0;
}

static void finish_command(struct hooks *hooks, struct run *run)
{
    struct error error;
    int result = process_finish(&run->process, &error);
    if (result == 0 && has_handled(hooks, run)) {
        catalog_set_handled(completion_catalog(hooks->completion), &run->file,
                            source_file_version(&run->file.status));
        /* Retention may be waiting for this. */
        bus_publish(hooks->bus,
                    &(struct event){.kind = EVENT_CHANGED, .path = run->job->path.name, .fd = -1});
    }
    if (result == 0)
        ledger_add(hooks->ledger, COUNTER_COMMANDS_SUCCEEDED, 1);
    end_try(hooks, run, result < 0 ? error.message : NULL);
}

static void tend(struct hooks *hooks, struct run *run, int64_t stop_at)
{
    if (run->job && process_has_ended(&run->process, 0)) {
        finish_command(hooks, run);
    } else if (run->job && monotonic_ms() >= MIN(run->deadline, stop_at)) {
        process_kill(&run->process);
        end_try(hooks, run,
                stop_at == NEVER ? "it ran past on.completed.timeout"
                                 : "it was still running when the server stopped");
    }
    while (!run->job && (run->job = next_job(hooks))) {
        struct error error;
        bool started = false;
        int result = start_command(hooks, run, &started, &error);
        if (!started)
            end_try(hooks, run, result < 0 ? error.message : NULL);
    }
}

static void *run_hooks(void *argument)
{
    struct hooks *hooks = argument;
    for (;;) {
        wakeup_clear(hooks->wakeup);
        mutex_lock(&hooks->lock);
        int64_t stop_at = hooks->stop_at;
        mutex_unlock(&hooks->lock);

        struct pollfd watches[MOST_RUNNING + 1] = {{.fd = hooks->wakeup, .events = POLLIN}};
        size_t running = 0;
        int64_t until = stop_at;
        for (struct run *run = hooks->runs; run < hooks->runs + MOST_RUNNING; run++) {
            tend(hooks, run, stop_at);
            if (run->job) {
                watches[++running] = (struct pollfd){.fd = run->process.exited, .events = POLLIN};
                until = MIN(until, run->deadline);
            }
        }
        if (stop_at != NEVER && running == 0)
            return NULL;
        mutex_lock(&hooks->lock);
        if (running < MOST_RUNNING && stop_at == NEVER)
            until = MIN(until, heap_earliest(&hooks->waiting));
        mutex_unlock(&hooks->lock);
        poll_until(watches, running + 1, until);
    }
}

struct hooks *hooks_new(struct completion *completion, struct bus *bus, int source,
                        const char *mountpoint)
{
    struct hooks *hooks = NEW(struct hooks);
    *hooks = (struct hooks){.completion = completion,
                            .ledger = catalog_ledger(completion_catalog(completion)),
                            .bus = bus,
                            .source = source,
                            .mountpoint = xstrdup(mountpoint),
                            .wakeup = wakeup_new(),
                            .stop_at = NEVER};
    mutex_init(&hooks->lock);
    condition_init(&hooks->progressed);
    thread_start(&hooks->thread, "hooks", run_hooks, hooks);
    return hooks;
}

void hooks_settle(struct hooks *hooks, int64_t patience)
{
    int64_t until = monotonic_ms() + patience;
    GUARD(&hooks->lock);
    while (hooks->untried > 0 && condition_wait_until(&hooks->progressed, &hooks->lock, until))
        continue;
}

json_t *hooks_describe(struct hooks *hooks)
{
    json_t *failing = json_array();
    GUARD(&hooks->lock);
    HASH_EACH (struct job, job, &hooks->jobs)
        if (job->failure && json_array_size(failing) < MOST_SHOWN)
            json_push(failing,
                      json_pack("{so sI so}", "path", json_text(job->path.name), "tries",
                                (json_int_t)job->failures, "error", json_text(job->failure)));
    return json_pack("{sI sI sI so}", "waiting", (json_int_t)hooks->jobs.count, "succeeded",
                     (json_int_t)ledger_count(hooks->ledger, COUNTER_COMMANDS_SUCCEEDED),
                     "failures", (json_int_t)ledger_count(hooks->ledger, COUNTER_COMMANDS_FAILED),
                     "failing", failing);
}

void hooks_stop(struct hooks *hooks)
{
    mutex_lock(&hooks->lock);
    hooks->stop_at = monotonic_ms() + GRACE_MS;
    mutex_unlock(&hooks->lock);
    wakeup_send(hooks->wakeup);
    thread_join(hooks->thread);
}

void hooks_free(struct hooks *hooks)
{
    if (!hooks)
        return;
    hooks_stop(hooks);
    HASH_EACH (struct job, job, &hooks->jobs) {
        free(job->path.name);
        free(job->failure);
        free(job);
    }
    hash_free(&hooks->jobs);
    heap_free(&hooks->waiting);
    close_fd(&hooks->wakeup);
    free(hooks->mountpoint);
    free(hooks);
}
