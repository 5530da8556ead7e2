#include "delivery/http.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include "os/files.h"
#include "os/thread.h"
#include "time/clock.h"

enum { READ_SIZE = 4096, LARGEST_ANSWER = 1024 * 1024 };
/* Well before rclone closes a connection that is not used. */
#define LONGEST_IDLE (10 * SECOND)

struct connection {
    int fd;
    int64_t idle_since;
};

struct http {
    uint16_t port;
    char *credentials;
    pthread_mutex_t lock;
    ARRAY(struct connection) idle;
};

struct http *http_new(uint16_t port, const char *credentials)
{
    struct http *http = NEW(struct http);
    http->port = port;
    http->credentials = xstrdup(credentials);
    mutex_init(&http->lock);
    return http;
}

void http_free(struct http *http)
{
    if (!http)
        return;
    for (size_t i = 0; i < http->idle.count; i++)
        close_fd(&http->idle.items[i].fd);
    free(http->idle.items);
    free(http->credentials);
    free(http);
}

static int take_idle(struct http *http)
{
    GUARD(&http->lock);
    while (http->idle.count > 0) {
        struct connection *last = &http->idle.items[--http->idle.count];
        if (monotonic_ms() - last->idle_since < LONGEST_IDLE)
            return last->fd;
        close_fd(&last->fd);
    }
    return -1;
}

static int connect_to(struct http *http)
{
    const struct sockaddr_in address = {.sin_family = AF_INET,
                                        .sin_port = htons(http->port),
                                        .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    AUTO_CLOSE int fd = take_idle(http);
    if (fd >= 0)
        return take_fd(&fd);
    fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return fd < 0 || connect(fd, (const struct sockaddr *)&address, sizeof address) < 0
               ? last_error()
               : take_fd(&fd);
}

/* Where the body starts; 0 if the head is not all there. */
static size_t head_size(struct buffer *answer)
{
    const char *end = strstr(buffer_text(answer), "\r\n\r\n");
    return end ? (size_t)(end - answer->data) + 4 : 0;
}

static const char *find_in_head(struct buffer *answer, const char *text)
{
    const char *found = memmem(buffer_text(answer), head_size(answer), text, strlen(text));
    return found ? found + strlen(text) : NULL;
}

/* An answer with no length runs to the end of the connection. */
static bool is_whole(struct buffer *answer)
{
    const char *length = find_in_head(answer, "\r\nContent-Length: ");
    return length && answer->size - head_size(answer) >= strtoul(length, NULL, 10);
}

int http_post_json(struct http *http, const char *path, const char *json, struct buffer *body)
{
    /* Version 1.0, so that no answer comes in chunks. */
    AUTO_FREE char *request =
        xasprintf("POST /%s HTTP/1.0\r\nHost: 127.0.0.1\r\nConnection: "
                  "keep-alive\r\nAuthorization: Basic %s\r\n"
                  "Content-Type: application/json\r\nContent-Length: %zu\r\n\r\n%s",
                  path, http->credentials, strlen(json), json);
    AUTO_CLOSE int fd = connect_to(http);
    int result = fd < 0 ? fd : write_all(fd, request, strlen(request));
    for (ssize_t got = 1; result == 0 && got > 0 && !is_whole(body);) {
        got = read(fd, buffer_reserve(body, READ_SIZE), READ_SIZE);
        result = body->size > LARGEST_ANSWER ? -EMSGSIZE : checked(got);
        body->size += (size_t)MAX(got, 0);
    }
    const char *status = find_in_head(body, " ");
    if (result < 0 || !status)
        return result < 0 ? result : -ECONNRESET;
    result = (int)MAX(strtol(status, NULL, 10), 0);
    if (is_whole(body) && find_in_head(body, "\r\nConnection: keep-alive")) {
        GUARD(&http->lock);
        ARRAY_PUSH(&http->idle, (struct connection){take_fd(&fd), monotonic_ms()});
    }
    buffer_drop_front(body, head_size(body));
    return result;
}
