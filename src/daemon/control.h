/* Serves the control socket to root and the mounting user, with a thread for each connection. */
#pragma once

#include "daemon/channel.h"

struct control;

/* In the estate. */
struct control_legacy {
    int32_t is_spare;
    _Atomic int32_t listener; /* 0 until there is one */
};

typedef void request_handler(const struct channel *channel, const json_t *request, void *context);

/* Listens at once, but accepts only after control_start. */
int control_new(int state, const char *state_path, struct control_legacy *legacy,
                request_handler *handle, void *context, struct control **control);
void control_start(struct control *control);
/* Gives connections a moment to finish, then cuts them. */
void control_free(struct control *control);
