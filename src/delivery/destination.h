/* The values of sink.destination. */
#pragma once

#include "util/error.h"

/* The same place as rclone spells it. A message never repeats `destination`, which may hold a
 * secret by mistake. */
int destination_remote(const char *destination, char **remote, struct error *error);
