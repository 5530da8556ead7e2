/* Every output file of a mount, from its first record to its final name. Any thread may call. */
#pragma once

#include "sink/output/output.h"
#include "util/json.h"

struct outputs *outputs_new(struct store *store);
/* Stop the clock and flush first. What could not be finished is left to recovery. */
void outputs_free(struct outputs *outputs);

/* Takes over a file that belongs to no partition, and closes it. */
void outputs_close_file(struct output *output);
/* Has the database synced shortly, so that a new file is known after a power cut. */
void outputs_sync_state_soon(struct outputs *outputs);

/* A writer is any address that stands for one. Here, NULL means every writer there has been. */
int outputs_sync_writer(struct outputs *outputs, const void *writer);
/* Changes the outputs that no one else has written to. */
int outputs_set_owner(struct outputs *outputs, const void *writer, struct owner owner);
/* With `close`, closes the outputs of which it was the last writer. */
void outputs_detach_writer(struct outputs *outputs, const void *writer, size_t attached,
                           bool close);

/* Closes every output and waits until each is final or queued, or has failed. */
int outputs_flush(struct outputs *outputs, struct error *error);
/* Waits for what is closing now: in one local directory, or with NULL in all. True if it waited. */
bool outputs_await(struct outputs *outputs, const char *directory);

/* An object for each output that is not final yet. */
json_t *outputs_describe(struct outputs *outputs);
