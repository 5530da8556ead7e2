#include "sink/route/parcel.h"

#include <unistd.h>

#include "os/log.h"
#include "sink/output/names.h"
#include "sink/route/label.h"
#include "util/text.h"

struct parcel {
    struct routes *routes;
    struct output *output;
    int64_t size;
    int64_t began; /* its arrival time */
    bool accepts_late;
};

/* A router that is set up for one file. */
struct planner {
    struct profiles *profiles;
    struct router router;
    const struct origin *origin;
    const char *name;
};

static struct log_limit refusals;

static void planner_free(struct planner *planner)
{
    router_free(&planner->router);
    profiles_release(planner->profiles);
}

#define AUTO_PLANNER __attribute__((cleanup(planner_free)))

static struct planner plan(const struct parcel *parcel, const struct origin *origin)
{
    struct planner planner = {.origin = origin, .name = path_name(origin->path)};
    routes_configure(parcel->routes, origin->path, &planner.router, &planner.profiles);
    router_set_attributes(&planner.router, origin->attributes);
    planner.router.accepts_late = parcel->accepts_late;
    return planner;
}

static int follow_route(struct parcel *parcel, const struct planner *planner, bool keep_marker)
{
    const struct output_policy *policy = &planner->router.profile->output;
    const struct route *route = &planner->router.route;
    const char *name = planner->name;
    bool plain = route->outcome == OUTCOME_ERROR ||
                 text_ends_with(name, compression_extension(COMPRESSION_GZIP)) ||
                 text_ends_with(name, compression_extension(COMPRESSION_ZSTD));
    const struct aim aim = {.destination = policy->destination,
                            .directory = route->place.data,
                            .name = name,
                            .split = path_extension(name),
                            .compression = plain ? COMPRESSION_NONE : policy->compression,
                            .marker = route->diverted ? NULL : policy->marker,
                            .deadline = route->deadline};
    struct buffer *label = &output_row(parcel->output)->label;
    label->size = 0;
    if (route->diverted)
        label_make(planner->origin, route, (struct slice){0}, true, label);
    return output_aim(parcel->output, &aim, keep_marker);
}

/* Aims it at its own directory, and makes that. On failure the route has the cause. */
static int aim_home(struct parcel *parcel, struct planner *planner, uid_t spender)
{
    const struct output_row *row = output_row(parcel->output);
    struct route *route = &planner->router.route;
    router_route_whole(&planner->router, parcel->began);
    if (route->outcome == OUTCOME_ERROR)
        return -EINVAL;
    int result = follow_route(parcel, planner, false);
    if (result == 0 && !row->destination) {
        AUTO_CLOSE int directory =
            places_make(routes_parts(parcel->routes)->places, row->final_directory, spender);
        result = MIN(directory, 0);
    }
    return result < 0
               ? FAIL_CODE(&route->cause, result, "cannot write in \"%s\"", row->final_directory)
               : 0;
}

static int create(struct parcel *parcel, const struct origin *origin, bool placeable, bool renamed)
{
    AUTO_PLANNER struct planner planner = plan(parcel, origin);
    struct output_row *row = output_row(parcel->output);
    placeable &= !renamed || !(template_needs(planner.router.profile->directory) & NEEDS_FILE_NAME);
    int result = placeable ? aim_home(parcel, &planner, origin->user) : -EINVAL;
    if (result == -EROFS || result == -ENOSPC)
        return result;
    if (result == 0 && !row->destination)
        row->directory = xstrdup(row->final_directory);
    router_set_aside(&planner.router, "it was still being written when the mount ended",
                     parcel->began);
    result = follow_route(parcel, &planner, true);
    return result < 0 ? result : output_create(parcel->output, NULL, NULL);
}

uint64_t parcel_key(const struct parcel *parcel)
{
    return output_key(parcel->output);
}

void parcel_note(const struct parcel *parcel, struct change *change)
{
    CHANGE_PUT(change, note_of(NOTE_EXTENT, parcel_key(parcel)),
               (&(struct extent_note){.extent.size = parcel->size, .deadline = parcel->began}));
    CHANGE_PUT(change, note_of(NOTE_PARTITION, parcel_key(parcel)), &(char){0});
}

struct parcel *parcel_resume(struct routes *routes, const struct origin *origin, bool placeable,
                             uint64_t key)
{
    struct output *output = depot_take_resumed(routes_parts(routes)->depot, key);
    if (!output)
        return NULL;
    struct extent_note note;
    LEDGER_READ(routes_parts(routes)->ledger, note_of(NOTE_EXTENT, key), &note, NULL);
    struct parcel *parcel = NEW(struct parcel);
    *parcel = (struct parcel){routes, output, note.extent.size, note.deadline, false};
    /* To hold its directory's marker back again. Sending aims it anew, and reports failures. */
    AUTO_PLANNER struct planner planner = plan(parcel, origin);
    if (placeable && planner.router.profile->output.marker) {
        router_route_whole(&planner.router, parcel->began);
        (void)follow_route(parcel, &planner, false);
    }
    return parcel;
}

void parcel_free(struct parcel *parcel)
{
    AUTO_CHANGE struct change change = {0};
    output_forget(&change, parcel_key(parcel));
    ledger_commit(routes_parts(parcel->routes)->ledger, &change);
    output_leave_marker(parcel->output, false);
    output_release(parcel->output);
    free(parcel);
}

int parcel_new(struct routes *routes, const struct origin *origin, bool placeable, bool renamed,
               struct parcel **parcel)
{
    const struct routes_options *parts = routes_parts(routes);
    struct parcel *made = NEW(struct parcel);
    *made = (struct parcel){.routes = routes,
                            .output = depot_new_output(parts->depot, origin->owner, origin->user),
                            .began = clock_now(parts->clock)};
    int result = create(made, origin, placeable, renamed);
    if (result < 0) {
        log_limited(&refusals, "cannot store %s: %s", origin->path, error_text(result));
        parcel_free(made);
        return result;
    }
    *parcel = made;
    return 0;
}

int64_t parcel_size(const struct parcel *parcel)
{
    return parcel->size;
}

struct pin {
    struct output *output;
    int fd;
};

static struct pin pin(const struct parcel *parcel)
{
    int fd = output_pin(parcel->output);
    return (struct pin){parcel->output, fd == -ESTALE ? -EIO : fd};
}

static void unpin(struct pin *pinned)
{
    if (pinned->fd >= 0)
        output_unpin(pinned->output);
}

#define AUTO_UNPIN __attribute__((cleanup(unpin)))

int parcel_write(struct parcel *parcel, uid_t user, struct slice bytes, int64_t offset)
{
    AUTO_UNPIN struct pin pinned = pin(parcel);
    int64_t size = MAX(parcel->size, offset + (int64_t)bytes.size);
    int result = pinned.fd < 0
                     ? pinned.fd
                     : depot_reserve(routes_parts(parcel->routes)->depot, parcel->output, size);
    if (result < 0 || (result = output_write(parcel->output, pinned.fd, user, bytes, offset)) < 0)
        return result;
    parcel->size = size;
    return 0;
}

ssize_t parcel_read(struct parcel *parcel, char *bytes, size_t size, int64_t offset)
{
    AUTO_UNPIN struct pin pinned = pin(parcel);
    return pinned.fd < 0 ? pinned.fd : pread_all(pinned.fd, bytes, size, offset);
}

int parcel_truncate(struct parcel *parcel, int64_t size)
{
    int result = depot_reserve(routes_parts(parcel->routes)->depot, parcel->output, size);
    if (result < 0 || (result = output_truncate(parcel->output, size)) < 0)
        return result == -ESTALE ? -EIO : result;
    parcel->size = size;
    return 0;
}

int parcel_set_times(struct parcel *parcel, const struct timespec times[2])
{
    AUTO_UNPIN struct pin pinned = pin(parcel);
    return pinned.fd < 0 ? pinned.fd : checked(futimens(pinned.fd, times));
}

int parcel_sync(struct parcel *parcel)
{
    int result = output_sync(parcel->output);
    return result < 0 ? result : database_sync(routes_parts(parcel->routes)->database);
}

int parcel_open(struct parcel *parcel)
{
    AUTO_UNPIN struct pin pinned = pin(parcel);
    return pinned.fd < 0 ? pinned.fd : checked_fd(fcntl(pinned.fd, F_DUPFD_CLOEXEC, 0));
}

void parcel_discard(struct parcel *parcel)
{
    output_discard(parcel->output);
    output_release(parcel->output);
    free(parcel);
}

void parcel_accept_late(struct parcel *parcel)
{
    parcel->accepts_late = true;
}

void parcel_send(struct parcel *parcel, const struct origin *origin, const char *cause,
                 struct change *change)
{
    const struct routes_options *parts = routes_parts(parcel->routes);
    AUTO_PLANNER struct planner planner = plan(parcel, origin);
    const struct route *route = &planner.router.route;
    /* Its directory is made now, so that whoever looks for the file waits there. */
    if (!cause && aim_home(parcel, &planner, 0) < 0)
        cause = route->cause.message;
    if (cause) {
        router_set_aside(&planner.router, cause, clock_now(parts->clock));
        (void)follow_route(parcel, &planner, false); /* checked before mounting */
        log_limited(&refusals, "%s goes to %s: %s", origin->path,
                    output_row(parcel->output)->final_directory, route->cause.message);
    }
    int result = output_set_owner(parcel->output, origin->owner);
    if (result < 0)
        log_limited(&refusals, "cannot set the owner of %s: %s", origin->path, error_text(result));
    const struct tally tally = {
        .records = 1, .late = route->outcome == OUTCOME_LATE, .errors = cause != NULL};
    tally_note(tally, change);
    depot_close_output(parts->depot, parcel->output, parcel->size, origin->file, change);
    const char *sink = planner.router.profile->name;
    AUTO_FREE char *kind = cause ? cause_kind(route->cause.message) : NULL;
    if (kind)
        routes_score_aside(parcel->routes, sink, slice_of(kind), 1);
    routes_score(parcel->routes, scores_find(parts->scores, sink, (struct slice){0}), tally);
    free(parcel);
}

bool parcel_is_spooled(const struct parcel *parcel, const char *spool)
{
    return text_equals(output_row(parcel->output)->directory, spool);
}

const char *parcel_name(const struct parcel *parcel)
{
    return output_row(parcel->output)->temporary;
}

int parcel_disown(struct parcel *parcel)
{
    return output_row_delete(routes_parts(parcel->routes)->database,
                             output_row(parcel->output)->id);
}
