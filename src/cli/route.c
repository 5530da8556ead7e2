#include <inttypes.h>

#include <sys/mman.h>
#include <unistd.h>

#include "base/os/files.h"
#include "base/os/host.h"
#include "base/time/timestamp.h"
#include "cli/command.h"
#include "cli/table.h"
#include "sink/stream/contents.h"
#include "sink/stream/dry_run.h"

enum { READ_SIZE = 65536 };

struct rehearsal {
    struct dry_run dry_run;
    struct table table;
    bool json;
};

static void show(struct dry_run *dry_run)
{
    struct rehearsal *rehearsal = CONTAINER_OF(dry_run, struct rehearsal, dry_run);
    const struct route *route = &dry_run->router.route;
    struct timestamp closes = timestamp_format(route->closes, dry_run->router.profile->zone);
    AUTO_FREE char *line = xasprintf("%" PRId64, dry_run->lines + 1);
    if (rehearsal->json)
        print_json(json_pack("{sI so ss ss so}", "line", (json_int_t)dry_run->lines + 1,
                             "directory", json_text(route->place.data), "closes", closes.text,
                             "outcome", dry_run_outcome(dry_run), "reason",
                             json_text(dry_run_reason(dry_run))));
    else
        TABLE_ROW(&rehearsal->table, line, route->place.data, closes.text, dry_run_outcome(dry_run),
                  dry_run_reason(dry_run));
}

static ssize_t read_more(struct buffer *input)
{
    ssize_t got =
        TEMP_FAILURE_RETRY(read(STDIN_FILENO, buffer_reserve(input, READ_SIZE), READ_SIZE));
    input->size += (size_t)MAX(got, 0);
    return got < 0 ? last_error() : got;
}

/* As the mount does, it looks at such a file once it has all of it. */
static int route_whole_input(struct dry_run *dry_run, struct buffer *input, const char *name)
{
    AUTO_CLOSE int fd = checked_fd(memfd_create("input", MFD_CLOEXEC));
    for (ssize_t got = 1; fd >= 0 && got > 0;) {
        int result = write_all(fd, input->data, input->size);
        input->size = 0;
        got = result < 0                                      ? result
              : profile_needs_fields(dry_run->router.profile) ? read_more(input)
                                                              : 0;
        if (got < 0)
            return (int)got;
    }
    return fd < 0 ? fd : dry_run_file(dry_run, fd, name, true);
}

static int route_input(struct dry_run *dry_run, const char *name)
{
    AUTO_BUFFER struct buffer input = {0};
    ssize_t got = read_more(&input);
    if (got >= 0 && (dry_run->router.profile->format == FORMAT_WHOLE_FILE ||
                     starts_as_binary(buffer_slice(&input))))
        return route_whole_input(dry_run, &input, name);
    for (; got > 0; got = read_more(&input))
        dry_run_cut(dry_run, &input, STREAM_OPEN);
    if (got == 0)
        dry_run_cut(dry_run, &input, STREAM_CLOSED);
    return (int)got;
}

enum exit_status run_route(struct arguments *arguments)
{
    AUTO_SETUP struct setup setup = {0};
    struct rehearsal rehearsal = {
        .table.headings = {">LINE", "DIRECTORY", "CLOSES", "OUTCOME", "REASON"},
        .dry_run.show = show,
        .json = arguments->json};
    if (!arguments_load_setup(arguments, &setup, &rehearsal.dry_run.now))
        return STATUS_USAGE;
    const struct host_name host = host_name();
    const char *below = NULL;
    const struct profile *profile =
        profiles_find(setup.profiles, arguments->name ? arguments->name : "stdin", &below);

    router_configure(&rehearsal.dry_run.router, profile, below,
                     (struct identity){"INSTANCE", host.text});
    int result = route_input(&rehearsal.dry_run, below);
    table_finish(&rehearsal.table);
    router_free(&rehearsal.dry_run.router);
    struct error error;
    error_format_code(&error, result, "cannot read standard input");
    return result < 0 ? command_failed(&error) : STATUS_DONE;
}
