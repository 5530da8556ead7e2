/* A mount's status in the text format of Prometheus. */
#pragma once

#include "base/buffer.h"
#include "base/json.h"

void metrics_format(json_t *status, struct buffer *out);
