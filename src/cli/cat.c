#include <sys/resource.h>

#include "base/os/log.h"
#include "cli/cat/merge.h"
#include "cli/command.h"

/* Every file of every log is open at once. */
static void allow_many_files(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
        return;
    limit.rlim_cur = limit.rlim_max;
    (void)setrlimit(RLIMIT_NOFILE, &limit); /* else the file that is one too many says so */
}

static bool find_logs(const struct arguments *arguments, struct logs *logs)
{
    bool has_all = true;
    for (size_t i = 0; i < arguments->operand_count; i++) {
        struct error error;
        if (logs_find(logs, arguments->operands[i], &error) < 0) {
            log_error("%s", error.message);
            has_all = false;
        }
    }
    return has_all;
}

enum exit_status run_cat(struct arguments *arguments)
{
    const struct reader_options options = {.since = arguments->since,
                                           .until = arguments->until,
                                           .time_format = arguments->time_format};
    struct logs logs = {0};
    struct output output;
    allow_many_files();
    output_start(&output, arguments->shows_names);
    bool is_whole = find_logs(arguments, &logs);
    is_whole &= merge_print(&logs, &options, &output);
    is_whole &= output_finish(&output);
    logs_free(&logs);
    return is_whole ? STATUS_DONE : STATUS_FAILED;
}
