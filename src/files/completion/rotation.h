/* The marks that rotation leaves in a file's name. */
#pragma once

#include <stdbool.h>

#include "base/memory.h"

enum rotation_kind { ROTATION_NONE, ROTATION_NUMBER, ROTATION_DATE };

/* In `access.log.2.gz`, the suffix is `.2` and the plain name `access.log.2`. A date with a number
 * behind it is one suffix, of the kind ROTATION_DATE. */
struct rotation {
    enum rotation_kind kind;
    size_t start, end; /* of the suffix, with its separator; both `plain` if there is none */
    size_t plain;      /* the length without an extension of compression */
};

struct rotation rotation_of(const char *name);
/* The same, but `app.1.log` counts too. Only its siblings can tell that from `Xorg.1.log`. */
struct rotation rotation_suspected(const char *name);
/* The name without its suffix and compression. */
NEVER_NULL char *rotation_live_name(const char *name, struct rotation rotation);
/* For two names of the kind ROTATION_DATE. What follows a day orders them only if it is a time of
 * day, and not a worker's number or a port. */
bool rotation_is_later(const char *name, const char *other);
