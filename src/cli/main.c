#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/command.h"
#include "daemon/keeper/protocol.h"
#include "daemon/successor.h"
#include "mount/inotify/notify_helper.h"

#define CONFIGURED (OPTION_CONFIG | OPTION_LIST)

/* clang-format off */
static const struct command commands[] = {
    {"", "SOURCE MOUNTPOINT [-c FILE] [-o OPTION,...] [-f]",
     "mount; returns once the mount is usable, or with -f stays in the foreground",
     CONFIGURED | OPTION_FOREGROUND, 2, 2, run_mount},
    {"check", "[-o KEY=VALUE] [--probe] [--json] FILE [SOURCE]",
     "validate a configuration and print it; with --probe, try each place that files go to",
     CONFIGURED | OPTION_PROBE | OPTION_JSON, 0, 2, run_check},
    {"explain", "[-c FILE] [-o KEY=VALUE] [--at TIME] [--json] NAME...",
     "say how files would be judged, with no mount",
     CONFIGURED | OPTION_AT | OPTION_JSON, 1, SIZE_MAX, run_explain},
    {"route", "[-c FILE] [-o KEY=VALUE] [--at TIME] [--name NAME] [--json]",
     "say where each record on standard input would go, with no mount",
     CONFIGURED | OPTION_AT | OPTION_NAME | OPTION_JSON, 0, 0, run_route},
    {"ls", "[--state STATE] [--json] PATH...",
     "list the files at or below each path, with state, progress, due time and reason",
     OPTION_STATE | OPTION_JSON, 0, SIZE_MAX, run_ls},
    {"cat", "[--since TIME] [--until TIME] [--time-format FORMAT] [-f] [--cursor-file FILE] [-H] PATH...",
     "print the records of logs from all of their files, merged by time; with -f, go on with new ones",
     OPTION_SINCE | OPTION_UNTIL | OPTION_TIME_FORMAT | OPTION_FOLLOW | OPTION_CURSOR_FILE |
     OPTION_SHOW_NAMES, 1, SIZE_MAX, run_cat},
    {"status", "[--json | --prometheus] MOUNT",
     "show open output files, counts and the delivery queue",
     OPTION_JSON | OPTION_PROMETHEUS, 1, 1, run_status},
    {"flush", "[--timeout DURATION] MOUNT",
     "close every open output file, and wait until each is final",
     OPTION_TIMEOUT | OPTION_JSON, 1, 1, run_flush},
    {"errors", "[--json] MOUNT",
     "list the records that were set aside, by origin and cause",
     OPTION_JSON, 1, 1, run_errors},
    {"replay", "[--dry-run] [--name NAME] [--json] FILE...",
     "route the records of files that were set aside again, and remove the files",
     OPTION_DRY_RUN | OPTION_NAME | OPTION_JSON, 1, SIZE_MAX, run_replay},
    {"verify", "[--read] [--json] MOUNT|DESTINATION",
     "name each file of an archive that is missing or changed; with --read, fetch and digest each",
     OPTION_READ | OPTION_JSON, 1, 1, run_verify},
    {"restore", "[--since TIME] [--until TIME] [--match GLOB] MOUNT|DESTINATION DIR",
     "fetch an archive's files into a directory, checked, and overwrite nothing",
     OPTION_SINCE | OPTION_UNTIL | OPTION_MATCH, 2, 2, run_restore},
    {"clock", "MOUNT TIME",
     "move a rehearsal clock, and wait for all that falls due",
     OPTION_JSON, 2, 2, run_clock},
    {"wait", "[--timeout DURATION] PATH...",
     "wait until all of the files are completed",
     OPTION_TIMEOUT | OPTION_JSON, 1, SIZE_MAX, run_wait},
    {"events", "MOUNT",
     "print a JSON line as each file is completed or published",
     OPTION_JSON, 1, 1, run_events},
    {"reload", "MOUNT",
     "read the configuration file again; a bad one changes nothing",
     OPTION_JSON, 1, 1, run_reload},
    {"forget", "MOUNT CONSUMER",
     "cancel what is owed to a consumer that has left the configuration",
     OPTION_JSON, 2, 2, run_forget},
    {"restart", "MOUNT | --all",
     "move to the program now installed, while every open file stays open",
     OPTION_ALL | OPTION_JSON, 0, 1, run_restart},
    {"schema", "",
     "print a JSON Schema of the configuration, for editors",
     OPTION_JSON, 0, 0, run_schema},
};
/* clang-format on */

static const size_t command_count = COUNT_OF(commands);

/* NULL after pointing out a slip. */
static const struct command *find_command(const char *word)
{
    for (size_t i = 1; i < command_count; i++)
        if (text_equals(word, commands[i].name))
            return &commands[i];
    for (size_t i = 1; i < command_count && strlen(word) < 20 && !strpbrk(word, "/.-"); i++) {
        if (text_distance(word, commands[i].name) == 1 && access(word, F_OK) < 0) {
            log_error("\"%s\" is neither a command nor a directory; did you mean %s?", word,
                      commands[i].name);
            return NULL;
        }
    }
    return &commands[0];
}

/* `words` start with SUCCESSOR_OPTION. */
static enum exit_status row_to_take_over(int count, char **words)
{
    struct arguments arguments = {0};
    enum exit_status status = STATUS_FAILED;
    if (successor_knows_version(words[0] + strlen(SUCCESSOR_OPTION)) &&
        arguments_parse(&commands[0], count, words, &arguments, &(bool){false}))
        status = successor_answer(&arguments.options);
    mount_options_free(&arguments.options);
    return status;
}

static enum exit_status run(int count, char **words)
{
    const char *first = count > 1 ? words[1] : "";
    if (text_equals(first, "--version") || text_equals(first, "-V")) {
        printf("settlefs %s (libfuse %s)\n", PACKAGE_VERSION, filesystem_library_version());
        return STATUS_DONE;
    }
    if (text_starts_with(first, SUCCESSOR_OPTION))
        return row_to_take_over(count - 1, words + 1);
    if (count == 4 && text_equals(first, NOTIFY_HELPER_OPTION))
        return (enum exit_status)notify_helper_run(words[2], words[3]);
    /* A keeper that goes on has left the directory in which its source's name means something. */
    const struct command *command = getenv(SHARED_STATE_VARIABLE) ? commands : find_command(first);
    if (!command)
        return STATUS_USAGE;
    int skipped = command != &commands[0];
    /* A copy, since parsing changes their order. */
    AUTO_FREE char **original = xcalloc((size_t)count + 1, sizeof *original);
    memcpy((void *)original, (const void *)words, (size_t)count * sizeof *original);
    struct arguments arguments = {.words = original};
    bool wants_help = count == 2 && text_equals(first, "help");
    enum exit_status status = STATUS_DONE;
    if (!wants_help &&
        !arguments_parse(command, count - skipped, words + skipped, &arguments, &wants_help))
        status = STATUS_USAGE;
    else if (!wants_help)
        status = command->run(&arguments);
    else if (skipped)
        print_command_help(command);
    else
        print_help(commands, command_count);
    strings_free(&arguments.match);
    mount_options_free(&arguments.options);
    return status;
}

/* Started with one of them closed, the first file opened would take its place. */
static bool fill_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 &&
            open("/dev/null", O_RDWR) != fd) /* NOLINT(android-cloexec-open) */
            return false;
    return true;
}

int main(int count, char **words)
{
    /* An inherited "ignore" would hide the status of every child. */
    if (!fill_standard_descriptors() || signal(SIGCHLD, SIG_DFL) == SIG_ERR)
        return STATUS_FAILED;
    json_object_seed(0); /* before there are threads */
    enum exit_status status = run(count, words);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return (int)status;
    log_error("cannot write to standard output");
    return STATUS_FAILED;
}
