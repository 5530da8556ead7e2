/* Takes over the outputs of a server that has died, as its shared store has them. Those that were
 * open stay open, less the bytes of any write that it had not committed. */
#pragma once

#include "base/hash.h"
#include "sink/output/append.h"

/* `whole_files` gets the open outputs that belong to no partition, by their keys. */
int resume_outputs(const struct append_parts *parts, struct hash *whole_files);
