#include "cli/cat/origin.h"

#include <linux/limits.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/duration.h"
#include "base/os/mounts.h"
#include "base/records/stamp.h"
#include "base/text.h"
#include "base/time/timespec.h"
#include "cli/client.h"
#include "files/completion/rotation.h"
#include "mount/common/attribute_names.h"
#include "sink/layout.h"

void origin_free(struct log_origin *origin)
{
    free(origin->root);
    free(origin->source);
    free(origin->mount);
    free(origin->sink);
    free(origin->operand);
    free(origin->given);
    free(origin->wanted);
    strings_free(&origin->outputs);
}

char *origin_locate(const struct log_origin *origin, const char *path)
{
    return *path == '/' ? xstrdup(path) : path_join(origin->root, path);
}

char *origin_show(const struct log_origin *origin, const char *log)
{
    const char *below = path_below(origin->given, log);
    if (below)
        return path_join(origin->operand, below);
    if (!origin->sink && origin_is_in_sink(origin, log))
        return xstrdup(log + strlen(UNKNOWN_SOURCE "/"));
    if (origin->is_directory ||
        !text_equals(path_name(origin->operand), path_name(origin->given)) ||
        !path_is_beside(log, origin->given))
        return path_join(origin->mount ? origin->mount : origin->root, log);
    return xasprintf("%.*s%s", (int)(path_name(origin->operand) - origin->operand), origin->operand,
                     path_name(log));
}

bool origin_is_in_sink(const struct log_origin *origin, const char *path)
{
    return path_below(origin->sink ? origin->sink : UNKNOWN_SOURCE, path) != NULL;
}

bool origin_is_covered(const struct log_origin *origin)
{
    return origin->mount && text_equals(origin->root, origin->mount);
}

char *origin_ask(const struct log_origin *origin, const char *path, const char *attribute)
{
    AUTO_FREE char *mounted = origin->mount && *path != '/' ? path_join(origin->mount, path) : NULL;
    return mounted ? client_attribute(mounted, attribute) : NULL;
}

static void read_list(const char *path, const char *name, struct strings *parts)
{
    AUTO_FREE char *value = xcalloc(XATTR_SIZE_MAX + 1, 1);
    const ssize_t size = getxattr(path, name, value, XATTR_SIZE_MAX);
    for (ssize_t at = 0; at < size; at += (ssize_t)strlen(value + at) + 1)
        strings_add(parts, value + at);
}

void origin_ask_list(const struct log_origin *origin, const char *path, const char *attribute,
                     struct strings *parts)
{
    AUTO_FREE char *mounted = origin->mount ? path_join(origin->mount, path) : NULL;
    if (mounted)
        read_list(mounted, attribute, parts);
}

static bool find_status(const struct log_origin *origin, const char *path, struct stat *status)
{
    AUTO_FREE char *located = origin_locate(origin, path);
    return lstat(located, status) == 0;
}

/* Whereas app.1.log ends before app.log does, worker.1.log is written beside worker.log. */
static bool is_behind(const struct log_origin *origin, const char *path, const char *log)
{
    struct stat own;
    struct stat live;
    if (!find_status(origin, log, &live))
        return text_equals(log, origin->wanted);
    return find_status(origin, path, &own) &&
           timespec_ms(own.st_mtim) <= timespec_ms(live.st_mtim) + SECOND;
}

static char *log_by_name(const struct log_origin *origin, const char *path)
{
    const char *name = path_name(path);
    const struct rotation rotation = rotation_of(name);
    AUTO_FREE char *log = log_path(path);
    const bool is_sure = rotation.kind == ROTATION_DATE || path_dated_part(path) ||
                         name_is_tai64n(name) ||
                         (rotation.kind == ROTATION_NUMBER && name[rotation.start] == '.');
    AUTO_FREE char *own = xmemdup(path, (size_t)(name - path) + rotation.plain);
    return xstrdup(is_sure || (!text_equals(log, own) && is_behind(origin, path, log)) ? log : own);
}

/* What logrotate has put in its olddir is of the log one directory up, unless that one is
 * rotated where it is. */
static char *lifted(const struct log_origin *origin, const char *log)
{
    struct stat status;
    AUTO_FREE char *directory = path_directory(log);
    AUTO_FREE char *parent = path_directory(directory);
    AUTO_FREE char *above = path_join(parent, path_name(log));
    AUTO_FREE char *own_first = xasprintf("%s.1", above);
    return xstrdup(*directory && !find_status(origin, log, &status) &&
                           !find_status(origin, own_first, &status) &&
                           find_status(origin, above, &status) && S_ISREG(status.st_mode)
                       ? above
                       : log);
}

char *origin_log_of(const struct log_origin *origin, const char *path)
{
    AUTO_FREE char *live =
        text_ends_with(path, IN_TRANSIT) ? xmemdup(path, strlen(path) - strlen(IN_TRANSIT)) : NULL;
    if (live && (text_equals(live, origin->wanted) || find_status(origin, live, &(struct stat){0})))
        return xstrdup(live);
    AUTO_FREE char *known = origin_ask(origin, path, COMPLETION_PREFIX "log");
    AUTO_FREE char *named = log_by_name(origin, path);
    if (!known || !text_equals(known, path) || text_equals(named, path))
        return xstrdup(known ? known : named);
    AUTO_FREE char *strategy = origin_ask(origin, path, COMPLETION_PREFIX "strategy");
    return xstrdup(strategy && text_equals(strategy, "rotated") ? known : named);
}

static char *without_any_directory(const char *directory)
{
    return text_equals(path_name(directory), ANY_DIRECTORY) ? path_directory(directory)
                                                            : xstrdup(directory);
}

static char *claim_output(const struct log_origin *origin, const char *log)
{
    AUTO_FREE char *directory = path_directory(log);
    AUTO_FREE char *top = without_any_directory(directory);
    const bool is_anywhere = strlen(top) != strlen(directory);
    const char *name = path_name(log);
    if (origin->is_directory)
        return path_below(origin->wanted, top) || (is_anywhere && path_below(top, origin->wanted))
                   ? xstrdup(log)
                   : NULL;
    AUTO_FREE char *wanted = path_directory(origin->wanted);
    AUTO_FREE char *series = log_name(name);
    const char *wanted_name = path_name(origin->wanted);
    const bool is_there = is_anywhere ? path_below(top, wanted) != NULL : text_equals(top, wanted);
    return is_there && (text_equals(name, ANY_NAME) || text_equals(name, wanted_name) ||
                        text_equals(series, wanted_name))
               ? xstrdup(origin->wanted)
               : NULL;
}

char *origin_claim(const struct log_origin *origin, const char *log)
{
    if (text_equals(log, origin->wanted) && !origin->is_directory)
        return xstrdup(log);
    if (origin->sink && origin_is_in_sink(origin, log))
        return claim_output(origin, log);
    AUTO_FREE char *own = lifted(origin, log);
    return text_equals(own, origin->wanted) ||
                   (origin->is_directory && path_below(origin->wanted, own))
               ? xstrdup(own)
               : NULL;
}

static void take_new_mount(struct log_origin *origin)
{
    struct log_origin fresh;
    if (origin_find(origin->operand, &fresh, &(struct error){0}) == 0 && fresh.mount) {
        const struct log_origin old = *origin;
        fresh.cursor_path = old.cursor_path;
        *origin = fresh;
        fresh = old;
    }
    origin_free(&fresh);
}

void origin_renew(struct log_origin *origin, bool may_be_mounted)
{
    AUTO_STRINGS struct strings places = {0};
    if (!origin->mount && may_be_mounted)
        take_new_mount(origin);
    origin_ask_list(origin, "", PLACES_ATTRIBUTE, &places);
    for (size_t i = 2; i < places.count; i++)
        strings_intern(&origin->outputs, places.items[i]);
}

/* Takes the mount's word for its source only where the same files are there. */
static void use_mount(struct log_origin *origin, const char *mountpoint)
{
    AUTO_STRINGS struct strings places = {0};
    AUTO_FREE char *again = NULL;
    read_list(mountpoint, PLACES_ATTRIBUTE, &places);
    if (places.count < 2)
        return;
    origin->mount = xstrdup(mountpoint);
    origin->sink = xstrdup(places.items[1]);
    const bool is_beside = mount_find_by_source(places.items[0], &again) == 0 &&
                           text_equals(again, mountpoint) && access(places.items[0], R_OK) == 0;
    replace_string(&origin->root, is_beside ? places.items[0] : mountpoint);
    replace_string(&origin->source, places.items[0]);
}

bool is_sink_underneath(const char *directory)
{
    AUTO_FREE char *mark = path_join(directory, UNDERNEATH_MARK);
    return access(mark, F_OK) == 0;
}

/* With the mount down, the real sink still tells the source. Outputs may be anywhere in that. */
static void use_sink_underneath(struct log_origin *origin, const char *path)
{
    AUTO_FREE char *sink = xstrdup(path);
    while (*sink && !is_sink_underneath(sink))
        *strrchr(sink, '/') = '\0';
    AUTO_FREE char *source = path_directory(sink);
    if (!*source)
        return;
    replace_string(&origin->root, source);
    replace_string(&origin->source, source);
    origin->sink = xstrdup(path_name(sink));
    strings_add(&origin->outputs, "");
}

static int check_sink(const struct log_origin *origin, struct error *error)
{
    const char *below = path_below(origin->sink, origin->wanted);
    AUTO_FREE char *name = xasprintf(REMOTE_PREFIX "%.*s", (int)strcspn(below, "/"), below);
    AUTO_FREE char *answer = origin_ask(origin, "", name);
    return answer ? FAIL(error, -EREMOTE,
                         "%s: its records go to a sink.destination, which cannot be read back; "
                         "those that a consumer takes to an archive can",
                         origin->operand)
                  : 0;
}

int origin_find(const char *operand, struct log_origin *origin, struct error *error)
{
    AUTO_FREE char *path = NULL;
    AUTO_FREE char *located = NULL;
    AUTO_FREE char *mountpoint = NULL;
    *origin = (struct log_origin){
        .root = xstrdup("/"), .source = xstrdup("/"), .operand = xstrdup(operand)};
    int result = *operand ? path_resolve(operand, &path) : -ENOENT;
    if (result < 0 || !path)
        return FAIL_CODE(error, result, "%s", operand);
    if ((result = client_locate(path, &located, error)) < 0)
        return result;
    if (mount_find(located, &mountpoint, &(uid_t){0}, &(gid_t){0}) == 0)
        use_mount(origin, mountpoint);
    if (!origin->mount)
        use_sink_underneath(origin, path);
    const char *below = origin->mount  ? path_below(origin->mount, located)
                        : origin->sink ? path_below(origin->root, path)
                                       : path + 1;
    origin->given = xstrdup(below ? below : "");
    origin->wanted = xstrdup(origin->given);
    struct stat status;
    const bool is_there = stat(origin->mount ? located : path, &status) == 0;
    if (!is_there && errno != ENOENT)
        return FAIL_CODE(error, last_error(), "%s", operand);
    origin->is_directory = is_there && S_ISDIR(status.st_mode);
    if (is_there && origin_is_in_sink(origin, origin->wanted) && access(located, R_OK) < 0)
        return FAIL_CODE(error, last_error(), "%s", operand);
    if (origin_is_in_sink(origin, origin->wanted))
        return check_sink(origin, error);
    if (is_there && !origin->is_directory && !S_ISREG(status.st_mode))
        return FAIL(error, -EINVAL, "%s is neither a log nor a directory", operand);
    if (is_there && !origin->is_directory) {
        AUTO_FREE char *log = origin_log_of(origin, origin->wanted);
        free(origin->wanted);
        origin->wanted = origin_is_in_sink(origin, log) ? xstrdup(log) : lifted(origin, log);
    }
    return 0;
}
