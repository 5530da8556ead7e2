#include "daemon/channel.h"

#include <inttypes.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/os/files.h"
#include "base/os/wakeup.h"
#include "base/text.h"
#include "base/time/clock.h"

enum { READ_SIZE = 65536, LARGEST_MESSAGE = 512 * 1024 * 1024 };

/* By way of the descriptor, since a socket's path may be only 107 bytes long. */
static struct sockaddr_un address_in(int state)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    text_format(address.sun_path, sizeof address.sun_path, "%s/" CHANNEL_SOCKET_NAME,
                fd_path(state).text);
    return address;
}

int channel_listen(int state)
{
    const struct sockaddr_un address = address_in(state);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || (unlink(address.sun_path) < 0 && errno != ENOENT) ||
        bind(fd, (const struct sockaddr *)&address, sizeof address) < 0 ||
        chmod(address.sun_path, 0600) < 0 || listen(fd, SOMAXCONN) < 0)
        return last_error();
    return take_fd(&fd);
}

static int connect_to(struct sockaddr_un address)
{
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return fd < 0 || connect(fd, (const struct sockaddr *)&address, sizeof address) < 0
               ? last_error()
               : take_fd(&fd);
}

int channel_connect(int state)
{
    return connect_to(address_in(state));
}

static struct sockaddr_un spare_address(const char *state_path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    text_format(address.sun_path + 1, sizeof address.sun_path - 1, "settlefs-%016" PRIx64,
                hash_text(state_path));
    return address;
}

int channel_listen_spare(const char *state_path)
{
    const struct sockaddr_un address = spare_address(state_path);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || bind(fd, (const struct sockaddr *)&address, sizeof address) < 0 ||
        listen(fd, SOMAXCONN) < 0)
        return last_error();
    return take_fd(&fd);
}

int channel_connect_spare(const char *state_path)
{
    return connect_to(spare_address(state_path));
}

int channel_peer(const struct channel *channel, uid_t *user)
{
    struct ucred peer;
    if (getsockopt(channel->fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) < 0)
        return last_error();
    *user = peer.uid;
    return 0;
}

int channel_send(const struct channel *channel, json_t *message)
{
    AUTO_FREE char *line = json_line(message);
    json_decref(message);
    for (struct slice rest = slice_of(line); rest.size > 0;) {
        ssize_t sent = TEMP_FAILURE_RETRY(send(channel->fd, rest.data, rest.size, MSG_NOSIGNAL));
        if (sent < 0)
            return last_error();
        rest = slice_from(rest, (size_t)sent);
    }
    return 0;
}

int channel_receive(struct channel *channel, int64_t deadline, json_t **message)
{
    struct buffer *received = &channel->received;
    size_t searched = 0;
    const char *end = NULL;
    while (!(end = memchr(buffer_text(received) + searched, '\n', received->size - searched))) {
        struct pollfd watch = {.fd = channel->fd, .events = POLLIN};
        searched = received->size;
        poll_until(&watch, 1, deadline);
        if (!watch.revents && monotonic_ms() >= deadline)
            return -ETIMEDOUT;
        ssize_t got =
            watch.revents ? read(channel->fd, buffer_reserve(received, READ_SIZE), READ_SIZE) : 0;
        if (watch.revents && (got <= 0 || received->size > LARGEST_MESSAGE))
            return got < 0 ? last_error() : -ECONNRESET;
        received->size += (size_t)got;
    }
    size_t length = (size_t)(end - received->data) + 1;
    *message = json_loadb(received->data, length, 0, NULL);
    buffer_drop_front(received, length);
    return *message ? 0 : -EPROTO;
}

void channel_close(struct channel *channel)
{
    close_fd(&channel->fd);
    buffer_free(&channel->received);
}
