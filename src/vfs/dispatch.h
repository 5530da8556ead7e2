/* Sends each request on to the tree's operations or to the sink's. */
#pragma once

#include "vfs/common/vfs.h"

extern const struct fuse_lowlevel_ops filesystem_operations;
