/* Finding a mount from a path, and talking to its daemon. */
#pragma once

#include "base/error.h"
#include "daemon/channel.h"
#include "state/sink_rows.h"

struct mount_info {
    int64_t now; /* by the mount's clock */
    bool in_view;
    char state[4096];
};

/* A path in the source of a mount that is elsewhere becomes the same place in that mount. Any other
 * stays as it is. */
int client_locate(const char *path, char **located, struct error *error);
/* For a path in the mirror or the view. */
int client_inspect(const char *path, struct mount_info *info, struct error *error);
/* For any path in a mount or in its source. Root also reaches a user's mount. */
int client_find_mount(const char *operand, struct mount_info *info, struct owner *daemon_user,
                      struct error *error);
/* An attribute's value, or NULL with errno set. */
char *client_attribute(const char *path, const char *name);

/* Connects to the mount that holds `path` or whose source does, and sends `request`, which it takes
 * over. */
int client_send(const char *path, json_t *request, struct channel *channel, struct error *error);
/* A message with an error is a failure. */
int client_receive(struct channel *channel, int64_t deadline, json_t **message,
                   struct error *error);

/* A request may be what kills the server, so it is not made without end. */
enum { CLIENT_TRIES = 20 };

typedef int client_awaiter(struct channel *channel, void *context, struct error *error);
/* Sends and awaits, and does both again if the server is replaced meanwhile. */
int client_call(const char *path, json_t *request, unsigned tries, client_awaiter *await,
                void *context, struct error *error);
/* An awaiter of one message, whose context is a json_t **. */
int client_await_answer(struct channel *channel, void *answer, struct error *error);
/* The usual client_call. */
int client_ask(const char *path, json_t *request, json_t **answer, struct error *error);
json_t *client_request(const char *command);

/* Takes on the `environment` of the mount's server, but for the time zone. That is its user's to
 * choose, so root first becomes that user. Before there are threads. */
int client_act_as_mount(const char *path, const json_t *environment, struct error *error);
