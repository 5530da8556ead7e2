/* Serves the control socket to root and the mounting user, with a thread for each connection. */
#pragma once

#include "daemon/channel.h"
#include "state/shared_layouts.h"

struct control;

typedef void request_handler(const struct channel *channel, const json_t *request, void *context);

/* Listens at once, but accepts only after control_start. */
int control_new(int state, const char *state_path, struct shared_control *shared,
                request_handler *handle, void *context, struct control **control);
/* Serves a connection of the last server, whose request has been read: `handle` gets none. */
void control_adopt(struct control *control, int fd, request_handler *handle);
void control_start(struct control *control);
/* Gives connections a moment to finish, then cuts them. */
void control_free(struct control *control);
