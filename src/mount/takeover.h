/* Gives the nodes and handles that the last server left what this one needs to serve them. */
#pragma once

#include "mount/common/vfs.h"

/* Before any request is served. Ends the sink's resumption. */
void take_over(struct vfs *vfs, const struct cells *cells);
