#include <stdio.h>

#include "base/heap.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/table.h"

/* Once it has begun, the connection outlives a server. */
static int print_events(struct channel *channel, void *context UNUSED, struct error *error)
{
    for (int64_t last = 0;;) {
        json_auto_t *message = NULL;
        int result = client_receive(channel, NEVER, &message, error);
        if (result < 0 || json_object_get(message, "ended"))
            return result;
        int64_t serial = json_get_integer(message, "serial");
        if (!json_object_get(message, "event") || serial <= last)
            continue;
        last = serial;
        (void)json_object_del(message, "serial");
        print_json(json_incref(message));
        if (fflush(stdout) != 0)
            return 0; /* main reports it */
    }
}

enum exit_status run_events(struct arguments *arguments)
{
    struct error error;
    return client_call(arguments->operands[0], client_request("events"), CLIENT_TRIES, print_events,
                       NULL, &error) < 0
               ? command_failed(&error)
               : STATUS_DONE;
}
