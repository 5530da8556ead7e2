#include "delivery/rclone.h"

#include <signal.h>
#include <unistd.h>

#include "delivery/http.h"
#include "delivery/login.h"
#include "os/files.h"
#include "os/log.h"
#include "os/now.h"
#include "os/process.h"
#include "os/thread.h"
#include "os/wakeup.h"
#include "util/text.h"

#define ADDRESS_MARK "://127.0.0.1:"

enum { OLDEST_MINOR_VERSION = 60, START_PATIENCE_MS = 30000 };

struct rclone {
    struct process process;
    int output;
    pthread_t drain;
    struct login login;
    struct http *http;
};

int rclone_load_libraries(struct error *error)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static bool loaded;
    GUARD(&lock);
    if (loaded)
        return 0;
    if (http_load(error) < 0)
        return FAIL(error, -ELIBACC, "sink.destination needs libcurl: %s", error->message);
    if (login_load(error) < 0)
        return FAIL(error, -ELIBACC, "sink.destination needs OpenSSL's libcrypto: %s",
                    error->message);
    loaded = true;
    return 0;
}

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
        return rclone_load_libraries(error);
    return FAIL(error, -ENOTSUP,
                "sink.destination needs rclone 1.%d or later, and the one on PATH says \"%.*s\"; "
                "upgrade it",
                OLDEST_MINOR_VERSION, (int)strcspn(output.data, "\n"), output.data);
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
            rclone->http = http_new((uint16_t)strtoul(address + strlen(ADDRESS_MARK), NULL, 10),
                                    rclone->login.credentials);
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

static int launch(struct rclone *rclone, struct error *error)
{
    static const char *const arguments[] = {"rclone",
                                            "rcd",
                                            "--rc-addr=127.0.0.1:0",
                                            "--ask-password=false",
                                            "--contimeout=20s",
                                            "--timeout=2m",
                                            "--low-level-retries=3",
                                            "--rc-server-read-timeout=240h",
                                            "--rc-server-write-timeout=240h",
                                            NULL};
    int ends[2];
    int result = login_make(&rclone->login);
    if (result < 0 || pipe2(ends, O_CLOEXEC) < 0)
        return FAIL_CODE(error, result < 0 ? result : last_error(), "cannot start rclone");
    rclone->output = ends[0];
    AUTO_FREE char *users =
        xasprintf("RCLONE_RC_HTPASSWD=/proc/%d/fd/%d", getpid(), rclone->login.file);
    /* The port is read from its log, so the user's logging settings must not apply. */
    const char *const environment[] = {users,
                                       "RCLONE_LOG_FILE=",
                                       "RCLONE_LOG_LEVEL=NOTICE",
                                       "RCLONE_SYSLOG=false",
                                       "RCLONE_DRY_RUN=false",
                                       NULL};
    result = process_start(&(struct process_options){arguments, environment, ends[1], true, {0}},
                           &rclone->process, error);
    close_fd(&ends[1]);
    if (result == 0 && (result = await_port(rclone, error)) < 0)
        process_kill(&rclone->process);
    return result;
}

static void free_ended(struct rclone *rclone)
{
    close_fd(&rclone->output);
    close_fd(&rclone->login.file);
    http_free(rclone->http);
    free(rclone);
}

int rclone_start(struct rclone **rclone, struct error *error)
{
    /* Files of an earlier mount are delivered even if no destination is configured now. */
    int result = rclone_load_libraries(error);
    if (result < 0)
        return result;
    struct rclone *made = NEW(struct rclone);
    made->output = made->login.file = -1;
    result = launch(made, error);
    if (result < 0) {
        free_ended(made);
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
    free_ended(rclone);
}

int rclone_call(struct rclone *rclone, const char *method, json_t *parameters, json_t **answer,
                struct error *error)
{
    AUTO_BUFFER struct buffer response = {0};
    /* One group for all calls, or rclone keeps statistics for each. */
    json_put(parameters, "_group", json_text("settlefs"));
    AUTO_FREE char *request = json_line(parameters);
    bool accepted = false;
    log_debug("delivery: calling rclone's %s", method);
    int result = http_post_json(rclone->http, method, request, &accepted, &response, error);
    json_decref(parameters);
    /* Once it has ended, anyone could be answering on its port. */
    if (!rclone_is_running(rclone))
        return FAIL(error, -ECHILD, "rclone has ended");
    if (result < 0)
        return FAIL(error, result, "cannot talk to rclone: %s", error->message);
    json_auto_t *parsed = json_loads(buffer_text(&response), 0, NULL);
    if (!parsed || !accepted) {
        set_redacted(error, json_get_text(parsed, "error", "rclone gave no proper answer"));
        return -EIO;
    }
    if (answer)
        *answer = json_incref(parsed);
    return 0;
}
