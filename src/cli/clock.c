#include "base/os/log.h"
#include "base/time/timestamp.h"
#include "cli/client.h"
#include "cli/command.h"

enum exit_status run_clock(struct arguments *arguments)
{
    const char *time = arguments->operands[1];
    struct error error;
    if (timestamp_parse_argument(time, &(int64_t){0}, &error) < 0) {
        log_error("%s", error.message);
        return STATUS_USAGE;
    }
    /* As text, because local time is the mount's. */
    json_t *request = client_request("clock");
    json_auto_t *answer = NULL;
    json_put(request, "time", json_text(time));
    return client_ask(arguments->operands[0], request, &answer, &error) < 0 ? command_failed(&error)
                                                                            : STATUS_DONE;
}
