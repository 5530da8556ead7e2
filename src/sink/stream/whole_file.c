#include "sink/stream/whole_file.h"

#include <unistd.h>

#include "base/os/log.h"
#include "base/text.h"
#include "base/units.h"
#include "base/unpack.h"
#include "sink/route/label.h"
#include "sink/stream/contents.h"

/* A router that is set up for one file. */
struct planner {
    struct profiles *profiles;
    struct router router;
    const struct origin *origin;
    const char *name;
};

static struct log_limit refusals;

#define LARGEST_BOOKKEEPING MIB

static bool has_staging_suffix(const char *name)
{
    return text_ends_with(name, ".part") || text_ends_with(name, ".partial") ||
           text_ends_with(name, ".filepart") || text_ends_with(name, ".tmp");
}

bool is_staging_name(const char *name)
{
    return name[0] == '.' || has_staging_suffix(name);
}

bool may_be_bookkeeping(const char *name, int64_t size)
{
    return name[0] == '.' && !has_staging_suffix(name) && !text_ends_with(name, ".log") &&
           size <= LARGEST_BOOKKEEPING;
}

static void planner_free(struct planner *planner)
{
    router_free(&planner->router);
    profiles_release(planner->profiles);
}

#define AUTO_PLANNER __attribute__((cleanup(planner_free)))

static struct planner plan(const struct whole_file *file, const struct origin *origin)
{
    struct planner planner = {.origin = origin, .name = path_name(origin->path)};
    routes_configure(file->routes, origin->path, &planner.router, &planner.profiles);
    router_set_attributes(&planner.router, origin->attributes);
    planner.router.accepts_late = file->accepts_late;
    return planner;
}

static int follow_route(struct whole_file *file, const struct planner *planner, bool keep_marker)
{
    const struct output_policy *policy = &planner->router.profile->output;
    const struct route *route = &planner->router.route;
    const char *name = planner->name;
    bool plain = route->outcome == OUTCOME_ERROR || packing_of_name(name) != PACKING_NONE;
    const struct aim aim = {.destination = policy->destination,
                            .directory = route->place.data,
                            .name = name,
                            .split = path_extension(name),
                            .compression = plain ? COMPRESSION_NONE : policy->compression,
                            .marker = route->diverted ? NULL : policy->marker,
                            .deadline = route->deadline};
    struct buffer *label = &output_row(file->output)->label;
    label->size = 0;
    if (route->diverted)
        label_make(planner->origin, route, (struct slice){0}, true, label);
    return output_aim(file->output, &aim, keep_marker);
}

static int close_directories(struct whole_file *file, const struct planner *planner, uid_t spender)
{
    return output_dirs_close(routes_parts(file->routes)->dirs, &planner->router.privacy.closed,
                             output_row(file->output)->final_directory, spender);
}

/* Aims it at its own directory, and makes that. On failure the route has the cause. */
static int aim_at_own_directory(struct whole_file *file, struct planner *planner, uid_t spender)
{
    const struct output_row *row = output_row(file->output);
    struct route *route = &planner->router.route;
    router_route_whole(&planner->router, file->began);
    if (route->outcome == OUTCOME_ERROR)
        return -EINVAL;
    int result = follow_route(file, planner, false);
    if (result == 0)
        result = close_directories(file, planner, spender);
    if (result == 0 && !row->destination) {
        AUTO_CLOSE int directory =
            output_dirs_make(routes_parts(file->routes)->dirs, row->final_directory, spender);
        result = MIN(directory, 0);
    }
    return result < 0
               ? FAIL_CODE(&route->cause, result, "cannot write in \"%s\"", row->final_directory)
               : 0;
}

static int create(struct whole_file *file, const struct origin *origin)
{
    AUTO_PLANNER struct planner planner = plan(file, origin);
    struct output_row *row = output_row(file->output);
    bool awaits_name = is_staging_name(planner.name) &&
                       (template_needs(planner.router.profile->directory) & NEEDS_FILE_NAME);
    int result = !file->staged && !awaits_name ? aim_at_own_directory(file, &planner, origin->user)
                                               : -EINVAL;
    if (result == -EROFS || result == -ENOSPC)
        return result;
    if (result == 0 && !row->destination)
        row->directory = xstrdup(row->final_directory);
    router_set_aside(&planner.router, "it was still being written when the mount ended",
                     file->began);
    result = follow_route(file, &planner, true);
    if (result == 0) /* now, since a crash would send it there */
        (void)close_directories(file, &planner, origin->user); /* else it cannot go there either */
    return result < 0 ? result : output_create(file->output, NULL, NULL);
}

uint64_t whole_file_key(const struct whole_file *file)
{
    return output_key(file->output);
}

void whole_file_put(const struct whole_file *file, struct transaction *transaction)
{
    uint64_t key = whole_file_key(file);
    TRANSACTION_PUT_WITH(transaction, shared_key_of(SHARED_WHOLE, key),
                         (&(struct shared_whole){.failed_at = file->failed_at,
                                                 .staged = file->staged,
                                                 .start = file->start,
                                                 .filled = file->filled,
                                                 .is_grown = file->is_grown,
                                                 .is_mapped = file->is_mapped}),
                         text_or_none(file->cause));
    TRANSACTION_PUT(transaction, shared_key_of(SHARED_EXTENT, key),
                    (&(struct shared_extent){.size = file->size, .deadline = file->began}));
    TRANSACTION_PUT(transaction, shared_key_of(SHARED_PARTITION, key), &(char){0});
}

struct whole_file *whole_file_resume(struct routes *routes, const struct origin *origin,
                                     uint64_t key)
{
    const struct routes_options *parts = routes_parts(routes);
    struct output *output = outputs_take_resumed(parts->outputs, key);
    if (!output) {
        shared_store_delete(parts->shared_store, shared_key_of(SHARED_WHOLE, key));
        return NULL;
    }
    struct shared_whole own;
    struct shared_extent bytes;
    struct shared_record shared;
    SHARED_STORE_READ(parts->shared_store, shared_key_of(SHARED_WHOLE, key), &own, &shared);
    SHARED_STORE_READ(parts->shared_store, shared_key_of(SHARED_EXTENT, key), &bytes, NULL);
    struct whole_file *file = NEW(struct whole_file);
    *file = (struct whole_file){.routes = routes,
                                .output = output,
                                .size = bytes.size,
                                .began = bytes.deadline,
                                .staged = own.staged,
                                .start = own.start,
                                .filled = own.filled,
                                .is_grown = own.is_grown,
                                .is_mapped = own.is_mapped,
                                .failed_at = own.failed_at};
    replace_string(&file->cause, shared.texts[0].data);
    /* To hold its directory's marker back again. Sending aims it anew, and reports failures. */
    AUTO_PLANNER struct planner planner = plan(file, origin);
    if (!file->staged && planner.router.profile->output.marker) {
        router_route_whole(&planner.router, file->began);
        (void)follow_route(file, &planner, false);
    }
    return file;
}

static void forget_and_free(struct whole_file *file)
{
    shared_store_delete(routes_parts(file->routes)->shared_store,
                        shared_key_of(SHARED_WHOLE, whole_file_key(file)));
    output_release(file->output);
    free(file->cause);
    free(file);
}

void whole_file_hand_over(struct whole_file *file)
{
    AUTO_TRANSACTION struct transaction transaction = {0};
    output_forget(&transaction, whole_file_key(file));
    shared_store_commit(routes_parts(file->routes)->shared_store, &transaction);
    output_leave_marker(file->output, false);
    forget_and_free(file);
}

void whole_file_discard(struct whole_file *file)
{
    output_discard(file->output);
    forget_and_free(file);
}

int whole_file_new(struct routes *routes, const struct origin *origin, bool staged,
                   struct whole_file **file)
{
    const struct routes_options *parts = routes_parts(routes);
    struct whole_file *made = NEW(struct whole_file);
    *made = (struct whole_file){.routes = routes,
                                .output =
                                    outputs_new_output(parts->outputs, origin->owner, origin->user),
                                .began = clock_now(parts->clock),
                                .staged = staged,
                                .failed_at = -1};
    int result = create(made, origin);
    if (result < 0) {
        log_limited(&refusals, "cannot store %s: %s", origin->path, error_text(result));
        whole_file_hand_over(made); /* there is no file */
        return result;
    }
    *file = made;
    return 0;
}

struct pin {
    struct output *output;
    int fd;
};

static struct pin pin(const struct whole_file *file)
{
    int fd = output_pin(file->output);
    return (struct pin){file->output, fd == -ESTALE ? -EIO : fd};
}

static void unpin(struct pin *pinned)
{
    if (pinned->fd >= 0)
        output_unpin(pinned->output);
}

#define AUTO_UNPIN __attribute__((cleanup(unpin)))

static size_t size_without_last_nuls(struct slice bytes)
{
    while (bytes.size > 0 && !bytes.data[bytes.size - 1])
        bytes.size--;
    return bytes.size;
}

/* How many of `size` bytes at `offset` lie before the file. */
static size_t count_before_start(const struct whole_file *file, size_t size, int64_t offset)
{
    return offset < file->start ? MIN(size, (size_t)(file->start - offset)) : 0;
}

int whole_file_write(struct whole_file *file, uid_t user, struct slice bytes, int64_t offset)
{
    /* A mapping writes whole pages, and so gives back the NULs that it has read. */
    const size_t before = count_before_start(file, bytes.size, offset);
    if (size_without_last_nuls((struct slice){bytes.data, before}) > 0) {
        whole_file_reject(file, "a part that had been published was written again");
        return -ESPIPE;
    }
    if (before > 0 && before == bytes.size)
        return 0;
    bytes = slice_from(bytes, before);
    offset += (int64_t)before - file->start;
    AUTO_UNPIN struct pin pinned = pin(file);
    int64_t size = MAX(file->size, offset + (int64_t)bytes.size);
    int result = pinned.fd < 0
                     ? pinned.fd
                     : outputs_reserve(routes_parts(file->routes)->outputs, file->output, size);
    if (result < 0 || (result = output_write(file->output, pinned.fd, user, bytes, offset)) < 0) {
        file->failed_at = file->failed_at < 0 ? offset : MIN(file->failed_at, offset);
        return result;
    }
    if (offset <= file->failed_at && file->failed_at < offset + (int64_t)bytes.size)
        file->failed_at = -1;
    const size_t filled = file->is_grown ? size_without_last_nuls(bytes) : 0;
    if (filled > 0)
        file->filled = MAX(file->filled, offset + (int64_t)filled);
    file->size = size;
    return 0;
}

ssize_t whole_file_read(struct whole_file *file, char *bytes, size_t size, int64_t offset)
{
    AUTO_UNPIN struct pin pinned = pin(file);
    const size_t before = count_before_start(file, size, offset);
    memset(bytes, 0, before);
    ssize_t got = pinned.fd < 0 ? pinned.fd
                                : pread_all(pinned.fd, bytes + before, size - before,
                                            MAX(offset - file->start, 0));
    return got < 0 ? got : got + (ssize_t)before;
}

int whole_file_truncate(struct whole_file *file, int64_t size)
{
    const int64_t start = MIN(file->start, size);
    size -= start;
    int result = outputs_reserve(routes_parts(file->routes)->outputs, file->output, size);
    if (result < 0 || (result = output_truncate(file->output, size)) < 0)
        return result == -ESTALE ? -EIO : result;
    file->start = start;
    file->size = size;
    file->filled = MIN(file->filled, size);
    return 0;
}

static bool holds_lines(const struct whole_file *file)
{
    char head[4096];
    char last = 0;
    AUTO_UNPIN struct pin pinned = pin(file);
    if (pinned.fd < 0 || pread_all(pinned.fd, &last, 1, file->filled - 1) != 1 || last != '\n')
        return false;
    ssize_t got = pread_all(pinned.fd, head, MIN(sizeof head, (size_t)file->filled), 0);
    return got > 0 && !starts_as_binary((struct slice){head, (size_t)got});
}

bool whole_file_trim_mapped_log(struct whole_file *file)
{
    return file->is_mapped && file->filled > 0 && holds_lines(file) &&
           whole_file_truncate(file, file->start + file->filled) == 0;
}

int whole_file_set_times(struct whole_file *file, const struct timespec times[2])
{
    AUTO_UNPIN struct pin pinned = pin(file);
    return pinned.fd < 0 ? pinned.fd : checked(futimens(pinned.fd, times));
}

int whole_file_sync(struct whole_file *file)
{
    int result = output_sync(file->output);
    return result < 0 ? result : database_sync(routes_parts(file->routes)->database);
}

void whole_file_reject(struct whole_file *file, const char *cause)
{
    if (!file->cause)
        file->cause = xstrdup(cause);
}

bool whole_file_is_rejected(const struct whole_file *file)
{
    return file->cause || file->failed_at >= 0;
}

/* Its entry's lock is held, so this reads little. The backlog looks at the rest. */
enum whole_file_end whole_file_choose_end(struct whole_file *file, const char *path)
{
    struct profiles *profiles = routes_hold_profiles(file->routes);
    const struct profile *profile = profiles_find(profiles, path, &(const char *){0});
    bool needs_fields = profile_needs_fields(profile);
    bool is_kept = whole_file_is_rejected(file) || profile->format == FORMAT_WHOLE_FILE;
    profiles_release(profiles);
    if (is_kept || file->staged)
        return is_kept ? WHOLE_SEND : WHOLE_HAND_OVER;
    if (file->is_grown && file->size == 0) /* a logger that had nothing to say */
        return WHOLE_DISCARD;
    AUTO_UNPIN struct pin pinned = pin(file);
    if (pinned.fd < 0)
        return WHOLE_SEND;
    if (is_empty_archive(pinned.fd, path))
        return WHOLE_DISCARD;
    bool is_spooled =
        text_equals(output_row(file->output)->directory, routes_parts(file->routes)->spool);
    return needs_fields && is_spooled && !is_plainly_binary(pinned.fd, path) ? WHOLE_HAND_OVER
                                                                             : WHOLE_SEND;
}

void whole_file_send(struct whole_file *file, const struct origin *origin)
{
    if (file->failed_at >= 0)
        whole_file_reject(file, "a write to it failed");
    const char *cause = file->cause;
    const struct routes_options *parts = routes_parts(file->routes);
    AUTO_PLANNER struct planner planner = plan(file, origin);
    const struct route *route = &planner.router.route;
    /* Its directory is made now, so that whoever looks for the file waits there. */
    if (!cause && aim_at_own_directory(file, &planner, 0) < 0)
        cause = route->cause.message;
    if (cause) {
        router_set_aside(&planner.router, cause, clock_now(parts->clock));
        (void)follow_route(file, &planner, false);  /* checked before mounting */
        (void)close_directories(file, &planner, 0); /* else it cannot go there either */
        log_limited(&refusals, "%s goes to %s: %s", origin->path,
                    output_row(file->output)->final_directory, route->cause.message);
    }
    int result = output_set_owner(file->output, origin->owner);
    if (result < 0)
        log_limited(&refusals, "cannot set the owner of %s: %s", origin->path, error_text(result));
    const struct tally tally = {
        .records = 1, .late = route->outcome == OUTCOME_LATE, .errors = cause != NULL};
    AUTO_TRANSACTION struct transaction transaction = {0};
    transaction_delete(&transaction, shared_key_of(SHARED_WHOLE, whole_file_key(file)));
    tally_put(tally, &transaction);
    outputs_close_output(parts->outputs, file->output, file->size, origin->file, &transaction);
    const char *sink = planner.router.profile->name;
    AUTO_FREE char *kind = cause ? cause_kind(route->cause.message) : NULL;
    if (kind)
        routes_count_aside(file->routes, sink, slice_of(kind), 1);
    routes_count(file->routes, record_counts_find(parts->record_counts, sink, (struct slice){0}),
                 tally);
    free(file->cause);
    free(file);
}
