/* Where a mount is. */
#pragma once

/* An empty directory in the real sink, which says that settlefs keeps that. */
#define UNDERNEATH_MARK ".settlefs"

/* Borrowed. Paths are absolute and hold no link. */
struct layout_paths {
    int source;
    const char *source_path, *mountpoint;
    const char *completed_name, *sink_name;
    const char *outbox_name; /* taken only while there are consumers */
};
