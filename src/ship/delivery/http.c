#include "ship/delivery/http.h"

#define CURL_DISABLE_TYPECHECK /* its macros would hide the members of `curl` */
#include <curl/curl.h>

#include "base/fatal.h"
#include "base/os/library.h"
#include "base/os/thread.h"

#undef curl_easy_setopt
#undef curl_easy_getinfo

/* Well before rclone closes a connection that is not used. */
#define LONGEST_IDLE_SECONDS 10L

static struct {
    LIBRARY_MEMBER(curl_global_init);
    LIBRARY_MEMBER(curl_easy_init);
    LIBRARY_MEMBER(curl_easy_setopt);
    LIBRARY_MEMBER(curl_easy_perform);
    LIBRARY_MEMBER(curl_easy_getinfo);
    LIBRARY_MEMBER(curl_easy_cleanup);
    LIBRARY_MEMBER(curl_easy_strerror);
    LIBRARY_MEMBER(curl_easy_escape);
    LIBRARY_MEMBER(curl_free);
    LIBRARY_MEMBER(curl_slist_append);
    LIBRARY_MEMBER(curl_slist_free_all);
} curl;

struct http {
    uint16_t port;
    char *credentials;
    struct curl_slist *headers;
    struct mutex lock;
    ARRAY(CURL *) idle; /* each keeps its connection */
};

int http_load(struct error *error)
{
    static const struct library_function functions[] = {
        LIBRARY_FUNCTION(curl, curl_global_init),    LIBRARY_FUNCTION(curl, curl_easy_init),
        LIBRARY_FUNCTION(curl, curl_easy_setopt),    LIBRARY_FUNCTION(curl, curl_easy_perform),
        LIBRARY_FUNCTION(curl, curl_easy_getinfo),   LIBRARY_FUNCTION(curl, curl_easy_cleanup),
        LIBRARY_FUNCTION(curl, curl_easy_strerror),  LIBRARY_FUNCTION(curl, curl_slist_append),
        LIBRARY_FUNCTION(curl, curl_slist_free_all), LIBRARY_FUNCTION(curl, curl_easy_escape),
        LIBRARY_FUNCTION(curl, curl_free),
    };
    int result = library_load("libcurl.so.4", functions, COUNT_OF(functions), error);
    if (result < 0)
        return result;
    CURLcode code = curl.curl_global_init(CURL_GLOBAL_DEFAULT);
    return code == CURLE_OK ? 0 : FAIL(error, -ELIBBAD, "%s", curl.curl_easy_strerror(code));
}

static void add_header(struct http *http, const char *header)
{
    http->headers = curl.curl_slist_append(http->headers, header);
    if (!http->headers)
        log_fatal("out of memory");
}

struct http *http_new(uint16_t port, const char *credentials)
{
    struct http *http = NEW(struct http);
    http->port = port;
    http->credentials = xstrdup(credentials);
    add_header(http, "Content-Type: application/json");
    add_header(http, "Expect:");
    mutex_init(&http->lock, LOCK_HTTP);
    return http;
}

void http_free(struct http *http)
{
    if (!http)
        return;
    for (size_t i = 0; i < http->idle.count; i++)
        curl.curl_easy_cleanup(http->idle.items[i]);
    curl.curl_slist_free_all(http->headers);
    free(http->idle.items);
    free(http->credentials);
    free(http);
}

static CURL *take_client(struct http *http)
{
    GUARD(&http->lock);
    return http->idle.count > 0 ? http->idle.items[--http->idle.count] : curl.curl_easy_init();
}

static void return_client(struct http *http, CURL *client)
{
    GUARD(&http->lock);
    ARRAY_PUSH(&http->idle, client);
}

struct receiver {
    CURL *client;
    struct http_call *call;
};

static void note_status(const struct receiver *receiver)
{
    long *status = &receiver->call->status;
    if (curl.curl_easy_getinfo(receiver->client, CURLINFO_RESPONSE_CODE, status) != CURLE_OK)
        *status = 0;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): libcurl's signature */
static size_t collect(char *bytes, size_t size, size_t count, void *context)
{
    const struct receiver *receiver = context;
    struct http_call *call = receiver->call;
    note_status(receiver);
    return call->take(call, (struct slice){bytes, size * count}) ? size * count : 0;
}

static int check_on(void *context, curl_off_t to_get UNUSED, curl_off_t got UNUSED,
                    curl_off_t to_send UNUSED, curl_off_t sent UNUSED)
{
    struct http_call *call = context;
    return !call->goes_on(call);
}

/* Commands that the daemon starts must not inherit the connection. */
static curl_socket_t open_socket(void *context UNUSED, curlsocktype purpose UNUSED,
                                 struct curl_sockaddr *address)
{
    return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
}

static bool set_request(const struct http *http, struct receiver *receiver)
{
    CURL *client = receiver->client;
    struct http_call *call = receiver->call;
    char *path = curl.curl_easy_escape(client, call->path, 0);
    if (!path)
        return false;
    AUTO_FREE char *url = xasprintf("http://127.0.0.1:%u/%s", http->port, path);
    curl.curl_free(path);
#define SET(option, value) (curl.curl_easy_setopt(client, option, value) == CURLE_OK)
    /* An empty proxy overrides those of the environment, which must not see the password. */
    return SET(CURLOPT_URL, url) && SET(CURLOPT_PROXY, "") && SET(CURLOPT_NOSIGNAL, 1L) &&
           SET(CURLOPT_USERPWD, http->credentials) && SET(CURLOPT_HTTPHEADER, http->headers) &&
           SET(CURLOPT_MAXAGE_CONN, LONGEST_IDLE_SECONDS) &&
           SET(CURLOPT_OPENSOCKETFUNCTION, open_socket) &&
           (call->json ? SET(CURLOPT_POSTFIELDS, call->json) : SET(CURLOPT_HTTPGET, 1L)) &&
           SET(CURLOPT_WRITEFUNCTION, collect) && SET(CURLOPT_WRITEDATA, receiver) &&
           SET(CURLOPT_RANGE, call->range) && SET(CURLOPT_XFERINFOFUNCTION, check_on) &&
           SET(CURLOPT_XFERINFODATA, call) && SET(CURLOPT_NOPROGRESS, 0L);
#undef SET
}

int http_perform(struct http *http, struct http_call *call, struct error *error)
{
    CURL *client = take_client(http);
    if (!client)
        return FAIL(error, -ENOMEM, "libcurl cannot make a client");
    struct receiver receiver = {client, call};
    CURLcode code =
        set_request(http, &receiver) ? curl.curl_easy_perform(client) : CURLE_FAILED_INIT;
    bool was_ended = code == CURLE_WRITE_ERROR || code == CURLE_ABORTED_BY_CALLBACK;
    note_status(&receiver);
    /* Closing its connection later would call back into `call`. */
    if (curl.curl_easy_setopt(client, CURLOPT_NOPROGRESS, 1L) != CURLE_OK)
        log_fatal("libcurl refuses an option");
    return_client(http, client);
    return code == CURLE_OK
               ? 0
               : FAIL(error, was_ended ? -ECANCELED : -EIO, "%s", curl.curl_easy_strerror(code));
}
