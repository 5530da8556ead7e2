/* The mirror: the source, read-write, with completion attributes. */
#pragma once

#include "mount/common/vfs.h"

extern const struct area mirror_area;
