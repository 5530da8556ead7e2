#include "sink/replay.h"

#include <unistd.h>

#include "base/attributes.h"
#include "base/os/rights.h"
#include "base/os/thread.h"
#include "base/regex.h"
#include "base/text.h"
#include "sink/namespace/entry.h"
#include "sink/route/label.h"
#include "sink/stream/dry_run.h"
#include "sink/stream/streams.h"

/* Beyond so many, a dry run only counts. */
enum { MOST_LINES = 10000 };

struct replay {
    const struct streams *streams;
    const char *path; /* located */
    int fd;
    struct file_status status;
    struct buffer attributes; /* the file's own, and then those of its origin's directories */
    char *name;
    struct buffer header;
    bool has_own_header;
    struct dry_run dry_run;
    json_t *summary, *by_key;
    char *input_name;
};

static void replay_free(struct replay *replay)
{
    close_fd(&replay->fd);
    buffer_free(&replay->attributes);
    buffer_free(&replay->header);
    json_decref(replay->by_key);
    free(replay->name);
    free(replay->input_name);
}

static int open_file(struct replay *replay, struct error *error)
{
    AUTO_FREE char *parent = path_directory(replay->path);
    AUTO_CLOSE int directory =
        output_dirs_open(routes_parts(replay->streams->routes)->dirs, parent);
    replay->fd = directory < 0
                     ? directory
                     : open_beneath(directory, path_name(replay->path), O_RDONLY | O_NONBLOCK);
    int result = replay->fd < 0 ? replay->fd : file_status_at(replay->fd, "", &replay->status);
    if (result < 0 || (result = label_read(replay->fd, &replay->attributes)) < 0)
        return FAIL_CODE(error, result, "cannot read it");
    if (!S_ISREG(replay->status.stat.st_mode))
        return FAIL(error, -EINVAL, "it is not a file");
    if (is_temporary(replay->path))
        return FAIL(error, -EBUSY, "it is still open; run settlefs flush first");
    return faccessat(directory, ".", W_OK, AT_EACCESS) < 0
               ? FAIL_CODE(error, last_error(), "it could not be removed afterwards")
               : 0;
}

/* What the directories of the file itself keep from others. The source's root guards the output
 * as well. */
static void narrow(struct replay *replay)
{
    const bool is_outside = *replay->path == '/';
    AUTO_WAY struct way way = {0};
    AUTO_FREE char *parent = path_directory(replay->path);
    AUTO_CLOSE int root =
        output_dirs_open(routes_parts(replay->streams->routes)->dirs, is_outside ? "/" : "");
    way_find(root, parent + is_outside, &way);
    replay->status.stat.st_mode = rights_without_acl(replay->fd, &replay->status.stat);
    rights_narrow(&(struct way){.items = way.items + 1, .count = way.count - 1}, replay->fd,
                  &replay->status.stat);
}

static int find_origin(struct replay *replay, struct entry *root, const char *given,
                       struct error *error)
{
    const struct slice label = buffer_slice(&replay->attributes);
    const struct slice name = given ? slice_of(given) : attributes_get(label, LABEL_ORIGIN);
    const struct slice header = attributes_get(label, LABEL_HEADER);
    if (!name.data)
        return FAIL(error, -EINVAL,
                    "it has no " LABEL_ORIGIN
                    "; give --name with the name that it was written to in the sink");
    if (!regex_matches_once("(?:(?!\\.\\.?(?:/|\\z))[^/\\0]{1,255}(?:/(?!\\z)|\\z))+", name, NULL))
        return FAIL(error, -EINVAL, "\"%.*s\" is no name in the sink; write it like web/access.log",
                    (int)name.size, name.data);
    replay->name = xmemdup(name.data, name.size);
    replay->has_own_header = header.data != NULL;
    buffer_add(&replay->header, header.data, header.size);
    /* The file's owner can edit its label. */
    if (entry_admit(root, replay->name, &replay->status.stat, &replay->attributes) < 0)
        return FAIL(error, -EACCES,
                    "its owner, user %u, may not write %s in the sink; give --name with a name "
                    "that they may write, or give the file to a user who may",
                    replay->status.stat.st_uid, replay->name);
    narrow(replay);
    return 0;
}

static void count_record(struct dry_run *dry_run)
{
    struct replay *replay = CONTAINER_OF(dry_run, struct replay, dry_run);
    bool is_listed = json_array_size(replay->summary) < MOST_LINES ||
                     dry_run->router.route.outcome == OUTCOME_ERROR;
    const char *directory = is_listed ? dry_run->router.route.place.data : "...";
    AUTO_FREE char *kind = cause_kind(dry_run_reason(dry_run));
    AUTO_FREE char *both = xasprintf("%s\n%s", directory, kind);
    AUTO_FREE char *key = text_valid_utf8(both, ESCAPE_BACKSLASH);
    json_t *line = json_object_get(replay->by_key, key);
    if (!line) {
        line = json_pack("{so ss so}", "directory", json_text(directory), "outcome",
                         dry_run_outcome(dry_run), "reason", json_text(dry_run_reason(dry_run)));
        json_put(replay->by_key, key, line);
        json_push(replay->summary, json_incref(line));
    }
    json_put(line, "records", json_integer(json_get_integer(line, "records") + 1));
}

static int try_out(struct replay *replay)
{
    const struct routes_options *parts = routes_parts(replay->streams->routes);
    struct router *router = &replay->dry_run.router;
    struct profiles *profiles = NULL;
    replay->dry_run = (struct dry_run){
        .router.accepts_late = true, .now = clock_now(parts->clock), .show = count_record};
    routes_configure(replay->streams->routes, replay->name, router, &profiles);
    router_set_attributes(router, buffer_slice(&replay->attributes));
    bool is_table = router->profile->format == FORMAT_DELIMITED;
    /* Its header was set aside too, in an earlier file. */
    int result = is_table && !replay->has_own_header && profile_needs_fields(router->profile)
                     ? header_row_load(parts->database, replay->status.stat.st_uid, replay->name,
                                       &replay->header)
                     : 0;
    if (is_table && replay->header.size > 0)
        router->fields.header_fixed =
            fields_take_header(&router->fields, router->profile, buffer_slice(&replay->header),
                               &router->route.cause) &&
            replay->has_own_header;
    if (result == 0)
        result = dry_run_file(&replay->dry_run, replay->fd, replay->path,
                              attributes_get(buffer_slice(&replay->attributes), LABEL_WHOLE).data !=
                                  NULL);
    router_free(router);
    profiles_release(profiles);
    return result;
}

/* Takes over `input`. From the commit on, it is routed whatever happens. */
static int start(struct replay *replay, struct input *input)
{
    static struct mutex lock = MUTEX_INITIALIZER(LOCK_REPLAY);
    const struct streams *streams = replay->streams;
    const struct stat *status = &replay->status.stat;
    GUARD(&lock);
    bool exists = false;
    /* In this order, since another replay's file goes before it leaves the backlog. */
    int result = backlog_look_up(streams->backlog, input->name) != 0
                     ? 0
                     : input_sync_named(input->parts, input->name, &exists);
    if (result < 0 || !exists) {
        input_free(input);
        return result;
    }
    const struct origin origin = {.path = replay->name,
                                  .user = status->st_uid,
                                  .owner = {status->st_uid, status->st_gid, status->st_mode},
                                  .attributes = buffer_slice(&replay->attributes)};
    struct writer *writer = writer_new(streams->writers, &origin);
    writer_set_header(writer, buffer_slice(&replay->header), replay->has_own_header);
    result = writer_start_input(writer, input, NULL, NULL);
    if (result < 0)
        writer_release(writer);
    else
        backlog_add(streams->backlog, writer);
    return result;
}

int replay_file(const struct streams *streams, struct entry *root, const struct replay_wish *wish,
                json_t *summary, struct error *error)
{
    AUTO_FREE char *path = output_dirs_locate(routes_parts(streams->routes)->dirs, wish->path);
    __attribute__((cleanup(replay_free))) struct replay replay = {
        .streams = streams, .path = path, .fd = -1, .summary = summary, .by_key = json_object()};
    int result = open_file(&replay, error);
    if (result < 0 || (result = find_origin(&replay, root, wish->name, error)) < 0)
        return result;
    if ((result = try_out(&replay)) < 0 || wish->is_dry)
        return result < 0 ? FAIL_CODE(error, result, "cannot read it") : 0;
    struct input *input = input_new_replay(routes_parts(streams->routes), path, &replay.status);
    replay.input_name = xstrdup(input->name);
    if ((result = start(&replay, input)) < 0)
        return FAIL_CODE(error, result, "cannot write the state");
    do
        (void)backlog_flush(streams->backlog); /* it may be another's failure */
    while ((result = backlog_look_up(streams->backlog, replay.input_name)) == -EINPROGRESS);
    return result < 0
               ? FAIL(error, -EAGAIN, "it cannot be routed yet, and the mount goes on trying: %s",
                      error_text(result))
               : 0;
}
