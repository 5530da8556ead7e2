/* The interface of a settlefs completion strategy, built in or loaded as a plug-in.
 *
 * A plug-in is a shared object that ends with SETTLEFS_STRATEGY(...). Build it with
 *     cc -shared -fPIC $(pkg-config --cflags settlefs) mine.c -o mine.so
 *
 * Threads. `configure` runs once for each rule that names the strategy, at mount and at every
 * reload, while earlier instances may still be in use. `should_complete` and `should_attempt_read`
 * run on many threads at once, for the same instance and even the same file, so whatever they
 * change needs the plug-in's own lock. `release` runs after an instance's last call, on any thread.
 * A program is waiting on each call: be quick, and never touch a path below the mount point.
 *
 * Compatibility. These structs only ever grow at their ends, so a plug-in keeps working with later
 * releases. One built for a later SETTLEFS_API_VERSION is refused.
 *
 * Times are milliseconds since 1970 UTC. Pointers that settlefs passes last only for the call. */
#ifndef SETTLEFS_STRATEGY_H
#define SETTLEFS_STRATEGY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define SETTLEFS_EXPORT extern "C" __attribute__((visibility("default")))
#else
#define SETTLEFS_EXPORT extern __attribute__((visibility("default")))
#endif

#define SETTLEFS_API_VERSION 1
#define SETTLEFS_NEVER INT64_MAX

/* The configuration as one rule sees it. A plug-in's own keys start with "completion.plugin.". */
struct settlefs_settings {
    /* The value as text; NULL if the key is not set. */
    const char *(*text)(const struct settlefs_settings *settings, const char *key);
    /* One of settlefs's own keys as a number: a count, milliseconds, or a choice's position. */
    int64_t (*number)(const struct settlefs_settings *settings, const char *key);
    /* Tell the user about `key`, which may be NULL. `fail` returns -1, for `configure` to return.
     */
    void (*warn)(const struct settlefs_settings *settings, const char *key, const char *message);
    int (*fail)(const struct settlefs_settings *settings, const char *key, const char *message);
};

struct settlefs_file {
    const char *path; /* below the source, with no leading slash */
    const char *name;
    int directory; /* the file's directory, for *at calls; negative if it does not exist */
    int64_t size;
    int64_t modified;
    int64_t now;       /* the mount's clock, which may be rehearsed */
    int64_t offset;    /* bytes read so far */
    int64_t last_read; /* SETTLEFS_NEVER if no read has counted */
    bool read_to_end;
    bool published;   /* the sink gave it its final name */
    uint64_t listing; /* the same for files judged in one pass over a directory; else 0 */
    /* Opens the file for reading, without moving its offset. Returns a descriptor, which the caller
     * closes, or a negative errno. */
    int (*open)(const struct settlefs_file *file);
    /* Whether a file of this name in the same directory would fall under the same rule, and pass
     * its filters on names. */
    bool (*same_rule)(const struct settlefs_file *file, const char *name);
};

enum settlefs_state { SETTLEFS_PENDING, SETTLEFS_COMPLETED, SETTLEFS_INVALID };

/* For events and on.completed, a file is judged again when it changes, is closed or is read to its
 * end, and when it falls due. These ask for more. */
enum settlefs_dependency {
    SETTLEFS_NAMES_BESIDE = 1,  /* when a name in its directory comes or goes */
    SETTLEFS_WRITES_BESIDE = 2, /* when a file in its directory is written */
};

/* Arrives as PENDING, with no due time, reason or dependency. */
struct settlefs_verdict {
    enum settlefs_state state;
    int64_t due;         /* when time alone completes, or completed, the file; or SETTLEFS_NEVER */
    unsigned depends_on; /* bits of enum settlefs_dependency */
    bool lasting;        /* COMPLETED, and no write can undo that; lets the kernel cache a second */
    char reason[512];    /* one sentence for a person */
};

struct settlefs_strategy {
    size_t size;          /* set by SETTLEFS_STRATEGY */
    unsigned api_version; /* likewise */
    const char *name;     /* shown in user.completion.strategy */
    /* Optional. Returns 0, or -1 with nothing left to release. */
    int (*configure)(const struct settlefs_settings *settings, void **instance);
    void (*should_complete)(void *instance, const struct settlefs_file *file,
                            struct settlefs_verdict *verdict);
    /* Optional. Replaces the usual answer of user.completion.should_read. */
    bool (*should_attempt_read)(void *instance, const struct settlefs_file *file);
    /* Optional. */
    void (*release)(void *instance);
};

#define SETTLEFS_STRATEGY_FIELDS(...)                                                              \
    {                                                                                              \
        .size = sizeof(struct settlefs_strategy), .api_version = SETTLEFS_API_VERSION, __VA_ARGS__ \
    }

/* SETTLEFS_STRATEGY(.name = "mine", .should_complete = should_complete); */
#define SETTLEFS_STRATEGY(...)                                                                     \
    SETTLEFS_EXPORT const struct settlefs_strategy settlefs_plugin;                                \
    const struct settlefs_strategy settlefs_plugin = SETTLEFS_STRATEGY_FIELDS(__VA_ARGS__)

#endif
