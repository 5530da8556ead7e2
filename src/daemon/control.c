#include "daemon/control.h"

#include <sys/socket.h>
#include <unistd.h>

#include "base/list.h"
#include "base/os/files.h"
#include "base/os/log.h"
#include "base/os/thread.h"
#include "base/os/wakeup.h"
#include "base/time/clock.h"

enum { GRACE_MS = 500, REQUEST_PATIENCE_MS = 10000, ACCEPT_RETRY_MS = 100 };

struct connection {
    struct list_link link;
    struct control *control;
    struct channel channel;
    request_handler *resume; /* if it was adopted */
};

struct control {
    int state, listener, stop;
    request_handler *handle;
    void *context;
    pthread_t thread;
    bool started;
    struct mutex lock;
    pthread_cond_t closed;
    struct list connections;
};

static void *serve(void *argument)
{
    struct connection *connection = argument;
    struct control *control = connection->control;
    json_t *request = NULL;
    if (connection->resume)
        connection->resume(&connection->channel, NULL, control->context);
    else if (channel_receive(&connection->channel, monotonic_ms() + REQUEST_PATIENCE_MS,
                             &request) == 0)
        control->handle(&connection->channel, request, control->context);
    json_decref(request);
    GUARD(&control->lock);
    list_remove(&control->connections, &connection->link);
    channel_close(&connection->channel);
    free(connection);
    condition_signal(&control->closed);
    return NULL;
}

static void admit(struct control *control, int fd)
{
    struct connection *connection = NEW(struct connection);
    *connection = (struct connection){.control = control, .channel.fd = fd};
    uid_t user = 0;
    pthread_t thread;
    GUARD(&control->lock);
    bool allowed =
        channel_peer(&connection->channel, &user) == 0 && (user == 0 || user == geteuid());
    if (allowed && control->connections.count < MOST_CONNECTIONS &&
        thread_try_start(&thread, "control", serve, connection) == 0) {
        list_append(&control->connections, &connection->link);
        thread_detach(thread);
        return;
    }
    (void)channel_send(&connection->channel,
                       json_pack("{ss}", "error",
                                 allowed ? "too many commands are running on this mount"
                                         : "only root and the mounting user may do that"));
    channel_close(&connection->channel);
    free(connection);
}

static void *accept_connections(void *argument)
{
    struct control *control = argument;
    for (;;) {
        struct pollfd watches[] = {{.fd = control->stop, .events = POLLIN},
                                   {.fd = control->listener, .events = POLLIN}};
        poll_until(watches, COUNT_OF(watches), NEVER);
        if (watches[0].revents)
            return NULL;
        int fd = accept4(control->listener, NULL, NULL, SOCK_CLOEXEC);
        if (fd >= 0)
            admit(control, fd);
        else if (errno != EAGAIN)
            sleep_ms(ACCEPT_RETRY_MS); /* out of descriptors, for now */
    }
}

static int start_listening(int state, const char *state_path, struct shared_control *shared)
{
    int listener = state < 0 ? -ENOSPC : channel_listen(state);
    shared->is_spare = listener == -ENOSPC || listener == -EDQUOT;
    if (shared->is_spare)
        listener = channel_listen_spare(state_path);
    if (listener < 0)
        return listener;
    shared->listener = listener;
    return 0;
}

int control_new(int state, const char *state_path, struct shared_control *shared,
                request_handler *handle, void *context, struct control **control)
{
    int result = shared->listener ? 0 : start_listening(state, state_path, shared);
    if (result < 0)
        return result;
    *control = NEW(struct control);
    **control = (struct control){.state = shared->is_spare ? -1 : state,
                                 .listener = shared->listener,
                                 .stop = wakeup_new(),
                                 .handle = handle,
                                 .context = context};
    mutex_init(&(*control)->lock, LOCK_CONTROL);
    condition_init(&(*control)->closed);
    return 0;
}

void control_adopt(struct control *control, int fd, request_handler *handle)
{
    struct connection *connection = NEW(struct connection);
    *connection = (struct connection){.control = control, .channel.fd = fd, .resume = handle};
    pthread_t thread;
    GUARD(&control->lock);
    list_append(&control->connections, &connection->link);
    thread_start(&thread, "control", serve, connection);
    thread_detach(thread);
}

void control_start(struct control *control)
{
    thread_start(&control->thread, "control", accept_connections, control);
    control->started = true;
}

void control_free(struct control *control)
{
    if (!control)
        return;
    wakeup_send(control->stop);
    if (control->started)
        thread_join(control->thread);
    close_fd(&control->listener);
    close_fd(&control->stop);
    if (control->state >= 0 && unlinkat(control->state, CHANNEL_SOCKET_NAME, 0) < 0)
        log_warning("cannot remove the control socket: %s", error_text(last_error()));
    mutex_lock(&control->lock);
    for (int64_t until = monotonic_ms() + GRACE_MS; control->connections.count > 0;) {
        if (condition_wait_until(&control->closed, &control->lock, until))
            continue;
        LIST_EACH (struct connection, connection, &control->connections, link)
            (void)shutdown(connection->channel.fd, SHUT_RDWR); /* it may be closed already */
        until = NEVER;
    }
    mutex_unlock(&control->lock);
    free(control);
}
