/* Copies a file, compressing it on the way if asked to. */
#pragma once

#include "config/keys.h"

/* Reads `from` from its start, and writes at the position of `to`. */
int compress_file(int from, int to, enum compression compression);
