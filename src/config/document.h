/* A configuration file as a JSON object, whichever form it was written in. */
#pragma once

#include "base/json.h"
#include "config/report.h"

enum { DOCUMENT_MAX_SIZE = 1024 * 1024 };

/* Reads flat JSON, a Kafka Connect connector file or Java properties. NULL if none fits. */
json_t *document_parse(const char *name, struct slice text, struct report *report);
json_t *document_read(const char *path, struct report *report);
/* The object that has the keys, borrowed: a connector file may wrap it. Both take NULL. */
json_t *document_keys(json_t *document);
bool document_is_connector(const json_t *document);
