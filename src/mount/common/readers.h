/* Answers what `settlefs cat` asks of a mount, for any user. attribute_names.h has the questions.
 */
#pragma once

#include "mount/common/vfs.h"

int readers_answer(fuse_req_t request, struct node *node, const char *name, struct buffer *value);
