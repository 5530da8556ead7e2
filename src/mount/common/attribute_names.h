/* The extended attributes that the mount answers by itself. */
#pragma once

/* For settlefs's own commands, and not listed. Asked of anything but the sink, it gives the time by
 * the mount's clock, 1 in the view or 0 in the mirror, and the state folder, with spaces between.
 */
#define CONTROL_ATTRIBUTE "user.settlefs.control"
/* Likewise: the source, the sink's name, and where its outputs begin, each with a NUL byte. */
#define PLACES_ATTRIBUTE "user.settlefs.places"
/* Flags of `open` that mean nothing to a reader, by which one asks to move no offset. */
#define UNCOUNTED_READS (O_APPEND | O_DSYNC)

#define COMPLETION_PREFIX "user.completion."
#define OVERRIDE_NAME COMPLETION_PREFIX "override"
