/* The marks that rotation leaves in a file's name. */
#pragma once

#include <stddef.h>

enum rotation_kind { ROTATION_NONE, ROTATION_NUMBER, ROTATION_DATE };

/* In `access.log.2.gz`, the suffix is `.2` and the plain name `access.log.2`. A date with a number
 * behind it is one suffix, of the kind ROTATION_DATE. */
struct rotation {
    enum rotation_kind kind;
    size_t start, end; /* of the suffix, with its separator; both `plain` if there is none */
    size_t plain;      /* the length without an extension of compression */
};

struct rotation rotation_of(const char *name);
