#include "files/watcher/hooks.h"

#include "base/hash.h"
#include "base/os/jobs.h"
#include "base/os/log.h"
#include "base/os/process.h"
#include "base/os/thread.h"
#include "base/os/wakeup.h"
#include "state/shared_layouts.h"

enum { MOST_RUNNING = 8, MOST_SHOWN = 10 };

/* A file whose command is owed. */
struct hook {
    struct named path;
    struct job job;
    struct hooks *hooks;
    uint64_t command; /* a hash of the one last tried */
    unsigned failures;
    bool added_again; /* while it ran */
    char *failure;    /* the last */
};

struct hooks {
    struct completion *completion;
    struct shared_store *shared_store;
    struct bus *bus;
    int source;
    char *mountpoint;
    int stop;
    struct jobs *jobs;
    struct log_limit failures;
    struct mutex lock; /* for the table, and what changes in a hook */
    struct hash by_path;
};

/* What the rules in force have for a path. */
struct setting {
    struct strings command;
    uint64_t hash; /* of that */
    int64_t timeout;
};

static struct setting setting_for(const struct hooks *hooks, const char *path)
{
    struct rules *rules = completion_rules(hooks->completion);
    const struct rule *rule = rules_find(rules, path);
    struct setting setting = {strings_copy(&rule->command), 0, rule->command_timeout};
    rules_release(rules);
    for (size_t i = 0; i < setting.command.count; i++)
        setting.hash = hash_mix(setting.hash, hash_text(setting.command.items[i]));
    return setting;
}

static int64_t timeout_of(void *context)
{
    const struct hook *hook = context;
    struct setting setting = setting_for(hook->hooks, hook->path.name);
    strings_free(&setting.command);
    return setting.hash == hook->command ? setting.timeout : -1;
}

/* By descriptor, since the command may have moved the file. But if a rotation has put another at
 * its path, the command may have had that one. */
static bool has_handled(const struct hooks *hooks, const struct source_file *file)
{
    struct stat now;
    AUTO_SOURCE_FILE struct source_file there;
    bool is_replaced = source_file_find(hooks->source, file->path, &there) == 0 &&
                       !file_id_equals(there.status.id, file->status.id);
    return !is_replaced && fstat(file->fd, &now) == 0 && now.st_nlink > 0;
}

/* Succeeds without starting one if none is owed. */
static int run_command(struct hook *hook, const struct strings *command, struct error *error)
{
    struct hooks *hooks = hook->hooks;
    const char *path = hook->path.name;
    AUTO_SOURCE_FILE struct source_file file;
    int result = source_file_find(hooks->source, path, &file);
    if (result < 0)
        return is_not_there(result) ? 0 : FAIL_CODE(error, result, "cannot look at it");
    struct judgement judgement;
    completion_judge(hooks->completion, &file, 0, &judgement);
    if (!judgement_owes_command(&judgement, &file) || command->count == 0)
        return 0;
    AUTO_FREE char *argument = path_join(hooks->mountpoint, path);
    log_debug("on.completed: starting for %s", path);
    result = process_run_command(
        &(struct user_command){command, argument, hooks->stop, timeout_of, hook}, error);
    if (result < 0)
        return result;
    if (has_handled(hooks, &file)) {
        catalog_set_handled(completion_catalog(hooks->completion), &file,
                            source_file_version(&file.status));
        /* Retention may be waiting for this. */
        bus_publish(hooks->bus, &(struct event){.kind = EVENT_CHANGED, .path = path, .fd = -1});
    }
    shared_store_add(hooks->shared_store, COUNTER_COMMANDS_SUCCEEDED, 1);
    return 0;
}

static enum job_result run_hook(struct job *job)
{
    struct hook *hook = CONTAINER_OF(job, struct hook, job);
    struct hooks *hooks = hook->hooks;
    struct setting setting = setting_for(hooks, hook->path.name);
    mutex_lock(&hooks->lock);
    hook->added_again = false;
    hook->command = setting.hash;
    mutex_unlock(&hooks->lock);
    struct error error;
    int result = run_command(hook, &setting.command, &error);
    strings_free(&setting.command);
    if (result < 0)
        log_limited(&hooks->failures, "on.completed failed for %s, and will be tried again: %s",
                    hook->path.name, error.message);
    GUARD(&hooks->lock);
    hook->failures = result < 0 ? hook->failures + 1 : 0;
    replace_string(&hook->failure, result < 0 ? error.message : NULL);
    if (result < 0) {
        shared_store_add(hooks->shared_store, COUNTER_COMMANDS_FAILED, 1);
        return result == -ECANCELED ? JOB_AGAIN : JOB_FAILED;
    }
    if (hook->added_again)
        return JOB_AGAIN;
    hash_remove_name(&hooks->by_path, &hook->path);
    free(hook);
    return JOB_DONE;
}

static uid_t owner_of(const struct hooks *hooks, const char *path)
{
    AUTO_SOURCE_FILE struct source_file file;
    return source_file_find(hooks->source, path, &file) == 0 ? file.status.stat.st_uid : 0;
}

void hooks_add(struct hooks *hooks, const char *path)
{
    const uid_t owner = owner_of(hooks, path);
    struct setting setting = setting_for(hooks, path);
    strings_free(&setting.command);
    GUARD(&hooks->lock);
    struct hook *hook = hash_find_name(&hooks->by_path, path);
    if (hook) {
        hook->added_again = true;
        if (hook->command != setting.hash) /* it was another command that failed */
            jobs_hurry_one(hooks->jobs, &hook->job);
        return;
    }
    hook = NEW(struct hook);
    *hook = (struct hook){.job = {.run = run_hook, .owner = owner}, .hooks = hooks};
    hash_insert_name(&hooks->by_path, &hook->path, path);
    jobs_add(hooks->jobs, &hook->job, 0);
}

struct hooks *hooks_new(struct completion *completion, struct bus *bus, int source,
                        const char *mountpoint)
{
    struct hooks *hooks = NEW(struct hooks);
    *hooks = (struct hooks){.completion = completion,
                            .shared_store = catalog_shared_store(completion_catalog(completion)),
                            .bus = bus,
                            .source = source,
                            .mountpoint = xstrdup(mountpoint),
                            .stop = wakeup_new(),
                            .jobs = jobs_new((struct jobs_options){.name = "hooks",
                                                                   .threads = MOST_RUNNING,
                                                                   .serves_every_owner = true,
                                                                   .longest_retry = 5 * MINUTE})};
    mutex_init(&hooks->lock, LOCK_HOOKS);
    return hooks;
}

void hooks_settle(struct hooks *hooks, int64_t patience)
{
    (void)jobs_await_tried(hooks->jobs, monotonic_ms() + patience);
}

json_t *hooks_describe(struct hooks *hooks)
{
    json_t *failing = json_array();
    GUARD(&hooks->lock);
    HASH_EACH (struct hook, hook, &hooks->by_path)
        if (hook->failure && json_array_size(failing) < MOST_SHOWN)
            json_push(failing,
                      json_pack("{so sI so}", "path", json_text(hook->path.name), "tries",
                                (json_int_t)hook->failures, "error", json_text(hook->failure)));
    return json_pack(
        "{sI sI sI so}", "waiting", (json_int_t)hooks->by_path.count, "succeeded",
        (json_int_t)shared_store_count(hooks->shared_store, COUNTER_COMMANDS_SUCCEEDED), "failures",
        (json_int_t)shared_store_count(hooks->shared_store, COUNTER_COMMANDS_FAILED), "failing",
        failing);
}

void hooks_stop(struct hooks *hooks)
{
    jobs_cancel(hooks->jobs);
    wakeup_send(hooks->stop);
    jobs_stop(hooks->jobs);
}

void hooks_free(struct hooks *hooks)
{
    if (!hooks)
        return;
    hooks_stop(hooks);
    jobs_free(hooks->jobs);
    HASH_EACH (struct hook, hook, &hooks->by_path) {
        free(hook->path.name);
        free(hook->failure);
        free(hook);
    }
    hash_free(&hooks->by_path);
    close_fd(&hooks->stop);
    free(hooks->mountpoint);
    free(hooks);
}
