/* The extended attributes that the mount answers by itself. */
#pragma once

#include <fcntl.h>
#include <sys/inotify.h>

/* For settlefs's own commands, and not listed. Asked of anything but the sink, it gives the time by
 * the mount's clock, 1 in the view or 0 in the mirror, and the state folder, with spaces between.
 */
#define CONTROL_ATTRIBUTE "user.settlefs.control"
#define COMPLETION_PREFIX "user.completion."
#define OVERRIDE_NAME COMPLETION_PREFIX "override"

/* The rest are for `settlefs cat`, and not listed either. */
#define READING_PREFIX "user.settlefs.reading."
/* The source, the sink's name, and where its outputs begin, each with a NUL byte. */
#define PLACES_ATTRIBUTE READING_PREFIX "places"
/* With a directory of the sink behind it: there if that one's records go to a store. */
#define REMOTE_PREFIX READING_PREFIX "remote."
/* With LOG.SEQUENCE.AFTER behind it, in hexadecimal: as sequence_describe. Only root and the
 * mounting user learn of another sequence than the one that they name. */
#define SEQUENCE_PREFIX READING_PREFIX "sequence."
/* With an output's id behind it, in hexadecimal: how many of its bytes no crash of the server will
 * take back. There while it is not finished. */
#define COMMITTED_PREFIX READING_PREFIX "committed."
/* Of a log's live file: the paths of its files that are not named after it, each with a NUL. */
#define UNUSUAL_ATTRIBUTE READING_PREFIX "unusual"
/* Of a file: when the last of its log's earlier files was written that an archive has, in ms. */
#define EARLIER_ATTRIBUTE READING_PREFIX "earlier"
/* Flags of `open` that mean nothing to a reader, by which one asks to move no offset. */
#define UNCOUNTED_READS (O_APPEND | O_DSYNC)

/* Asked of a directory in the mirror, it watches that one in the source, and
 * gives the watch's number. A token in hexadecimal, a dot and flags follow the prefix. The first
 * step makes an inotify instance, and the last passes it to WATCH_ADDRESS and the token. ECANCELED
 * if the server has lost the earlier steps, and EREMOTE where inotify would miss writers. */
#define WATCH_PREFIX READING_PREFIX "watch."
#define WATCH_ADDRESS "settlefs-watch-"
enum { WATCH_FIRST = 'f', WATCH_LAST = 'l' };
#define WATCHED_EVENTS                                                                             \
    (IN_MODIFY | IN_CLOSE_WRITE | IN_ATTRIB | IN_CREATE | IN_DELETE | IN_MOVE | IN_MOVE_SELF |     \
     IN_ONLYDIR)
