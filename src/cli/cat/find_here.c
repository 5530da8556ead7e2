/* The files of a log that are on this machine. */
#include "cli/cat/found.h"

#include <unistd.h>

#include "base/duration.h"
#include "base/hash.h"
#include "base/os/now.h"
#include "base/os/thread.h"
#include "base/os/walk.h"
#include "base/text.h"
#include "base/time/timespec.h"
#include "files/completion/rotation.h"
#include "mount/common/attribute_names.h"
#include "ship/archive/manifest.h"
#include "sink/follow/log_text.h"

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
    AUTO_FREE char *located = origin_locate(search->origin, below);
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
    AUTO_FREE char *in_transit = xasprintf("%s" IN_TRANSIT, path_name(search->origin->wanted));
    return text_equals(name, in_transit) || text_equals(series, search->series) ||
           text_equals(twice, search->series) || strings_contain(&search->unusual, plain);
}

static char *claim_output(const struct log_origin *origin, const char *path,
                          const struct stamp *stamp, struct log_file *file)
{
    file->place = stamp->place;
    file->stamped_log = hash_text(stamp->log);
    file->may_grow = is_temporary(path) && packing_of_name(path) == PACKING_NONE;
    (void)record_rules_load(stamp->rules, &file->rules); /* or they stay the default ones */
    if (!origin->sink)
        return path_join(UNKNOWN_SOURCE, stamp->log);
    return origin->is_directory && path_below(origin->wanted, path)
               ? xstrdup(stamp->log)
               : origin_claim(origin, stamp->log);
}

/* The log that a file is wanted as, or NULL. Fills in what its stamp says. */
static char *identify(const struct search *search, const char *path, int handle,
                      struct log_file *file)
{
    const struct log_origin *origin = search->origin;
    struct stamp stamp;
    if (handle >= 0 && (origin->sink || path_below(origin->wanted, path)) &&
        stamp_read(handle, &file->stamp, &stamp))
        return claim_output(origin, path, &stamp, file);
    search->found->has_closed_outputs |=
        handle >= 0 && !search->wants_plain && access(fd_path(handle).text, R_OK) < 0;
    if (!search->wants_plain || is_temporary(path) || !may_be_wanted(search, path))
        return NULL;
    AUTO_FREE char *log = origin_log_of(origin, path);
    char *claimed = origin_claim(origin, log);
    return claimed || !origin->is_directory ? claimed : xstrdup(log);
}

/* One that cannot be read counts, so that this is said. */
static bool is_text(int fd)
{
    static const atomic_bool never;
    AUTO_LOG_TEXT struct log_text text = {0};
    char start[512];
    if (log_text_open(&text, fd, &never) < 0)
        return true;
    const ssize_t size = unpacked_read(text.content, start, sizeof start, 0, &(struct error){0});
    /* A power cut can leave NULs behind a line. */
    const char *nul = size > 0 ? memchr(start, '\0', (size_t)size) : NULL;
    return !nul || (nul - start > 8 && nul[-1] == '\n');
}

static struct digest digest_of(const struct log_origin *origin, const char *path)
{
    AUTO_FREE char *text = origin_ask(origin, path, COMPLETION_PREFIX "sha256");
    return digest_parse(text ? text : "");
}

/* Printing those would never end. */
static bool is_written_by_cat(const struct log_origin *origin, const struct found_file *found)
{
    AUTO_FREE char *located = origin_locate(origin, found->path);
    struct stat status;
    const struct stat *own = &found->file.status.stat;
    return (origin->cursor_path && text_equals(located, origin->cursor_path)) ||
           (fstat(STDOUT_FILENO, &status) == 0 && status.st_ino == own->st_ino &&
            status.st_dev == own->st_dev);
}

static int open_found(struct search *search, int directory, struct found_file *found)
{
    const char *name = path_name(found->path);
    struct log_file *file = &found->file;
    const struct file_id listed = file->status.id;
    if (!file->place.output) /* which is known by its place */
        found->digest = digest_of(search->origin, found->path);
    file->fd = open_beneath(directory, name, O_RDONLY | O_NONBLOCK | UNCOUNTED_READS);
    int result = file->fd < 0 ? file->fd : file_status_afresh(file->fd, &file->status);
    search->has_raced |= result == -ENOENT || result == -ESTALE ||
                         (result == 0 && !file_id_equals(listed, file->status.id));
    if (result == 0 && search->origin->is_directory && !file->place.output &&
        (is_written_by_cat(search->origin, found) || !is_text(file->fd)))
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
        found.file.path = origin_locate(search->origin, found.path);
        hash_put(&search->seen, hash_text(found.path), search);
        ARRAY_PUSH(search->found, found);
        return true;
    }
    if (result != -ENOENT && result != -ESTALE)
        note_failure(below, result, search);
    found_file_free(&found);
    return true;
}

int find_output(const struct log_origin *origin, const char *path, struct found_files *found)
{
    const char *below = path_below(origin->root, path);
    AUTO_FREE char *parent = path_directory(path);
    AUTO_CLOSE int directory = checked_fd(open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC));
    struct file_status status;
    int result = directory < 0 ? directory : file_status_at(directory, path_name(path), &status);
    if (result < 0 || !S_ISREG(status.stat.st_mode))
        return result;
    struct error error;
    struct search search = {.origin = origin, .top = "", .found = found, .error = &error};
    (void)visit_file(below ? below : path, directory, &status, &search);
    hash_free_items(&search.seen);
    return search.has_raced ? -ENOENT : search.result;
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
    char *located = origin_locate(walk->search.origin, path);
    const int64_t now_ns = file_time_ns();
    const int64_t changed_ns = changed_at(located);
    /* Times are coarse, so another change in the same tick would not show. */
    walk->search.has_raced |= changed_ns >= now_ns && changed_ns < now_ns + NS_PER_SECOND;
    ARRAY_PUSH(&walk->listed, ((struct listed_directory){located, changed_ns}));
}

/* With no mount, a log in /tmp or a home is no reason to look through all below it. */
static bool enters(const char *path, void *context)
{
    const struct search *search = context;
    const struct log_origin *origin = search->origin;
    if (origin->sink && !*search->top && text_equals(path, origin->sink))
        return false;
    AUTO_FREE char *located = origin_locate(origin, path);
    if (!origin->mount &&
        (is_sink_underneath(located) ||
         (text_equals(path_name(path), MANIFESTS_NAME) && !text_equals(path, origin->wanted))))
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
    const bool is_in_sink = origin_is_in_sink(origin, origin->wanted);
    AUTO_FREE char *own = path_directory(origin->wanted);
    if (!is_in_sink)
        walk_from(walk, origin->is_directory ? origin->wanted : own, true);
    for (size_t i = 0; i < walk->search.unusual.count; i++) {
        AUTO_FREE char *directory = path_directory(walk->search.unusual.items[i]);
        AUTO_FREE char *located = origin_locate(origin, directory);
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

static bool has_lost_its_name(const struct log_file *file)
{
    struct file_status status;
    return file_status_afresh(file->fd, &status) < 0 || status.stat.st_nlink == 0;
}

/* Of a file that was found again, or under two names, the last finding stays. One that only an
 * earlier round found may have been compressed since. True if those from `first` on have any that
 * is new. */
static bool merge_rounds(struct found_files *found, size_t first, bool is_stable)
{
    struct hash later = {0};
    size_t kept = found->count;
    size_t news = 0;
    for (size_t i = found->count; i-- > 0;) {
        struct found_file *file = &found->items[i];
        const uint64_t key = file_id_hash(file->file.status.id);
        const bool is_repeat = hash_get(&later, key);
        news -= is_repeat && i < first;
        if (is_repeat || (i < first && (is_stable || has_lost_its_name(&file->file)))) {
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

/* Where the next directory on the way to it will be made. */
static void add_nearest(const struct log_origin *origin, const char *path,
                        struct strings *directories)
{
    AUTO_FREE char *nearest = origin_locate(origin, path);
    while (*nearest && access(nearest, F_OK) < 0)
        *strrchr(nearest, '/') = '\0';
    strings_intern(directories, *nearest ? nearest : "/");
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
    const bool is_in_sink = origin_is_in_sink(origin, origin->wanted);
    AUTO_FREE char *own =
        origin->is_directory ? xstrdup(origin->wanted) : path_directory(origin->wanted);
    /* In the root, a mount also tells of new places for outputs. */
    add_nearest(origin, is_in_sink ? "" : own, directories);
    for (size_t i = 0; is_in_sink && i < origin->outputs.count; i++)
        add_nearest(origin, origin->outputs.items[i], directories);
    free(walk->listed.items);
    hash_free_items(&walk->search.seen);
    return is_stable;
}

int find_here(const struct log_origin *origin, struct found_files *found, struct error *error)
{
    enum { MOST_LISTINGS = 20 };
    AUTO_FREE char *series = log_name(path_name(origin->wanted));
    int result = 0;
    for (int round = 1; round <= MOST_LISTINGS; round++) {
        struct walk walk = {
            .search = {.origin = origin, .series = series, .found = found, .error = error}};
        if (!origin->is_directory && !origin_is_in_sink(origin, origin->wanted))
            origin_ask_list(origin, origin->wanted, UNUSUAL_ATTRIBUTE, &walk.search.unusual);
        const size_t before = found->count;
        walk_all(&walk);
        strings_free(&walk.search.unusual);
        result = walk.search.result;
        const bool is_stable = end_walk(&walk, &found->directories);
        const bool has_news = merge_rounds(found, before, is_stable);
        /* In a directory that is always busy, a round that adds nothing must do. An output is the
         * same under any name, so for those that is soon enough. */
        const bool is_in_sink = origin_is_in_sink(origin, origin->wanted);
        if (is_stable || (!has_news && round > (is_in_sink ? 1 : MOST_LISTINGS / 4)))
            break;
        sleep_ms(is_in_sink ? 0 : 3);
    }
    return result;
}
