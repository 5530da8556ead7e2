/* The extended attributes that the mount answers by itself. */
#pragma once

#include <sys/inotify.h>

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

/* Likewise for commands: asked of a directory in the mirror, it watches that one in the source, and
 * gives the watch's number. A token in hexadecimal, a dot and flags follow the prefix. The first
 * step makes an inotify instance, and the last passes it to WATCH_ADDRESS and the token. ECANCELED
 * if the server has lost the earlier steps, and EREMOTE where inotify would miss writers. */
#define WATCH_PREFIX "user.settlefs.watch."
#define WATCH_ADDRESS "settlefs-watch-"
enum { WATCH_FIRST = 'f', WATCH_LAST = 'l' };
#define WATCHED_EVENTS                                                                             \
    (IN_MODIFY | IN_CLOSE_WRITE | IN_ATTRIB | IN_CREATE | IN_DELETE | IN_MOVE | IN_MOVE_SELF |     \
     IN_ONLYDIR)
