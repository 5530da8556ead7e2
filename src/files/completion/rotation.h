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
/* With the year last, day and month may be either way round, so only times can order two days. */
bool rotation_may_be_later(const char *name, const char *other);

/* A number that may count a series upwards. */
struct counter {
    size_t start, end, plain; /* of its digits, and as above; `start` is 0 if there is none */
    int number, width;        /* the width is 0 unless it is padded with zeros */
    bool has_separator;
};

struct counter counter_of(const char *name);
/* What a file's number is to consumers, whose names for files never change. */
enum numbering {
    NUMBER_BY_NAME,   /* as rotation_of has it */
    NUMBER_SHIFTS,    /* rotation gave it, and will change it */
    NUMBER_COUNTS_UP, /* it is the file's own */
};

/* The name less all that rotation and compression could have added. */
NEVER_NULL char *log_name(const char *name);
bool is_same_log(const char *name, const char *other);
/* As log_name, for a path, which also loses its dated directories. */
NEVER_NULL char *log_path(const char *path);
/* The same name one directory up, for a rotated file in an undated directory; else NULL. */
char *log_path_above(const char *path);
/* Where the first directory of a path begins that is named after a date; or NULL. */
const char *path_dated_part(const char *path);
/* Whether it is one that svlogd, multilog or s6-log gives to a file that it has finished. */
bool name_is_tai64n(const char *name);
/* Whether its date has a form that only some loggers give, and other programs too. */
bool name_is_loosely_dated(const char *name);
