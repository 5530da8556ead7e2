/* The operations below sink/. */
#pragma once

#include "mount/common/vfs.h"

/* Borrows `name`. */
struct area sink_area(const char *name);
