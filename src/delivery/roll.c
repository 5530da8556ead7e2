#include "delivery/roll.h"

#include <inttypes.h>

#include "os/files.h"
#include "util/heap.h"
#include "util/text.h"

int roll_read(struct roll *roll, struct error *error)
{
    return contact_list(roll->contact, roll->folder, &roll->names, error);
}

/* NEVER if it is another's. */
static int64_t time_in(const char *name, const char *host)
{
    size_t length = strlen(host);
    return text_starts_with(name, host) && name[length] == '@'
               ? strtoll(name + length + 1, NULL, 10)
               : NEVER;
}

int64_t roll_time_of(const struct roll *roll, const char *host)
{
    int64_t earliest = NEVER; /* a host has two while it signs anew */
    for (size_t i = 0; i < roll->names.count; i++)
        earliest = MIN(earliest, time_in(roll->names.items[i], host));
    return earliest == NEVER ? 0 : earliest;
}

int roll_sign(const struct roll *roll, const char *host, int64_t time, struct error *error)
{
    struct contact *contact = roll->contact;
    AUTO_FREE char *name = xasprintf("%s@%" PRId64, host, time);
    AUTO_FREE char *path = path_join(roll->folder, name);
    int result =
        strings_contain(&roll->names, name) ? 0 : contact->calls->put_empty(contact, path, error);
    for (size_t i = 0; result == 0 && i < roll->names.count; i++) {
        AUTO_FREE char *old = path_join(roll->folder, roll->names.items[i]);
        if (time_in(roll->names.items[i], host) != NEVER && !text_equals(old, path))
            result = contact->calls->remove(contact, old, error);
    }
    return result;
}
