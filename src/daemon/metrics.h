/* A mount's status in the text format of Prometheus. */
#pragma once

#include "util/buffer.h"
#include "util/json.h"

void metrics_format(json_t *status, struct buffer *out);
