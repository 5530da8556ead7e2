/* Closes the output files that the last mount left. */
#pragma once

#include "sink/output/outputs.h"

/* After `machine_restarted`, a torn end may have been acknowledged, so it is set aside rather than
 * dropped. Returns with the files closing. */
int recover_outputs(struct outputs *outputs, bool machine_restarted, struct error *error);
