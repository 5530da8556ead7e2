/* The extended attributes that the mount answers by itself. */
#pragma once

/* For settlefs's own commands, and not listed. Asked of anything but the sink, it gives the time by
 * the mount's clock, 1 in the view or 0 in the mirror, and the state folder, with spaces between.
 */
#define CONTROL_ATTRIBUTE "user.settlefs.control"

#define COMPLETION_PREFIX "user.completion."
#define OVERRIDE_NAME COMPLETION_PREFIX "override"
