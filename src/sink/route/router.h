/* Decides where each of one writer's records goes. It touches no file and reads no clock, so the
 * mount and `settlefs route` share it. */
#pragma once

#include "base/time/timestamp.h"
#include "sink/output/append.h"
#include "sink/route/cut.h"
#include "sink/route/fields.h"
#include "sink/route/known_places.h"
#include "sink/route/privacy.h"

#define NOT_TEXT                                                                                   \
    "it holds NUL bytes, as binary files and UTF-16 with no BOM do, so it has no fields"

#define LATE_CAUSE "its window's deadline has passed"

enum outcome { OUTCOME_OK, OUTCOME_LATE, OUTCOME_ERROR, OUTCOME_SKIPPED };

struct identity {
    const char *instance, *hostname;
};

struct route {
    enum outcome outcome;
    bool diverted;       /* to the late or the error directory */
    struct slice record; /* without a BOM that the format skips, and as one line if it is JSON */
    struct slice place;  /* directory, prefix, suffix and any link, each ending in a NUL */
    uint64_t place_hash;
    bool moved;         /* set whenever the outcome or the place may have changed */
    int64_t deadline;   /* of the record's window */
    int64_t closes;     /* the same, or later for a late record that is accepted */
    bool windowed;      /* the template has a time variable */
    struct error cause; /* for OUTCOME_ERROR */
};

struct window {
    int64_t from, end;
};

/* Starts zeroed, then gets router_configure. */
struct router {
    const struct profile *profile;
    char *file, *records_file; /* the second is as records_name gives it */
    bool is_whole;             /* so that templates get the first */
    struct identity identity;
    bool accepts_late; /* whatever the profile says */
    struct fields fields;
    struct buffer joined;
    struct buffer packed_attributes;
    struct slice attributes[MAX_FIELDS];
    struct privacy privacy;
    struct shown_values shown;
    struct route route; /* of the last record */
    /* What was worked out last, since the next record is mostly the same. */
    struct window windows[3]; /* by the outcome that a template is for */
    int64_t placed_period, placed_arrival;
    struct buffer rendered;
    struct known_places known_places; /* only if fields decide */
    struct timestamp_memo time_memo;
    struct buffer time_text;
    int64_t time, time_read_at;
};

/* `file` is the path written, below its sink. Keeps a header that suits the new profile. */
void router_configure(struct router *router, const struct profile *profile, const char *file,
                      struct identity identity);
void router_set_attributes(struct router *router, struct slice packed);
void router_free(struct router *router);
/* About how much memory it keeps only to save time, and freeing that. */
size_t router_footprint(const struct router *router);
void router_trim(struct router *router);

/* Each leaves its answer in router->route, until the router is next used. */
void router_route(struct router *router, const struct cut *cut, int64_t now);
/* These two are for what has no fields. */
void router_route_header(struct router *router, int64_t now);
void router_route_whole(struct router *router, int64_t now);
void router_set_aside(struct router *router, const char *cause, int64_t now);
