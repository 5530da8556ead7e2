#include "sink/remote/rclone.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/process.h"
#include "base/text.h"
#include "base/thread.h"
#include "base/uuid.h"
#include "base/wakeup.h"

#define ADDRESS_MARK "://127.0.0.1:"

enum { OLDEST_MINOR_VERSION = 60, START_PATIENCE_MS = 30000, LARGEST_ANSWER = 1024 * 1024 };

struct rclone {
    struct process process;
    int output;
    pthread_t drain;
    uint16_t port;
    char credentials[64]; /* user:password in base 64 */
};

int rclone_check(struct error *error)
{
    AUTO_BUFFER struct buffer output = {0};
    if (process_run((const char *[]){"rclone", "version", NULL}, &output, error) < 0)
        return FAIL(error, -ENOENT, "sink.destination needs rclone 1.%d or later on PATH: %s",
                    OLDEST_MINOR_VERSION, error->message);
    const char *version = strstr(buffer_text(&output), "rclone v");
    char *end = NULL;
    long major = version ? strtol(version + strlen("rclone v"), &end, 10) : 0;
    long minor = end && *end == '.' ? strtol(end + 1, NULL, 10) : 0;
    if (major > 1 || (major == 1 && minor >= OLDEST_MINOR_VERSION))
        return 0;
    return FAIL(error, -ENOTSUP,
                "sink.destination needs rclone 1.%d or later, and the one on PATH says \"%.*s\"; "
                "upgrade it",
                OLDEST_MINOR_VERSION, (int)strcspn(output.data, "\n"), output.data);
}

/* `text` is a multiple of three bytes long. */
static void encode_base64(const char *text, char *out)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for (const unsigned char *in = (const unsigned char *)text; *in; in += 3) {
        unsigned bits = (unsigned)in[0] << 16 | (unsigned)in[1] << 8 | in[2];
        for (int shift = 18; shift >= 0; shift -= 6)
            *out++ = digits[bits >> shift & 63];
    }
    *out = '\0';
}

/* rclone quotes URLs, whose query may be a SAS token. */
static void set_redacted(struct error *error, const char *message)
{
    AUTO_BUFFER struct buffer clean = {0};
    for (const char *c = message; *c && clean.size < 600; c++) {
        if (!is_space(*c) || (clean.size > 0 && clean.data[clean.size - 1] != ' '))
            buffer_add_byte(&clean, (char)(is_space(*c) ? ' ' : *c));
        size_t query = *c == '?' ? strcspn(c + 1, " \"'\r\n") : 0;
        if (query > 0)
            buffer_add_text(&clean, "...");
        c += query;
    }
    error_format(error, "%s", buffer_text(&clean));
}

static int await_port(struct rclone *rclone, struct error *error)
{
    AUTO_BUFFER struct buffer said = {0};
    for (int64_t until = monotonic_ms() + START_PATIENCE_MS; monotonic_ms() < until;) {
        struct pollfd watch = {.fd = rclone->output, .events = POLLIN};
        poll_until(&watch, 1, until);
        ssize_t got = watch.revents ? read(rclone->output, buffer_reserve(&said, 4096), 4096) : 0;
        if (watch.revents && got <= 0)
            break;
        said.size += (size_t)got;
        const char *address = strstr(buffer_text(&said), ADDRESS_MARK);
        if (address && strchr(address, '\n')) {
            rclone->port = (uint16_t)strtoul(address + strlen(ADDRESS_MARK), NULL, 10);
            return 0;
        }
    }
    set_redacted(error, buffer_text(&said));
    return FAIL(error, -EIO, "rclone did not start: %s", error->message);
}

/* Its log only repeats the errors that calls return, and might hold secrets. */
static void *drain(void *argument)
{
    const struct rclone *rclone = argument;
    char ignored[4096];
    while (read(rclone->output, ignored, sizeof ignored) > 0)
        continue;
    return NULL;
}

int rclone_start(struct rclone **rclone, struct error *error)
{
    static const char *const arguments[] = {"rclone",
                                            "rcd",
                                            "--rc-addr",
                                            "127.0.0.1:0",
                                            "--ask-password=false",
                                            "--contimeout",
                                            "20s",
                                            "--timeout",
                                            "2m",
                                            "--low-level-retries",
                                            "3",
                                            "--rc-server-read-timeout",
                                            "240h",
                                            "--rc-server-write-timeout",
                                            "240h",
                                            NULL};
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return FAIL_CODE(error, last_error(), "cannot start rclone");
    uint64_t random[2];
    random_bytes(random, sizeof random);
    AUTO_FREE char *login = xasprintf("settlefs:%016llx%017llx", (unsigned long long)random[0],
                                      (unsigned long long)random[1]);
    AUTO_FREE char *password = xasprintf("RCLONE_RC_PASS=%s", strchr(login, ':') + 1);
    /* The port is read from its log, so the user's logging settings must not apply. */
    const char *const environment[] = {"RCLONE_RC_USER=settlefs",
                                       password,
                                       "RCLONE_LOG_FILE=",
                                       "RCLONE_LOG_LEVEL=NOTICE",
                                       "RCLONE_SYSLOG=false",
                                       "RCLONE_DRY_RUN=false",
                                       NULL};
    struct rclone *made = NEW(struct rclone);
    made->output = ends[0];
    encode_base64(login, made->credentials);
    int result = process_start(&(struct process_options){arguments, environment, ends[1], true},
                               &made->process, error);
    close_fd(&ends[1]);
    if (result == 0 && (result = await_port(made, error)) < 0)
        process_kill(&made->process);
    if (result < 0) {
        close_fd(&made->output);
        free(made);
        return result;
    }
    thread_start(&made->drain, "rclone", drain, made);
    *rclone = made;
    return 0;
}

bool rclone_is_running(const struct rclone *rclone)
{
    return !process_has_ended(&rclone->process, 0);
}

void rclone_interrupt(struct rclone *rclone)
{
    (void)kill(-rclone->process.pid, SIGKILL); /* it may have ended by itself */
}

void rclone_free(struct rclone *rclone)
{
    if (!rclone)
        return;
    process_kill(&rclone->process);
    thread_join(rclone->drain);
    close_fd(&rclone->output);
    free(rclone);
}

/* HTTP/1.0, so that the answer simply runs to the end of the connection. */
static int exchange(const struct rclone *rclone, const char *method, const json_t *parameters,
                    struct buffer *response)
{
    const struct sockaddr_in address = {.sin_family = AF_INET,
                                        .sin_port = htons(rclone->port),
                                        .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    AUTO_FREE char *body = json_line(parameters);
    AUTO_FREE char *request =
        xasprintf("POST /%s HTTP/1.0\r\nHost: 127.0.0.1\r\nAuthorization: Basic "
                  "%s\r\nContent-Type: application/json\r\nContent-Length: %zu\r\n\r\n%s",
                  method, rclone->credentials, strlen(body), body);
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (const struct sockaddr *)&address, sizeof address) < 0)
        return last_error();
    int result = write_all(fd, request, strlen(request));
    for (ssize_t got = 1; result == 0 && got > 0 && response->size < LARGEST_ANSWER;) {
        got = read(fd, buffer_reserve(response, 4096), 4096);
        result = checked(got);
        response->size += (size_t)MAX(got, 0);
    }
    return result;
}

int rclone_call(struct rclone *rclone, const char *method, json_t *parameters, json_t **answer,
                struct error *error)
{
    AUTO_BUFFER struct buffer response = {0};
    /* One group for all calls, or rclone keeps statistics for each. */
    json_put(parameters, "_group", json_text("settlefs"));
    int result = exchange(rclone, method, parameters, &response);
    json_decref(parameters);
    /* Once it has ended, anyone could be answering on its port. */
    if (!rclone_is_running(rclone))
        return FAIL(error, -ECHILD, "rclone has ended");
    if (result < 0)
        return FAIL_CODE(error, result, "cannot talk to rclone");
    const char *text = buffer_text(&response);
    const char *status = strchr(text, ' ');
    const char *body = strstr(text, "\r\n\r\n");
    json_auto_t *parsed = body ? json_loads(body, 0, NULL) : NULL;
    if (!parsed || !status || !text_starts_with(status, " 200")) {
        set_redacted(error, json_get_text(parsed, "error", "rclone gave no proper answer"));
        return -EIO;
    }
    if (answer)
        *answer = json_incref(parsed);
    return 0;
}
