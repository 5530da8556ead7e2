#include <inttypes.h>
#include <limits.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/table.h"
#include "os/files.h"
#include "sink/route/router.h"
#include "sink/stream/splitter.h"
#include "time/timestamp.h"

enum { READ_SIZE = 65536 };

struct rehearsal {
    struct router router;
    struct splitter splitter;
    struct table table;
    int64_t now, line;
    bool json;
};

static void show(struct rehearsal *rehearsal)
{
    static const char *const outcomes[] = {"ok", "late", "error"};
    const struct route *route = &rehearsal->router.route;
    const char *reason = route->outcome == OUTCOME_ERROR ? route->cause.message
                         : route->outcome == OUTCOME_OK  ? "its window is open"
                         : route->diverted
                             ? "its window's deadline has passed"
                             : "its window's deadline has passed, and late records are accepted";
    struct timestamp closes = timestamp_format(route->closes, rehearsal->router.profile->zone);
    AUTO_FREE char *line = xasprintf("%" PRId64, rehearsal->line);
    if (rehearsal->json)
        print_json(json_pack("{sI so ss ss so}", "line", (json_int_t)rehearsal->line, "directory",
                             json_text(route->place.data), "closes", closes.text, "outcome",
                             outcomes[route->outcome], "reason", json_text(reason)));
    else
        TABLE_ROW(&rehearsal->table, line, route->place.data, closes.text, outcomes[route->outcome],
                  reason);
}

static void route_records(struct rehearsal *rehearsal, struct buffer *input, enum stream_end end)
{
    struct router *router = &rehearsal->router;
    struct splitter *splitter = &rehearsal->splitter;
    size_t used = 0;
    struct cut cut;
    for (bool continues = splitter->oversized;
         splitter_next(splitter, router->profile, &router->fields.layout,
                       slice_from(buffer_slice(input), used), end, &cut);
         continues = splitter->oversized) {
        router_route(router, &cut, rehearsal->now);
        if (router->route.outcome != OUTCOME_SKIPPED && !continues)
            show(rehearsal);
        for (size_t i = 0; i < cut.bytes.size; i++)
            rehearsal->line += cut.bytes.data[i] == '\n';
        used += cut.bytes.size;
    }
    buffer_drop_front(input, used);
}

static int route_input(struct rehearsal *rehearsal)
{
    AUTO_BUFFER struct buffer input = {0};
    for (bool first = true;; first = false) {
        ssize_t got =
            TEMP_FAILURE_RETRY(read(STDIN_FILENO, buffer_reserve(&input, READ_SIZE), READ_SIZE));
        if (got < 0)
            return last_error();
        input.size += (size_t)got;
        if (first && (rehearsal->router.profile->format == FORMAT_WHOLE_FILE ||
                      memchr(input.data, '\0', input.size))) {
            router_route_whole(&rehearsal->router, rehearsal->now);
            show(rehearsal);
            return 0;
        }
        route_records(rehearsal, &input, got == 0 ? STREAM_CLOSED : STREAM_OPEN);
        if (got == 0)
            return 0;
    }
}

enum exit_status run_route(struct arguments *arguments)
{
    AUTO_SETUP struct setup setup = {0};
    struct rehearsal rehearsal = {
        .table.headings = {">LINE", "DIRECTORY", "CLOSES", "OUTCOME", "REASON"},
        .line = 1,
        .json = arguments->json};
    if (!arguments_load_setup(arguments, &setup, &rehearsal.now))
        return STATUS_USAGE;
    char hostname[HOST_NAME_MAX + 1] = "";
    const char *below = NULL;
    const struct profile *profile =
        profiles_find(setup.profiles, arguments->name ? arguments->name : "stdin", &below);
    int result = checked(gethostname(hostname, HOST_NAME_MAX));
    router_configure(&rehearsal.router, profile, below, (struct identity){"INSTANCE", hostname});
    if (result == 0)
        result = route_input(&rehearsal);
    table_finish(&rehearsal.table);
    router_free(&rehearsal.router);
    struct error error;
    error_format_code(&error, result, "cannot read standard input");
    return result < 0 ? command_failed(&error) : STATUS_DONE;
}
