/* One end of a connection to the control socket in the state folder: JSON, one object a line.
 * A request is {"command": ...}. Its answer has "error" if it failed. */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"
#include "base/json.h"

struct channel {
    int fd;
    struct buffer received;
};

#define CHANNEL_NONE ((struct channel){.fd = -1})
#define CHANNEL_SOCKET_NAME "control"

/* Both take the state folder, and return a socket. */
int channel_listen(int state);
int channel_connect(int state);
/* The same on an abstract address, for when a full disk has no room for the socket. No file mode
 * guards it, so both ends check their peer. */
int channel_listen_spare(const char *state_path);
int channel_connect_spare(const char *state_path);
int channel_peer(const struct channel *channel, uid_t *user);

/* Takes over `message`. */
int channel_send(const struct channel *channel, json_t *message);
/* ETIMEDOUT at `deadline`, which is monotonic or NEVER; ECONNRESET if the other end has closed. */
int channel_receive(struct channel *channel, int64_t deadline, json_t **message);
void channel_close(struct channel *channel);
#define AUTO_CHANNEL __attribute__((cleanup(channel_close)))
