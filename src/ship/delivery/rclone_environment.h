/* Which of the administrator's variables reach rclone. */
#pragma once

#include <stdbool.h>

/* Of rclone's own, those that name its configuration, or set up a back end, a connection or
 * bandwidth. Any other could change what a copy does, or what rclone prints. */
bool rclone_inherits(const char *setting);
