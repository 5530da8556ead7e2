#include "ship/delivery/rclone.h"

#include <inttypes.h>
#include <limits.h>
#include <semaphore.h>
#include <signal.h>
#include <unistd.h>

#include "base/os/files.h"
#include "base/os/log.h"
#include "base/os/now.h"
#include "base/os/process.h"
#include "base/os/thread.h"
#include "base/os/wakeup.h"
#include "base/regex.h"
#include "base/text.h"
#include "base/units.h"
#include "ship/delivery/http.h"
#include "ship/delivery/login.h"
#include "ship/delivery/rclone_environment.h"

#define ADDRESS_MARK "://127.0.0.1:"

/* An address cannot hold every remote's name, so the remote gets this one too. */
#define ALIAS "SETTLEFSDESTINATION"

/* rclone converts no name for a back end whose encoding is the one of its own paths. */
#define NAMES_AS_THEY_ARE "None,Slash,Ctl,Del,Dot"

enum {
    START_PATIENCE_MS = 30000,
    LARGEST_ANSWER = 1024 * 1024,
    ABORT_PATIENCE_MS = 3000,
    HTTP_OK = 200,
    HTTP_PARTIAL = 206,
    HTTP_NOT_FOUND = 404,
    /* Summing a file shows no progress, and is taken to go at least this fast. */
    BYTES_SUMMED_IN_A_MS = 20000,
    /* More than rclone writes to answer a question about its progress. */
    BYTES_OF_PROGRESS = 32 * 1024,
};

struct rclone {
    struct process process;
    int output;
    pthread_t drain;
    struct login login;
    struct http *http;
    _Atomic int64_t patience;
    atomic_uint calls, transfers; /* under way */
    atomic_bool has_stalled, may_abort, is_interrupted;
    _Atomic int64_t aborts_until; /* monotonic */
    sem_t launched;
};

int rclone_load_libraries(struct error *error)
{
    static struct mutex lock = MUTEX_INITIALIZER(LOCK_CURL_LOADING);
    static bool loaded;
    GUARD(&lock);
    if (loaded)
        return 0;
    if (http_load(error) < 0)
        return FAIL(error, -ELIBACC, "sink.destination needs libcurl: %s", error->message);
    loaded = true;
    return 0;
}

int rclone_find_version(int *version, struct error *error)
{
    AUTO_BUFFER struct buffer output = {0};
    struct slice groups[4];
    int result = process_run(
        (struct process_options){.arguments = (const char *[]){"rclone", "version", NULL},
                                 .inherits = rclone_inherits},
        &output, error);
    if (result < 0)
        return result;
    if (!regex_matches_once("(?s).*?rclone v(\\d)\\.(\\d{1,3})\\.?(\\d{0,2}).*",
                            slice_of(buffer_text(&output)), groups))
        return FAIL(error, -ENOTSUP, "it says \"%.*s\"", (int)strcspn(output.data, "\n"),
                    output.data);
    long patch = groups[3].size > 0 ? strtol(groups[3].data, NULL, 10) % 100 : 0;
    *version = *groups[1].data > '1' ? INT_MAX
                                     : (int)(strtol(groups[2].data, NULL, 10) % 1000 * 100 + patch);
    return 0;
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

static char *setting_or(const char *name, const char *fallback)
{
    const char *value = getenv(name);
    return xasprintf("%s=%s", name, value ? value : fallback);
}

static int launch(struct rclone *rclone, const char *remote, struct error *error)
{
    static const char *const arguments[] = {"rclone",
                                            "rcd",
                                            "--rc-addr=127.0.0.1:0",
                                            "--ask-password=false",
                                            "--rc-serve",
                                            "--rc-server-read-timeout=240h",
                                            "--rc-server-write-timeout=240h",
                                            NULL};
    int ends[2];
    int result = login_make(&rclone->login);
    if (result < 0 || pipe2(ends, O_CLOEXEC) < 0)
        return FAIL_CODE(error, result < 0 ? result : last_error(), "cannot start rclone");
    rclone->output = ends[0];
    AUTO_FREE char *users = xasprintf("RCLONE_RC_HTPASSWD=/proc/%d/fd/%d",
                                      process_descriptor_holder(), rclone->login.file);
    AUTO_FREE char *alias = xasprintf("RCLONE_CONFIG_" ALIAS "_REMOTE=%s", remote);
    AUTO_FREE char *connecting = setting_or("RCLONE_CONTIMEOUT", "20s");
    AUTO_FREE char *retries = setting_or("RCLONE_LOW_LEVEL_RETRIES", "3");
    AUTO_FREE char *s3_names = setting_or("RCLONE_S3_ENCODING", NAMES_AS_THEY_ARE);
    AUTO_FREE char *hdfs_names = setting_or("RCLONE_HDFS_ENCODING", "Colon");
    const char *const environment[] = {
        users, alias, connecting, retries, s3_names, hdfs_names,
        ("RCLONE_LOCAL_ENCODING=" NAMES_AS_THEY_ARE), ("RCLONE_CONFIG_" ALIAS "_TYPE=alias"),
        /* An upload is checked here. rclone 1.60 would ask for it by its version, which takes
         * another right, and any would find the ETag of an encrypted one wrong. */
        "RCLONE_S3_NO_HEAD=true", "RCLONE_S3_USE_MULTIPART_ETAG=false",
        /* Or it finds an empty file under every name. */
        "RCLONE_S3_NO_HEAD_OBJECT=false", "RCLONE_AZUREBLOB_NO_HEAD_OBJECT=false", NULL};
    result = process_start(&(struct process_options){.arguments = arguments,
                                                     .environment = environment,
                                                     .output = ends[1],
                                                     .ends_with_thread = true,
                                                     .inherits = rclone_inherits},
                           &rclone->process, error);
    close_fd(&ends[1]);
    if (result == 0 && (result = await_port(rclone, error)) < 0)
        process_kill(&rclone->process);
    return result;
}

struct start {
    struct rclone *rclone;
    const char *remote;
    struct error *error;
    int result;
};

/* The process ends with the thread that starts it, so it has one of its own. */
static void *launch_and_drain(void *argument)
{
    struct start *start = argument;
    struct rclone *rclone = start->rclone;
    const int result = start->result = launch(rclone, start->remote, start->error);
    (void)sem_post(&rclone->launched); /* it fails only by overflow */
    /* Its log only repeats the errors that calls return, and might hold secrets. */
    char ignored[4096];
    while (result == 0 && TEMP_FAILURE_RETRY(read(rclone->output, ignored, sizeof ignored)) > 0)
        continue;
    return NULL;
}

static void free_ended(struct rclone *rclone)
{
    thread_join(rclone->drain);
    (void)sem_destroy(&rclone->launched);
    close_fd(&rclone->output);
    close_fd(&rclone->login.file);
    http_free(rclone->http);
    free(rclone);
}

int rclone_start(const char *remote, struct rclone **rclone, struct error *error)
{
    /* Files of an earlier mount are delivered even if no destination is configured now. */
    int result = rclone_load_libraries(error);
    if (result < 0)
        return result;
    struct rclone *made = NEW(struct rclone);
    made->output = made->login.file = -1;
    struct start start = {made, remote, error, 0};
    (void)sem_init(&made->launched, 0, 0); /* these two fail only on wrong arguments */
    thread_start(&made->drain, "rclone", launch_and_drain, &start);
    (void)TEMP_FAILURE_RETRY(sem_wait(&made->launched));
    if (start.result < 0) {
        free_ended(made);
        return start.result;
    }
    *rclone = made;
    return 0;
}

bool rclone_is_running(const struct rclone *rclone)
{
    return !rclone->is_interrupted && !process_has_ended(&rclone->process, 0);
}

void rclone_allow_aborts(struct rclone *rclone)
{
    rclone->may_abort = true;
}

void rclone_interrupt(struct rclone *rclone)
{
    const bool aborts = rclone->may_abort && rclone->transfers > 0;
    if (atomic_exchange(&rclone->is_interrupted, true))
        return;
    if (aborts)
        rclone->aborts_until = monotonic_ms() + ABORT_PATIENCE_MS;
    (void)kill(-rclone->process.pid, aborts ? SIGTERM : SIGKILL); /* it may have ended by itself */
}

void rclone_free(struct rclone *rclone)
{
    if (!rclone)
        return;
    (void)process_has_ended(&rclone->process, (int)MAX(0, rclone->aborts_until - monotonic_ms()));
    process_kill(&rclone->process);
    free_ended(rclone);
}

void rclone_set_patience(struct rclone *rclone, int64_t patience)
{
    rclone->patience = patience;
}

/* A call, and the watch on its progress. */
struct exchange {
    struct http_call call;
    struct rclone *rclone;
    struct buffer answer;
    const char *transfer; /* its name in rclone's statistics; or NULL */
    int64_t allowance;    /* beyond rclone's patience */
    int64_t moved_at, looked_at;
    int64_t sent, written;
    bool (*take)(void *context, struct slice bytes);
    void *context;
};

static bool collect(struct http_call *call, struct slice bytes)
{
    struct exchange *exchange = CONTAINER_OF(call, struct exchange, call);
    exchange->moved_at = monotonic_ms();
    if (exchange->take && (call->status == HTTP_OK || call->status == HTTP_PARTIAL))
        return exchange->take(exchange->context, bytes);
    buffer_add(&exchange->answer, bytes.data, bytes.size);
    return exchange->answer.size <= LARGEST_ANSWER;
}

static bool is_in_time(struct http_call *call)
{
    const struct exchange *exchange = CONTAINER_OF(call, struct exchange, call);
    return monotonic_ms() - exchange->moved_at <= exchange->rclone->patience + exchange->allowance;
}

static bool goes_on(struct http_call *call)
{
    return !CONTAINER_OF(call, struct exchange, call)->rclone->is_interrupted && is_in_time(call);
}

static struct exchange exchange_of(struct rclone *rclone, const char *path, const char *json)
{
    int64_t now = monotonic_ms();
    return (struct exchange){.call = {path, json, collect, goes_on, 0, NULL},
                             .rclone = rclone,
                             .moved_at = now,
                             .looked_at = now};
}

/* 0 where it is not known. */
static int64_t bytes_sent(struct rclone *rclone, const char *transfer)
{
    struct exchange question = exchange_of(rclone, "core/stats", "{\"group\": \"settlefs\"}");
    int result = http_perform(rclone->http, &question.call, &(struct error){0});
    json_auto_t *stats = result < 0 ? NULL : json_loads(buffer_text(&question.answer), 0, NULL);
    const json_t *transfers = json_object_get(stats, "transferring");
    buffer_free(&question.answer);
    for (size_t i = 0; i < json_array_size(transfers); i++)
        if (text_equals(json_get_text(json_array_get(transfers, i), "name", ""), transfer))
            return json_get_integer(json_array_get(transfers, i), "bytes");
    return 0;
}

/* By the whole process, to sockets too. 0 where it is not known. */
static int64_t bytes_written(const struct rclone *rclone)
{
    AUTO_BUFFER struct buffer counts = {0};
    AUTO_FREE char *path = xasprintf("/proc/%d/io", (int)rclone->process.pid);
    const char *line =
        read_file(path, 4096, &counts) < 0 ? NULL : strstr(buffer_text(&counts), "wchar:");
    return line ? strtoll(line + strlen("wchar:"), NULL, 10) : 0;
}

/* rclone counts a chunk as sent once it is in memory, from where a slow line may take minutes. So
 * a transfer that is alone, as it is after a failure, is also judged by what the process writes. */
static bool transfer_goes_on(struct http_call *call)
{
    struct exchange *exchange = CONTAINER_OF(call, struct exchange, call);
    struct rclone *rclone = exchange->rclone;
    if (monotonic_ms() - exchange->looked_at < rclone->patience / 4)
        return !rclone->is_interrupted;
    int64_t sent = bytes_sent(rclone, exchange->transfer);
    int64_t written = bytes_written(rclone);
    exchange->looked_at = monotonic_ms();
    if (sent > exchange->sent ||
        (rclone->calls == 1 && written > exchange->written + BYTES_OF_PROGRESS))
        exchange->moved_at = exchange->looked_at;
    exchange->sent = sent;
    exchange->written = written;
    return goes_on(call);
}

static int perform(struct exchange *exchange, struct error *error)
{
    struct rclone *rclone = exchange->rclone;
    rclone->calls++;
    int result = http_perform(rclone->http, &exchange->call, error);
    rclone->calls--;
    /* Left to run, it could still write beside the next try. */
    if (result == -ECANCELED && !is_in_time(&exchange->call)) {
        rclone->has_stalled = true;
        rclone_interrupt(rclone);
    }
    if (rclone->has_stalled)
        return FAIL(
            error, -ETIMEDOUT,
            "the store has not answered, or taken a byte, for %s (sink.spool.stall.timeout)",
            readable_duration(rclone->patience).text);
    /* Once it has ended, anyone could be answering on its port. */
    if (!rclone_is_running(rclone))
        return FAIL(error, -ECHILD, "rclone has ended");
    return result < 0 ? FAIL(error, result, "cannot talk to rclone: %s", error->message) : 0;
}

int rclone_call_on_bytes(struct rclone *rclone, const char *method, json_t *parameters,
                         int64_t size, json_t **answer, struct error *error)
{
    json_auto_t *own = parameters;
    /* One group for all calls, or rclone keeps statistics for each. */
    json_put(own, "_group", json_text("settlefs"));
    AUTO_FREE char *request = json_line(own);
    struct exchange exchange = exchange_of(rclone, method, request);
    exchange.allowance = size / BYTES_SUMMED_IN_A_MS;
    exchange.transfer = json_get_text(own, "srcRemote", NULL);
    if (exchange.transfer)
        exchange.call.goes_on = transfer_goes_on;
    log_debug("delivery: calling rclone's %s", method);
    rclone->transfers += exchange.transfer != NULL;
    int result = perform(&exchange, error);
    rclone->transfers -= exchange.transfer != NULL;
    AUTO_BUFFER struct buffer response = exchange.answer;
    if (result < 0)
        return result == -ECANCELED ? -E2BIG : result;
    json_auto_t *parsed = json_loads(buffer_text(&response), 0, NULL);
    if (!parsed || exchange.call.status != HTTP_OK) {
        set_redacted(error, json_get_text(parsed, "error", "rclone gave no proper answer"));
        return exchange.call.status == HTTP_NOT_FOUND ? -ENOENT : -EIO;
    }
    if (answer)
        *answer = json_incref(parsed);
    return 0;
}

int rclone_call(struct rclone *rclone, const char *method, json_t *parameters, json_t **answer,
                struct error *error)
{
    return rclone_call_on_bytes(rclone, method, parameters, 0, answer, error);
}

int rclone_read(struct rclone *rclone, const char *path, struct byte_range range,
                bool (*take)(void *context, struct slice bytes), void *context, struct error *error)
{
    AUTO_FREE char *address = xasprintf("[" ALIAS ":]/%s", path);
    const bool has_end = range.size < INT64_MAX - range.offset;
    AUTO_FREE char *bytes =
        has_end ? xasprintf("%" PRId64 "-%" PRId64, range.offset, range.offset + range.size - 1)
                : xasprintf("%" PRId64 "-", range.offset);
    struct exchange exchange = exchange_of(rclone, address, NULL);
    exchange.call.range = has_end || range.offset > 0 ? bytes : NULL;
    exchange.take = take;
    exchange.context = context;
    int result = perform(&exchange, error);
    AUTO_BUFFER struct buffer response = exchange.answer;
    if (result < 0 && result != -ECANCELED)
        return result;
    if (exchange.call.status == (exchange.call.range ? HTTP_PARTIAL : HTTP_OK))
        return 0;
    /* It gives a cause only if it could not find the file. */
    json_auto_t *parsed = json_loads(buffer_text(&response), 0, NULL);
    const char *cause = json_get_text(parsed, "error", NULL);
    if (!cause)
        return FAIL(error, exchange.call.status == HTTP_NOT_FOUND ? -EACCES : -EIO,
                    "cannot read %s: the store does not open it", path);
    const bool is_missing = text_ends_with(cause, ": object not found");
    set_redacted(error, cause);
    return FAIL(error, is_missing ? -ENOENT : -EIO, "cannot read %s: %s", path, error->message);
}
