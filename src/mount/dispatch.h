/* Checks each request's ids, and sends it on to its node's area. */
#pragma once

#include "mount/common/vfs.h"

extern const struct fuse_lowlevel_ops dispatch_operations;
