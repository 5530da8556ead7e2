/* The files of a log that are on this machine. A mount knows which log a file is of, by what it has
 * seen rotation do; with none, names decide. */
#include "cli/cat/origin.h"

#include <sys/xattr.h>
#include <unistd.h>

#include "base/duration.h"
#include "base/os/mounts.h"
#include "base/os/walk.h"
#include "base/records/stamp.h"
#include "base/text.h"
#include "base/time/timespec.h"
#include "cli/client.h"
#include "files/completion/rotation.h"
#include "files/strategies/series_order.h"
#include "mount/filesystem.h"

void log_file_free(struct log_file *file)
{
    free(file->path);
    close_fd(&file->fd);
    buffer_free(&file->stamp);
    archived_free(file->archived);
}

void found_file_free(struct found_file *found)
{
    free(found->log);
    free(found->path);
    log_file_free(&found->file);
}

/* Adds the parts of a value that has NUL bytes between them. */
static void read_list(const char *path, const char *name, struct strings *parts)
{
    const size_t room = 65536;
    AUTO_FREE char *value = xcalloc(room + 1, 1);
    const ssize_t size = getxattr(path, name, value, room);
    for (ssize_t at = 0; at < size; at += (ssize_t)strlen(value + at) + 1)
        strings_add(parts, value + at);
}

static char *ask_mount(const struct log_origin *origin, const char *path, const char *attribute)
{
    AUTO_FREE char *mounted = origin->mount && *path != '/' ? path_join(origin->mount, path) : NULL;
    return mounted ? client_attribute(mounted, attribute) : NULL;
}

static char *locate(const struct log_origin *origin, const char *path)
{
    return *path == '/' ? xstrdup(path) : path_join(origin->root, path);
}

static bool find_status(const struct log_origin *origin, const char *path, struct stat *status)
{
    AUTO_FREE char *located = locate(origin, path);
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

/* What logrotate has put in its olddir is of the log one directory up. */
static char *lifted(const struct log_origin *origin, const char *log)
{
    struct stat status;
    AUTO_FREE char *directory = path_directory(log);
    AUTO_FREE char *parent = path_directory(directory);
    AUTO_FREE char *above = path_join(parent, path_name(log));
    return xstrdup(*directory && !find_status(origin, log, &status) &&
                           find_status(origin, above, &status) && S_ISREG(status.st_mode)
                       ? above
                       : log);
}

static char *log_of(const struct log_origin *origin, const char *path)
{
    AUTO_FREE char *known = ask_mount(origin, path, COMPLETION_PREFIX "log");
    AUTO_FREE char *named = log_by_name(origin, path);
    if (!known || !text_equals(known, path) || text_equals(named, path))
        return xstrdup(known ? known : named);
    AUTO_FREE char *strategy = ask_mount(origin, path, COMPLETION_PREFIX "strategy");
    return xstrdup(strategy && text_equals(strategy, "rotated") ? known : named);
}

static const char *below_sink(const struct log_origin *origin, const char *path)
{
    return origin->sink ? path_below(origin->sink, path) : NULL;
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
    if (below_sink(origin, log))
        return origin->is_exact ? NULL : claim_output(origin, log);
    AUTO_FREE char *own = lifted(origin, log);
    return text_equals(own, origin->wanted) ||
                   (origin->is_directory && path_below(origin->wanted, own))
               ? xstrdup(own)
               : NULL;
}

/* Takes the mount's word for its source only where the same files are there. */
static void use_mount(struct log_origin *origin, const char *mountpoint, const char *path)
{
    AUTO_STRINGS struct strings places = {0};
    read_list(mountpoint, PLACES_ATTRIBUTE, &places);
    if (places.count < 2)
        return;
    origin->mount = xstrdup(mountpoint);
    origin->sink = xstrdup(places.items[1]);
    origin->may_have_archives = true;
    for (size_t i = 2; i < places.count; i++)
        strings_intern(&origin->outputs, places.items[i]);
    AUTO_FREE char *again = NULL;
    const bool is_beside = mount_find_by_source(places.items[0], &again) == 0 &&
                           text_equals(again, mountpoint) && access(places.items[0], R_OK) == 0;
    replace_string(&origin->root, is_beside ? places.items[0] : mountpoint);
    replace_string(&origin->shown, path_below(mountpoint, path) ? mountpoint : places.items[0]);
}

int origin_find(const char *path, struct log_origin *origin, struct error *error)
{
    AUTO_FREE char *located = NULL;
    AUTO_FREE char *mountpoint = NULL;
    *origin = (struct log_origin){.root = xstrdup("/"), .shown = xstrdup("/")};
    int result = client_locate(path, &located, error);
    if (result < 0)
        return result;
    if (mount_find(located, &mountpoint, &(uid_t){0}, &(gid_t){0}) == 0)
        use_mount(origin, mountpoint, path);
    const char *below = origin->mount ? path_below(origin->mount, located) : path + 1;
    origin->wanted = xstrdup(below ? below : "");
    struct stat status;
    const bool is_there = stat(origin->mount ? located : path, &status) == 0;
    if (!is_there && errno != ENOENT)
        return FAIL_CODE(error, last_error(), "%s", path);
    origin->is_directory = is_there && S_ISDIR(status.st_mode);
    if (is_there && S_ISREG(status.st_mode) && !below_sink(origin, origin->wanted)) {
        AUTO_FREE char *log = log_of(origin, origin->wanted);
        free(origin->wanted);
        origin->wanted = below_sink(origin, log) ? xstrdup(log) : lifted(origin, log);
    }
    return 0;
}

struct search {
    const struct log_origin *origin;
    const char *top;        /* of this walk, if that is absolute; else empty */
    bool wants_plain;       /* and not only the sink's outputs */
    char *series;           /* the log_name of what is wanted */
    struct strings unusual; /* paths that rotation has given, and that do not say so */
    struct found_files *found;
    struct hash seen;
    bool has_raced;
    int result;
    struct error *error;
};

static void note_failure(const char *path, int failure, void *context)
{
    struct search *search = context;
    AUTO_FREE char *below = path_join(search->top, path);
    AUTO_FREE char *located = locate(search->origin, below);
    if (search->result == 0)
        search->result = FAIL_CODE(search->error, failure, "cannot read %s", located);
}

/* A closed directory below one log's is mostly another's, and is no reason to fail. */
static void note_closed(const char *path, int failure, void *context)
{
    const struct search *search = context;
    AUTO_FREE char *own = path_directory(search->origin->wanted);
    if (!is_not_there(failure) && (failure != -EACCES || text_equals(path, own) ||
                                   (search->origin->is_directory && search->wants_plain)))
        note_failure(path, failure, context);
}

static bool may_be_wanted(const struct search *search, const char *path)
{
    const char *name = path_name(path);
    if (search->origin->is_directory)
        return *name != '.';
    AUTO_FREE char *series = log_name(name);
    AUTO_FREE char *twice = log_name(series);
    AUTO_FREE char *plain = xmemdup(path, (size_t)(name - path) + rotation_of(name).plain);
    return text_equals(series, search->series) || text_equals(twice, search->series) ||
           strings_contain(&search->unusual, plain);
}

/* The log that a file is wanted as, or NULL. Fills in what its stamp says. */
static char *identify(const struct search *search, const char *path, int handle,
                      struct log_file *file)
{
    const struct log_origin *origin = search->origin;
    struct stamp stamp;
    if (origin->sink && (origin->is_directory || !search->wants_plain) &&
        stamp_read(handle, &file->stamp, &stamp)) {
        file->output = stamp.output;
        file->may_grow = is_temporary(path) && !name_is_compressed(path_name(path));
        (void)record_rules_load(stamp.rules, &file->rules); /* or they stay the default ones */
        const bool is_in_directory = origin->is_directory && path_below(origin->wanted, path);
        return is_in_directory ? xstrdup(stamp.log) : origin_claim(origin, stamp.log);
    }
    if (!search->wants_plain || is_temporary(path) || !may_be_wanted(search, path))
        return NULL;
    AUTO_FREE char *log = log_of(origin, path);
    char *claimed = origin_claim(origin, log);
    return claimed || !origin->is_directory ? claimed : xstrdup(log);
}

static struct digest digest_of(const struct log_origin *origin, const char *path)
{
    AUTO_FREE char *text =
        origin->may_have_archives ? ask_mount(origin, path, COMPLETION_PREFIX "sha256") : NULL;
    return digest_parse(text ? text : "");
}

static int open_found(struct search *search, int directory, struct found_file *found)
{
    const char *name = path_name(found->path);
    struct log_file *file = &found->file;
    const struct file_id listed = file->status.id;
    found->digest = digest_of(search->origin, found->path);
    file->fd = open_beneath(directory, name, O_RDONLY | O_NONBLOCK | UNCOUNTED_READS);
    int result = file->fd < 0 ? file->fd : file_status_at(file->fd, "", &file->status);
    search->has_raced |= result == -ENOENT || result == -ESTALE ||
                         (result == 0 && !file_id_equals(listed, file->status.id));
    if (result == 0 && search->origin->is_directory && !file->output &&
        !starts_as_text(file->fd, name))
        return -ENOENT;
    return result;
}

static bool visit_file(const char *below, int directory, const struct file_status *status,
                       void *context)
{
    struct search *search = context;
    struct found_file found = {
        .path = path_join(search->top, below),
        .file = {.fd = -1,
                 .status = *status,
                 .rules = record_rules_default(timespec_ms(status->stat.st_mtim))}};
    const bool may_be_output = search->origin->is_directory || !search->wants_plain;
    AUTO_CLOSE int handle = may_be_output ? open_beneath(directory, path_name(below), O_PATH) : -1;
    search->has_raced |= handle == -ENOENT;
    if (!hash_get(&search->seen, hash_text(found.path)))
        found.log = identify(search, found.path, handle, &found.file);
    int result = found.log ? open_found(search, directory, &found) : -ENOENT;
    if (result == 0) {
        found.file.path = locate(search->origin, found.path);
        hash_put(&search->seen, hash_text(found.path), search);
        ARRAY_PUSH(search->found, found);
        return true;
    }
    if (result != -ENOENT && result != -ESTALE)
        note_failure(below, result, search);
    found_file_free(&found);
    return true;
}

struct listed_directory {
    char *path;
    int64_t changed_ns;
};

struct walk {
    struct search search; /* first, since the two share their callbacks */
    ARRAY(struct listed_directory) listed;
};

/* Asks afresh, past the kernel's cache of a mount. */
static int64_t changed_at(const char *path)
{
    struct statx status;
    return statx(AT_FDCWD, path, AT_STATX_FORCE_SYNC, STATX_CTIME, &status) < 0
               ? 0
               : status.stx_ctime.tv_sec * NS_PER_SECOND + status.stx_ctime.tv_nsec;
}

static void visit_directory(const char *below, int fd UNUSED, void *context)
{
    struct walk *walk = context;
    AUTO_FREE char *path = path_join(walk->search.top, below);
    char *located = locate(walk->search.origin, path);
    ARRAY_PUSH(&walk->listed, ((struct listed_directory){located, changed_at(located)}));
}

/* With no mount, a log in /tmp or a home is no reason to look through all below it. */
static bool enters(const char *path, void *context)
{
    const struct search *search = context;
    const struct log_origin *origin = search->origin;
    if (origin->sink && !*search->top && text_equals(path, origin->sink))
        return false;
    if (origin->is_directory || !search->wants_plain)
        return true;
    AUTO_FREE char *own = path_directory(origin->wanted);
    AUTO_FREE char *inside = xasprintf("%s/", path);
    const char *below = path_below(own, path);
    return !below || !strchr(below, '/') || path_dated_part(inside) || is_digit(*path_name(below));
}

static void walk_from(struct walk *walk, const char *path, bool wants_plain)
{
    struct search *search = &walk->search;
    const struct walker walker = {enters, visit_directory, visit_file, note_closed, walk};
    search->top = *path == '/' ? path : "";
    search->wants_plain = wants_plain;
    AUTO_CLOSE int root = checked_fd(
        open(*search->top ? search->top : search->origin->root, O_PATH | O_DIRECTORY | O_CLOEXEC));
    if (root < 0)
        note_closed("", root, search);
    else
        (void)walk_tree(root, *search->top ? "" : path, &walker); /* each failure is noted */
}

static void walk_all(struct walk *walk)
{
    const struct log_origin *origin = walk->search.origin;
    const bool is_in_sink = below_sink(origin, origin->wanted) != NULL;
    AUTO_FREE char *own = path_directory(origin->wanted);
    if (!is_in_sink)
        walk_from(walk, origin->is_directory ? origin->wanted : own, true);
    for (size_t i = 0; i < walk->search.unusual.count; i++) {
        AUTO_FREE char *directory = path_directory(walk->search.unusual.items[i]);
        AUTO_FREE char *located = locate(origin, directory);
        bool is_listed = false;
        for (size_t at = 0; at < walk->listed.count; at++)
            is_listed |= text_equals(walk->listed.items[at].path, located);
        if (!is_listed)
            walk_from(walk, directory, true);
    }
    const bool has_sink = is_in_sink || (origin->is_directory && !*origin->wanted);
    for (size_t i = 0; has_sink && i < origin->outputs.count; i++)
        walk_from(walk, origin->outputs.items[i], false);
}

/* Of a file that was found again, or under two names, the last finding stays. True if those from
 * `first` on have any that is new. */
static bool merge_rounds(struct found_files *found, size_t first)
{
    struct hash later = {0};
    size_t kept = found->count;
    size_t news = 0;
    for (size_t i = found->count; i-- > 0;) {
        struct found_file *file = &found->items[i];
        const uint64_t key = file_id_hash(file->file.status.id);
        if (hash_get(&later, key)) {
            news -= i < first;
            found_file_free(file);
            continue;
        }
        hash_put(&later, key, found);
        news += i >= first;
        found->items[--kept] = *file;
    }
    hash_free_items(&later);
    found->count -= kept;
    if (kept > 0)
        memmove(found->items, found->items + kept, found->count * sizeof *found->items);
    return news > 0;
}

/* A listing can miss a file that is renamed meanwhile, so it counts only if no name has changed. */
static bool end_walk(struct walk *walk, struct strings *directories)
{
    const struct log_origin *origin = walk->search.origin;
    bool is_stable = !walk->search.has_raced;
    strings_free(directories);
    for (size_t i = 0; i < walk->listed.count; i++) {
        const struct listed_directory *directory = &walk->listed.items[i];
        is_stable &= changed_at(directory->path) == directory->changed_ns;
        ARRAY_PUSH(directories, directory->path);
    }
    if (below_sink(origin, origin->wanted) || directories->count == 0)
        strings_intern(directories, origin->root); /* where the first output's may be made */
    free(walk->listed.items);
    hash_free_items(&walk->search.seen);
    return is_stable;
}

int find_here(const struct log_origin *origin, struct found_files *found,
              struct strings *directories, struct error *error)
{
    enum { MOST_LISTINGS = 20 };
    AUTO_FREE char *series = log_name(path_name(origin->wanted));
    AUTO_FREE char *mounted = origin->mount ? path_join(origin->mount, origin->wanted) : NULL;
    int result = 0;
    for (int round = 1; round <= MOST_LISTINGS; round++) {
        struct walk walk = {
            .search = {.origin = origin, .series = series, .found = found, .error = error}};
        if (mounted && !origin->is_directory && !below_sink(origin, origin->wanted))
            read_list(mounted, COMPLETION_PREFIX "unusual", &walk.search.unusual);
        const size_t before = found->count;
        walk_all(&walk);
        strings_free(&walk.search.unusual);
        result = walk.search.result;
        const bool has_news = merge_rounds(found, before);
        /* In a directory that is always busy, a round that adds nothing must do. */
        if (end_walk(&walk, directories) || (round > 1 && !has_news))
            break;
    }
    return result;
}
