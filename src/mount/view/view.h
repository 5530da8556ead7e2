/* A view: the source's directories with only some of their files. Files can be read, removed and
 * moved out, and there is no way in. A mount may have several. */
#pragma once

#include "mount/common/vfs.h"

struct view;

/* Adds to `vfs` an area of the completed files. Borrows `name`. */
int view_new(struct vfs *vfs, const char *name, struct database *database, struct view **view);
void view_free(struct view *view);
