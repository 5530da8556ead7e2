#include "cli/command.h"
#include "cli/table.h"
#include "os/log.h"
#include "time/calendar.h"
#include "time/clock.h"
#include "time/timestamp.h"
#include "util/text.h"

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

static void show(const char *name, const struct judgement *judgement, bool json,
                 struct table *table)
{
    const struct settlefs_verdict *verdict = &judgement->verdict;
    int64_t due = shown_due(verdict);
    if (json) {
        print_json(json_pack("{so ss so so so}", "path", json_text(name), "state",
                             state_name(verdict->state), "strategy", json_text(judgement->strategy),
                             "due", json_time(due), "reason", json_text(verdict->reason)));
        return;
    }
    AUTO_FREE char *distance = due == NEVER ? NULL : relative_time(due, judgement->now);
    AUTO_FREE char *when =
        due == NEVER ? NULL
                     : xasprintf("%s (%s)", timestamp_format(due, ZONE_LOCAL).text, distance);
    TABLE_ROW(table, name, state_name(verdict->state), judgement->strategy, when, verdict->reason);
}

enum exit_status run_explain(struct arguments *arguments)
{
    AUTO_SETUP struct setup setup = {0};
    int64_t now = 0;
    if (!arguments_load_setup(arguments, &setup, &now))
        return STATUS_USAGE;
    enum exit_status status = STATUS_DONE;
    struct table table = {.headings = {"PATH", "STATE", "STRATEGY", "DUE", "REASON"}};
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
        show(name, &judgement, arguments->json, &table);
    }
    table_finish(&table);
    return status;
}
