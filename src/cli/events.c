#include <stdio.h>

#include "cli/client.h"
#include "cli/command.h"
#include "cli/table.h"
#include "util/heap.h"

enum exit_status run_events(struct arguments *arguments)
{
    AUTO_CHANNEL struct channel channel = CHANNEL_NONE;
    struct error error;
    int result = client_send(arguments->operands[0], client_request("events"), &channel, &error);
    while (result == 0) {
        json_auto_t *message = NULL;
        result = client_receive(&channel, NEVER, &message, &error);
        if (json_object_get(message, "ended"))
            return STATUS_DONE;
        if (json_object_get(message, "event"))
            print_json(json_incref(message));
        if (fflush(stdout) != 0)
            return STATUS_FAILED;
    }
    return command_failed(&error);
}
