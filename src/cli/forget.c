#include "cli/client.h"
#include "cli/command.h"

enum exit_status run_forget(struct arguments *arguments)
{
    json_t *request = client_request("forget");
    json_auto_t *answer = NULL;
    struct error error;
    json_put(request, "consumer", json_text(arguments->operands[1]));
    return client_ask(arguments->operands[0], request, &answer, &error) < 0 ? command_failed(&error)
                                                                            : STATUS_DONE;
}
