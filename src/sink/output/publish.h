/* The steps that give a closed output file its final name. Each may be repeated after a failure or
 * a crash, and none loses or doubles anything. */
#pragma once

#include "sink/output/file.h"

enum publish_result {
    PUBLISH_DONE,
    PUBLISH_NEEDS_COPY, /* to be compressed, or rescued from where it cannot be renamed */
};

/* Syncs, and renames or queues. If `length` is not negative, first cuts the file to it. */
int publish(struct store *store, struct output_file *file, int64_t length);
/* The slow step. Call publish again afterwards. */
int publish_copy(struct store *store, struct output_file *file);
