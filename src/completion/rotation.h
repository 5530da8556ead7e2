/* The marks that rotation leaves in a file's name. */
#pragma once

#include <stddef.h>
#include <stdint.h>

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

/* A date suffix, in a form that sorts. */
struct rotation_time {
    int64_t day;  /* as yyyyMMdd, or as it is written if it counts seconds */
    int64_t time; /* as HHmmss; -1 if what follows the day is no time, such as a worker's number */
};

struct rotation_time rotation_time_of(const char *name, struct rotation rotation);
