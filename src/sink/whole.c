#include "sink/whole.h"

#include <unistd.h>

#include "os/credentials.h"
#include "sink/output/names.h"
#include "sink/writer.h"
#include "util/text.h"

struct whole {
    struct sink *sink;
    struct output *output;
    int64_t began; /* its arrival time */
    bool as_records;
    const char *condemned;
    int64_t failed_at; /* the offset of a write that failed and has not been repeated; or -1 */
};

/* A router that is set up for one file. */
struct planner {
    struct profiles *profiles;
    struct router router;
    int64_t now;
};

bool is_staging_name(const char *name)
{
    return name[0] == '.' || text_ends_with(name, ".part") || text_ends_with(name, ".partial") ||
           text_ends_with(name, ".filepart") || text_ends_with(name, ".tmp");
}

static void planner_free(struct planner *planner)
{
    router_free(&planner->router);
    profiles_release(planner->profiles);
}

#define AUTO_PLANNER __attribute__((cleanup(planner_free)))

static struct planner plan(struct sink *sink, const struct origin *origin)
{
    struct planner planner = {.profiles = sink_profiles(sink), .now = clock_now(sink->store.clock)};
    const char *below = NULL;
    const struct profile *profile = profiles_find(planner.profiles, origin->path, &below);
    router_configure(&planner.router, profile, below, sink->identity);
    router_set_attributes(&planner.router, origin->attributes);
    return planner;
}

static int aim(struct whole *whole, const struct planner *planner, const char *path)
{
    struct output_file *file = &whole->output->file;
    const struct profile *profile = planner->router.profile;
    const struct route *route = &planner->router.route;
    const char *name = path_name(path);
    bool plain = route->outcome == OUTCOME_ERROR ||
                 text_ends_with(name, compression_extension(COMPRESSION_GZIP)) ||
                 text_ends_with(name, compression_extension(COMPRESSION_ZSTD));
    file->row.compression = (int)(plain ? COMPRESSION_NONE : profile->compression);
    name_exactly(&file->row, name, path_extension(name));
    return output_file_aim(&whole->sink->store, file, profile->destination, route->place.data);
}

static int hold_marker(struct whole *whole, const struct planner *planner)
{
    struct markers *markers = whole->sink->store.markers;
    struct output_file *file = &whole->output->file;
    const struct route *route = &planner->router.route;
    const char *name = planner->router.profile->marker;
    struct marker *earlier = file->marker;
    file->marker = NULL;
    int result = name && !route->diverted
                     ? markers_hold(markers, &file->row, name, route->deadline, &file->marker)
                     : 0;
    markers_withdraw(markers, &earlier);
    return result;
}

static bool depends_on_name(const struct template *template)
{
    return template_uses(template, PART_FILE_NAME) || template_uses(template, PART_FILE_STEM) ||
           template_uses(template, PART_FILE_EXTENSION);
}

/* Beside its final place if that is known, so that finishing is a rename; else in the spool. */
static int create(struct whole *whole, const struct origin *origin)
{
    struct store *store = &whole->sink->store;
    struct output_file *file = &whole->output->file;
    AUTO_PLANNER struct planner planner = plan(whole->sink, origin);
    const struct route *route = &planner.router.route;
    output_file_init(store, file, origin->owner);
    file->spender = origin->user;
    router_route_whole(&planner.router, whole->began);
    bool known = !whole->as_records && route->outcome != OUTCOME_ERROR &&
                 !(is_staging_name(path_name(origin->path)) &&
                   depends_on_name(&planner.router.profile->directory)) &&
                 aim(whole, &planner, origin->path) == 0;
    int result = known ? hold_marker(whole, &planner) : 0;
    if (known && !file->row.destination) {
        AUTO_CLOSE int directory =
            places_make(&store->places, file->row.final_directory, file->spender);
        result = directory == -EROFS || directory == -ENOSPC ? directory : result;
        known = directory >= 0;
        file->row.directory = xstrdup(file->row.final_directory);
    }
    AUTO_FREE char *prefix = known ? xstrdup(place_prefix(route->place.data)) : NULL;
    AUTO_FREE char *suffix = known ? xstrdup(place_suffix(route->place.data)) : NULL;
    router_set_aside(&planner.router, "", planner.now);
    if (result == 0)
        result = aim(whole, &planner, origin->path);
    return result < 0 ? result : output_file_create(store, file, prefix, suffix, &(unsigned){0});
}

static void whole_free(struct whole *whole)
{
    if (whole->output) {
        markers_withdraw(whole->sink->store.markers, &whole->output->file.marker);
        output_free(whole->output);
    }
    free(whole);
}

int whole_new(struct sink *sink, const struct origin *origin, bool as_records, struct whole **whole)
{
    struct whole *made = NEW(struct whole);
    *made = (struct whole){.sink = sink,
                           .output = output_new(sink->outputs),
                           .began = clock_now(sink->store.clock),
                           .as_records = as_records,
                           .failed_at = -1};
    int result = create(made, origin);
    if (result < 0) {
        log_limited(&sink->refusals, "cannot store %s: %s", origin->path, error_text(result));
        whole_free(made);
        return result;
    }
    outputs_sync_state_soon(sink->outputs);
    *whole = made;
    return 0;
}

int64_t whole_size(const struct whole *whole)
{
    return whole->output->extent.size;
}

struct pin {
    struct whole *whole;
    int fd;
};

static struct pin pin(struct whole *whole)
{
    int fd = output_file_pin(&whole->sink->store, &whole->output->file);
    return (struct pin){whole, fd == -ESTALE ? -EIO : fd};
}

static void unpin(struct pin *pinned)
{
    if (pinned->fd >= 0)
        output_file_unpin(&pinned->whole->sink->store, &pinned->whole->output->file);
}

#define AUTO_UNPIN __attribute__((cleanup(unpin)))

int whole_write(struct whole *whole, uid_t user, struct slice bytes, int64_t offset)
{
    AUTO_UNPIN struct pin pinned = pin(whole);
    int64_t end = offset + (int64_t)bytes.size;
    int64_t size = MAX(whole_size(whole), end);
    int result = pinned.fd < 0
                     ? pinned.fd
                     : output_file_reserve(&whole->sink->store, &whole->output->file, size);
    if (result == 0)
        result = credentials_spend_as(user, whole->output->file.owner.gid);
    if (result == 0)
        result = pwrite_all(pinned.fd, bytes.data, bytes.size, offset);
    credentials_resume();
    if (result < 0) {
        whole->failed_at = whole->failed_at < 0 ? offset : MIN(whole->failed_at, offset);
        return result;
    }
    if (offset <= whole->failed_at && whole->failed_at < end)
        whole->failed_at = -1;
    whole->output->extent.size = size;
    whole->sink->bytes += whole->as_records ? 0 : (int64_t)bytes.size;
    return 0;
}

ssize_t whole_read(struct whole *whole, char *bytes, size_t size, int64_t offset)
{
    AUTO_UNPIN struct pin pinned = pin(whole);
    return pinned.fd < 0 ? pinned.fd : pread_all(pinned.fd, bytes, size, offset);
}

int whole_truncate(struct whole *whole, int64_t size)
{
    AUTO_UNPIN struct pin pinned = pin(whole);
    int result = pinned.fd < 0
                     ? pinned.fd
                     : output_file_reserve(&whole->sink->store, &whole->output->file, size);
    if (result == 0)
        result = checked(ftruncate(pinned.fd, size));
    if (result == 0)
        whole->output->extent.size = size;
    return result;
}

int whole_set_times(struct whole *whole, struct timespec accessed, struct timespec modified)
{
    AUTO_UNPIN struct pin pinned = pin(whole);
    return pinned.fd < 0 ? pinned.fd
                         : checked(futimens(pinned.fd, (struct timespec[]){accessed, modified}));
}

int whole_sync(struct whole *whole)
{
    int result = output_file_sync(&whole->sink->store, &whole->output->file);
    return result < 0 ? result : database_sync(whole->sink->store.database);
}

void whole_condemn(struct whole *whole, const char *cause)
{
    if (!whole->condemned)
        whole->condemned = cause;
}

bool whole_is_condemned(const struct whole *whole)
{
    return whole->condemned || whole->failed_at >= 0;
}

/* From the commit on, the file is a writer's backlog and no output. */
static int hand_to_writer(struct whole *whole, const struct origin *origin)
{
    struct store *store = &whole->sink->store;
    struct output_file *file = &whole->output->file;
    int result = output_file_sync(store, file);
    if (result < 0)
        return result;
    struct writer *writer = writer_new(whole->sink, origin);
    result = database_begin(store->database);
    if (result == 0)
        result = output_row_delete(store->database, file->row.id);
    if (result == 0)
        result = writer_adopt_backlog(writer, file->row.temporary);
    result = database_end(store->database, result);
    if (result < 0) {
        writer_release(writer);
        return result;
    }
    whole->sink->bytes += whole_size(whole);
    output_file_reserve(store, file, 0);
    (void)writer_close(writer); /* it logs a failure, and retries by itself */
    return 0;
}

/* NULL if its row now points to its own directory; else why not. */
static const char *aim_home(struct whole *whole, struct planner *planner, const char *path)
{
    struct store *store = &whole->sink->store;
    const struct output_row *row = &whole->output->file.row;
    struct route *route = &planner->router.route;
    router_route_whole(&planner->router, whole->began);
    if (route->outcome == OUTCOME_ERROR)
        return route->cause.message;
    int result = aim(whole, planner, path);
    /* Now, so that whoever looks for the file finds its directory and waits there. */
    AUTO_CLOSE int directory =
        result < 0 || row->destination ? -1 : places_make(&store->places, row->final_directory, 0);
    if (result == 0)
        result = !row->destination && directory < 0 ? directory : hold_marker(whole, planner);
    whole->sink->late += result == 0 && route->outcome == OUTCOME_LATE;
    if (result == 0)
        return NULL;
    error_format_code(&route->cause, result, "cannot write in %s", row->final_directory);
    return route->cause.message;
}

static void hand_to_closer(struct whole *whole, const struct origin *origin)
{
    struct sink *sink = whole->sink;
    struct output_file *file = &whole->output->file;
    AUTO_PLANNER struct planner planner = plan(sink, origin);
    const char *cause = whole->condemned        ? whole->condemned
                        : whole->failed_at >= 0 ? "a write to it failed"
                                                : aim_home(whole, &planner, origin->path);
    if (cause) {
        router_set_aside(&planner.router, cause, planner.now);
        (void)aim(whole, &planner, origin->path); /* checked before mounting */
        markers_withdraw(sink->store.markers, &file->marker);
        sink->errors++;
        log_limited(&sink->refusals, "%s goes to %s: %s", origin->path, file->row.final_directory,
                    planner.router.route.cause.message);
    }
    file->owner = origin->owner;
    int fd = output_file_pin(&sink->store, file);
    int result = fd < 0 ? fd : output_file_apply_owner(fd, origin->owner, true);
    if (fd >= 0)
        output_file_unpin(&sink->store, file);
    if (result < 0)
        log_limited(&sink->refusals, "cannot set the owner of %s: %s", origin->path,
                    error_text(result));
    file->row_outdated = true;
    whole->output->extent.records = 1;
    sink->records++;
    outputs_close_file(whole->output);
    whole->output = NULL;
}

int whole_finish(struct whole *whole, const struct origin *origin)
{
    bool as_records = whole->as_records && !whole_is_condemned(whole) &&
                      sink_format_of(whole->sink, origin->path) != FORMAT_WHOLE_FILE;
    int result = as_records ? hand_to_writer(whole, origin) : 0;
    if (result < 0)
        whole_condemn(whole, "it could not be made durable");
    if (!as_records || result < 0)
        hand_to_closer(whole, origin);
    whole_free(whole);
    return result;
}
