/* Who is owed which files, and when files are taken away. Never changes once built, so any thread
 * may use it. */
#pragma once

#include <stdatomic.h>
#include <sys/stat.h>

#include "base/unpack.h"
#include "config/config.h"
#include "config/template/template.h"
#include "sink/layout.h"

enum { LONGEST_CONSUMER_NAME = 64 };

enum consumer_kind { CONSUMER_OUTBOX, CONSUMER_COMMAND, CONSUMER_DESTINATION, CONSUMER_SINK };

struct consumer {
    char *name;
    enum consumer_kind kind;
    struct strings match;   /* none: every file */
    struct strings command; /* its program's path absolute */
    int64_t command_timeout;
    int64_t parallel, attempts; /* 0 if not set */
    struct template *directory; /* at the destination; or NULL */
    enum packing packing;
    struct strings convert; /* like `command` */
    char *suffix;           /* with its dot; or NULL */
    char *destination;
    char *sink;       /* its name; or NULL */
    uint64_t archive; /* 0 unless it is one; else stands for its name and destination. Stored */
    bool has_user;
    uid_t user;
};

struct consumer_config {
    atomic_uint references;
    ARRAY(struct consumer) consumers; /* by name */
    struct strings markers; /* the names of success markers, `_SUCCESS` always among them */
    int64_t transfers;      /* at a time, to one destination */
    int64_t stall_timeout;
    bool allows_readable;
    struct retention_config *retention; /* NULL if it is off */
    uint64_t stamp; /* differs if consumer_covers, consumer_config_expiry, the markers or the
                       consumers' names could */
};

/* Usable only if nothing was reported as an error. Starts with one reference. */
NEVER_NULL struct consumer_config *consumer_config_new(const struct config *config,
                                                       struct report *report);
struct consumer_config *consumer_config_hold(struct consumer_config *consumer_config);
void consumer_config_release(struct consumer_config *consumer_config);

/* Objects to a destination in the source, whose copies would be delivered in their turn. */
void consumer_config_check_destinations(const struct consumer_config *consumer_config,
                                        const struct layout_paths *paths, struct report *report);
bool consumer_covers(const struct consumer *consumer, const char *path);
/* The same, or by the path of its log. */
bool consumer_covers_log(const struct consumer *consumer, const char *path, const char *log);
/* Differs if that could. Part of the state's format. */
uint64_t consumer_scope(const struct consumer *consumer);
/* When retention.keep lets a file go that was last modified then; NEVER if it does not. */
int64_t consumer_config_expiry(const struct consumer_config *consumer_config, const char *path,
                               int64_t modified);
/* A bit for each consumer whose match covers it. */
uint64_t consumer_config_covering(const struct consumer_config *consumer_config, const char *path);
/* Whether a consumer or retention could want a file at this path. */
bool consumer_config_concern(const struct consumer_config *consumer_config, const char *path);
/* Differs if what a file there is owed to, or when it expires, could. Never 0. */
uint64_t consumer_config_stamp(const struct consumer_config *consumer_config, const char *path);
/* The expiry as people see it: in whole seconds, and never too early. */
int64_t consumer_config_shown_expiry(const struct consumer_config *consumer_config,
                                     const char *path, int64_t modified);
