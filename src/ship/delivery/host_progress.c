#include "ship/delivery/host_progress.h"

#include <inttypes.h>

#include "base/heap.h"
#include "base/os/files.h"
#include "base/text.h"

int host_progress_read(struct host_progress *progress, struct error *error)
{
    return remote_store_list(progress->store, progress->folder, &progress->names, error);
}

/* NEVER if it is another's. */
static int64_t time_in(const char *name, const char *host)
{
    size_t length = strlen(host);
    return text_starts_with(name, host) && name[length] == '@'
               ? strtoll(name + length + 1, NULL, 10)
               : NEVER;
}

int64_t host_progress_time_of(const struct host_progress *progress, const char *host)
{
    int64_t earliest = NEVER; /* a host has two while it signs anew */
    for (size_t i = 0; i < progress->names.count; i++)
        earliest = MIN(earliest, time_in(progress->names.items[i], host));
    return earliest == NEVER ? 0 : earliest;
}

int host_progress_write(const struct host_progress *progress, const char *host, int64_t time,
                        struct error *error)
{
    struct remote_store *store = progress->store;
    AUTO_FREE char *name = xasprintf("%s@%" PRId64, host, time);
    AUTO_FREE char *path = path_join(progress->folder, name);
    int result = strings_contain(&progress->names, name)
                     ? 0
                     : store->calls->put_empty(store, path, NULL, error);
    for (size_t i = 0; result == 0 && i < progress->names.count; i++) {
        AUTO_FREE char *old = path_join(progress->folder, progress->names.items[i]);
        if (time_in(progress->names.items[i], host) != NEVER && !text_equals(old, path))
            result = store->calls->remove(store, old, error);
    }
    return result;
}
