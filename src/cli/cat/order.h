/* The order of a log's files: that of their last change, unless `touch` or a copy has upset it. */
#pragma once

#include "cli/cat/found.h"

/* Puts those of one log together, the oldest first. */
void found_files_sort(struct found_files *found);
