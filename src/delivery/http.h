/* Just enough HTTP for rclone's remote control, on loopback. Any thread may call. */
#pragma once

#include <stdint.h>

#include "util/buffer.h"

struct http;

/* `credentials` are user:password in base 64. */
NEVER_NULL struct http *http_new(uint16_t port, const char *credentials);
void http_free(struct http *http);
/* Returns the answer's status, and gives its body. */
int http_post_json(struct http *http, const char *path, const char *json, struct buffer *body);
