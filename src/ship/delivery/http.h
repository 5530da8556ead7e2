/* Calls to a server on loopback, through libcurl. Any thread may call. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

struct http;

/* Loads libcurl. Must have succeeded before the rest is used; one caller at a time. */
int http_load(struct error *error);

/* `credentials` are user:password. */
NEVER_NULL struct http *http_new(uint16_t port, const char *credentials);
void http_free(struct http *http);

struct http_call {
    const char *path; /* is escaped here */
    const char *json; /* to post; NULL for a GET */
    /* Each may end the call, which then fails with ECANCELED. The second is asked every second. */
    bool (*take)(struct http_call *call, struct slice bytes);
    bool (*goes_on)(struct http_call *call);
    long status;       /* of the answer, from its first byte on */
    const char *range; /* FIRST-LAST or FIRST-; or NULL */
};

/* Succeeds with any answer. */
int http_perform(struct http *http, struct http_call *call, struct error *error);
