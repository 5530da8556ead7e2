/* Closes the output files that the last mount left. */
#pragma once

#include "sink/output/strays.h"

/* Goes on with a row as the last mount would have, and takes it over. */
void recover_output(const struct append_parts *parts, struct output_row *row);
/* After `machine_restarted`, a torn end may have been acknowledged, so it is set aside rather than
 * dropped. `stranded` counts the strays that were left alone. Returns with the files closing. */
int recover_outputs(const struct append_parts *parts, const struct stray_roots *roots,
                    bool machine_restarted, size_t *stranded);
