#include "base/os/log.h"
#include "base/text.h"
#include "base/time/calendar.h"
#include "base/time/clock.h"
#include "base/time/timespec.h"
#include "base/time/timestamp.h"
#include "cli/command.h"
#include "cli/table.h"

/* A name that does not exist stands for an empty file modified now. */
static int find_file(const char *name, int64_t now, struct source_file *file)
{
    AUTO_FREE char *directory = path_directory(name);
    *file = (struct source_file){
        .path = name, .directory = -1, .fd = checked_fd(open(name, O_PATH | O_CLOEXEC))};
    while (text_starts_with(file->path, "./"))
        file->path += 2;
    file->directory = open(*directory ? directory : ".", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (file->fd == -ENOENT || file->fd == -ENOTDIR || file->fd == -ENAMETOOLONG) {
        file->imagined = true;
        file->status.stat.st_mtim =
            (struct timespec){floor_div(now, SECOND), floor_mod(now, SECOND) * NS_PER_MS};
        return 0;
    }
    int result = file->fd < 0 ? file->fd : file_status_at(file->fd, "", &file->status);
    return result < 0 || S_ISREG(file->status.stat.st_mode) ? result
           : S_ISDIR(file->status.stat.st_mode)             ? -EISDIR
                                                            : -EINVAL;
}

/* NULL if there are none. */
static char *consumers_of(const struct consumer_config *consumer_config, const char *path)
{
    AUTO_STRINGS struct strings names = {0};
    for (size_t i = 0; i < consumer_config->consumers.count; i++)
        if (consumer_covers(&consumer_config->consumers.items[i], path))
            strings_add(&names, consumer_config->consumers.items[i].name);
    return names.count > 0 ? strings_join(&names, ",") : NULL;
}

static char *describe_time(int64_t instant, int64_t now)
{
    if (instant == NEVER)
        return NULL;
    AUTO_FREE char *distance = relative_time(instant, now);
    return xasprintf("%s (%s)", timestamp_format(instant, ZONE_LOCAL).text, distance);
}

/* With no table, as JSON. */
static void show(const char *name, const struct source_file *file,
                 const struct consumer_config *consumer_config, const struct judgement *judgement,
                 struct table *table)
{
    const struct settlefs_verdict *verdict = &judgement->verdict;
    int64_t due = round_up_to_second(verdict->due);
    int64_t expires = consumer_config_shown_expiry(consumer_config, file->path,
                                                   timespec_ms(file->status.stat.st_mtim));
    AUTO_FREE char *owed = consumers_of(consumer_config, file->path);
    if (!table) {
        print_json(json_pack("{so ss so so so so so}", "path", json_text(name), "state",
                             state_name(verdict->state), "strategy", json_text(judgement->strategy),
                             "due", json_time(due), "reason", json_text(verdict->reason), "owed",
                             names_json(owed), "expires", json_time(expires)));
        return;
    }
    AUTO_FREE char *when = describe_time(due, judgement->now);
    AUTO_FREE char *expiry = describe_time(expires, judgement->now);
    TABLE_ROW(table, name, state_name(verdict->state), judgement->strategy, when, owed, expiry,
              verdict->reason);
}

enum exit_status run_explain(struct arguments *arguments)
{
    AUTO_SETUP struct setup setup = {0};
    int64_t now = 0;
    if (!arguments_load_setup(arguments, &setup, &now))
        return STATUS_USAGE;
    enum exit_status status = STATUS_DONE;
    struct table table = {
        .headings = {"PATH", "STATE", "STRATEGY", "DUE", "?OWED", "?EXPIRES", "REASON"}};
    for (size_t i = 0; i < arguments->operand_count; i++) {
        const char *name = arguments->operands[i];
        AUTO_SOURCE_FILE struct source_file file;
        struct judgement judgement;
        int result = find_file(name, now, &file);
        if (result < 0) {
            log_error("%s: %s", name,
                      result == -EINVAL ? "not a regular file" : error_text(result));
            status = STATUS_FAILED;
            continue;
        }
        rules_judge(setup.rules,
                    &(struct question){.file = &file, .progress = PROGRESS_NONE, .now = now},
                    &judgement);
        show(name, &file, setup.consumer_config, &judgement, arguments->json ? NULL : &table);
    }
    table_finish(&table);
    return status;
}
