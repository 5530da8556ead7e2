/* Brings one file to its final remote name: whole, once, and over nobody's file. It may be repeated
 * after a failure or a crash. What it finds at the store counts as the file only if its bytes are.
 *
 * A file whose name is taken or reserved gets another. The sink's have a `unique_name` for that,
 * with a UUID. Any other gets its id, and if need be its digest too, before its extension. */
#pragma once

#include "base/sha256.h"
#include "ship/delivery/remote_store.h"

enum upload_kind { UPLOAD_FILE, UPLOAD_MARKER, UPLOAD_NO_MARKER };

/* Borrows all but `place`. */
struct upload {
    enum upload_kind kind;
    struct upload_source source;
    const char *directory, *name;
    const char *state_path; /* the mount's */
    /* No one else gives it, so a torn upload there is replaced. It may be `name`, or NULL. With it,
     * even an equal file under `name` is another's, unless an upload has begun there. */
    const char *unique_name;
    uint64_t id;          /* without that */
    const char *consumer; /* likewise */
    struct digest origin; /* of what it was made from, if that may give other bytes next time */

    /* The path under which an upload may have begun, as last noted; or NULL. The file may have been
     * renamed, compressed, unpacked or made anew since, so the next two say what was sent then. */
    const char *begun;
    int64_t begun_size;
    struct digest begun_digest; /* need not be known */
    bool has_uuid;              /* in `name`, which then needs no reservation */
    bool is_first_try;          /* by this mount or another; false if that is not known */
    /* Makes `begun` durable for a name in `directory`, before a byte is sent. */
    int (*note_begun)(const struct upload *upload, const char *name, struct error *error);
    void *context;

    bool is_contested; /* upload_run's own: another mount may be sending to `name` */
    char *place; /* after a success, where it is below the destination; the caller's to free */
    struct digest found; /* of the `begun_size` bytes there, if those are not the source's */
};

int upload_run(struct remote_store *store, struct upload *upload, struct error *error);
/* Of the bytes of an open file, as they are stored. */
int upload_digest(int fd, const atomic_bool *stopping, struct digest *digest);
