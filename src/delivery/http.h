/* Calls to a server on loopback, through libcurl. Any thread may call. */
#pragma once

#include <stdint.h>

#include "util/buffer.h"
#include "util/error.h"

struct http;

/* Loads libcurl. Must have succeeded before the rest is used; one caller at a time. */
int http_load(struct error *error);

/* `credentials` are user:password. */
NEVER_NULL struct http *http_new(uint16_t port, const char *credentials);
void http_free(struct http *http);
/* Succeeds with any answer; `accepted` says whether its status was 200. */
int http_post_json(struct http *http, const char *path, const char *json, bool *accepted,
                   struct buffer *body, struct error *error);
