/* Takes over the outputs of a server that has died, as its ledger has them. Those that were open
 * stay open, less the bytes of any write that it had not committed. */
#pragma once

#include "sink/output/append.h"
#include "util/hash.h"

/* `whole_files` gets the open outputs that belong to no partition, by their keys. */
int resume_outputs(const struct append_parts *parts, struct hash *whole_files);
