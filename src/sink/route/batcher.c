#include "sink/route/batcher.h"

#include "base/attributes.h"
#include "base/hash.h"
#include "base/os/latch.h"
#include "base/os/log.h"
#include "base/records/stamp.h"
#include "sink/route/label.h"

enum { LONGEST_REMEMBERED_HEADER = 65536 };

struct batcher {
    struct routes *routes;
    const struct routes_options *parts;
    char *path, *error_directory, *log, *own_log;
    uint64_t file;
    bool appends;
    struct profiles *profiles;
    struct router router;
    struct batch batch;
    struct strings joined; /* the batch's records that are not the writer's bytes */
    struct buffer label;
    struct appender *appender;
    struct append append;
    struct tally tally;
    size_t spread;
    struct record_count *counted; /* of its sink */
    uint64_t oversized;
    uint64_t remembered_header;
    bool recalls_header;
    bool header_unused, header_was_unused; /* the second before this batch */
};

static struct log_limit refusals;

static void find_error_directory(struct batcher *batcher)
{
    router_set_aside(&batcher->router, "", clock_now(batcher->parts->clock));
    replace_string(&batcher->error_directory, batcher->router.route.place.data);
    batcher->append.error_directory = batcher->error_directory;
}

/* Names share outputs as far as the templates leave their parts out. */
static void name_logs(struct batcher *batcher)
{
    const struct profile *profile = batcher->router.profile;
    const char *file = batcher->router.records_file;
    const unsigned needs = template_needs(profile->directory) | template_needs(profile->prefix) |
                           template_needs(profile->suffix);
    AUTO_FREE char *top = path_join(output_dirs_paths(batcher->parts->dirs)->sink_name,
                                    profile->name ? profile->name : "");
    AUTO_FREE char *own = path_directory(file);
    AUTO_FREE char *directory = path_join(top, needs & NEEDS_FILE_DIRECTORY ? own : ANY_DIRECTORY);
    free(batcher->log);
    free(batcher->own_log);
    batcher->append.log = batcher->log =
        path_join(directory, needs & NEEDS_FILE_NAME ? path_name(file) : ANY_NAME);
    batcher->append.own_log = batcher->own_log = path_join(top, file);
}

static bool configure(struct batcher *batcher)
{
    struct router *router = &batcher->router;
    if (!routes_configure(batcher->routes, batcher->path, router, &batcher->profiles))
        return false;
    find_error_directory(batcher);
    name_logs(batcher);
    batcher->append.closed = &router->privacy.closed;
    batcher->append.shown = &router->shown;
    batcher->append.policy = &router->profile->output;
    batcher->counted =
        record_counts_find(batcher->parts->record_counts, router->profile->name, (struct slice){0});
    return true;
}

struct batcher *batcher_new(struct routes *routes, const struct origin *origin, uint64_t number)
{
    struct batcher *batcher = NEW(struct batcher);
    batcher->routes = routes;
    batcher->parts = routes_parts(routes);
    batcher->path = xstrdup(origin->path);
    batcher->appends = batcher->recalls_header = origin->appends;
    batcher->file = origin->file;
    batcher->oversized = number;
    batcher->appender = outputs_new_appender(batcher->parts->outputs);
    batcher->append = (struct append){
        .batch = &batcher->batch, .user = origin->user, .owner = origin->owner, .writer = number};
    configure(batcher);
    batcher_set_attributes(batcher, origin->attributes);
    return batcher;
}

void batcher_free(struct batcher *batcher)
{
    outputs_end_contributor(batcher->parts->outputs, batcher->append.writer, false);
    appender_free(batcher->appender);
    batch_free(&batcher->batch);
    strings_free(&batcher->joined);
    buffer_free(&batcher->label);
    router_free(&batcher->router);
    profiles_release(batcher->profiles);
    free(batcher->error_directory);
    free(batcher->path);
    free(batcher->log);
    free(batcher->own_log);
    free(batcher);
}

struct origin batcher_origin(const struct batcher *batcher)
{
    const struct append *append = &batcher->append;
    return (struct origin){batcher->path,
                           append->user,
                           append->owner,
                           batcher->appends,
                           buffer_slice(&batcher->router.packed_attributes),
                           batcher->file};
}

struct slice batcher_header(const struct batcher *batcher)
{
    return buffer_slice(&batcher->router.fields.header);
}

uint64_t batcher_header_hash(const struct batcher *batcher)
{
    return batcher->router.fields.header_hash;
}

bool batcher_header_is_unused(const struct batcher *batcher)
{
    return batcher->header_unused;
}

static void adopt_header(struct batcher *batcher, struct slice header)
{
    struct router *router = &batcher->router;
    if (header.size > 0 && router->profile->format == FORMAT_DELIMITED)
        fields_take_header(&router->fields, router->profile, header, &router->route.cause);
    batcher->remembered_header = router->fields.header_hash;
    batcher->recalls_header = false;
}

void batcher_restore_header(struct batcher *batcher, struct slice header, bool unused)
{
    if (header.size == 0)
        return;
    adopt_header(batcher, header);
    batcher->header_unused = batcher->header_was_unused = unused;
    batcher->router.fields.header_fixed = !unused;
}

/* A program that comes back to append rows alone gets the header that it wrote before. */
static int recall_header(struct batcher *batcher)
{
    if (!batcher->recalls_header || batcher->router.profile->format != FORMAT_DELIMITED)
        return 0;
    AUTO_BUFFER struct buffer header = {0};
    int result = header_row_load(batcher->parts->database, batcher->append.owner.uid, batcher->path,
                                 &header);
    if (result == 0)
        adopt_header(batcher, buffer_slice(&header));
    return result;
}

static int remember_header(struct batcher *batcher)
{
    uint64_t hash = batcher->router.fields.header_hash;
    if (hash == batcher->remembered_header)
        return 0;
    struct slice header = batcher_header(batcher);
    header.size = header.size > LONGEST_REMEMBERED_HEADER ? 0 : header.size;
    /* A replay's is older than any that is known. */
    AUTO_BUFFER struct buffer known = {0};
    int result = batcher->router.accepts_late && !batcher->appends
                     ? header_row_load(batcher->parts->database, batcher->append.owner.uid,
                                       batcher->path, &known)
                     : 0;
    if (result == 0 && known.size == 0)
        result = header_row_save(batcher->parts->database, batcher->append.owner.uid, batcher->path,
                                 header);
    if (result == 0)
        batcher->remembered_header = hash;
    return result;
}

void batcher_accept_late(struct batcher *batcher)
{
    batcher->router.accepts_late = true;
}

void batcher_set_attributes(struct batcher *batcher, struct slice attributes)
{
    router_set_attributes(&batcher->router, attributes);
    if (attributes.size > 0)
        find_error_directory(batcher);
}

int batcher_set_owner(struct batcher *batcher, struct owner owner)
{
    batcher->append.owner = owner;
    return outputs_set_owner(batcher->parts->outputs, batcher->append.writer, owner);
}

int batcher_begin(struct batcher *batcher, int64_t now, struct batch_rules *rules)
{
    bool reloaded = configure(batcher);
    batcher->append.now = now;
    batcher->tally = (struct tally){0};
    batcher->header_unused = batcher->header_was_unused;
    batch_clear(&batcher->batch);
    strings_free(&batcher->joined);
    *rules = (struct batch_rules){batcher->router.profile, &batcher->router.fields.layout,
                                  batcher->append.now, reloaded};
    return recall_header(batcher);
}

/* What goes to the error directory goes unchanged, under no header. */
static void follow_route(struct batcher *batcher, uint64_t oversized)
{
    const struct route *route = &batcher->router.route;
    bool set_aside = route->outcome == OUTCOME_ERROR;
    struct buffer *label = &batcher->label;
    label->size = 0;
    if (route->diverted) {
        const struct origin origin = batcher_origin(batcher);
        label_make(&origin, route, set_aside ? batcher_header(batcher) : (struct slice){0}, false,
                   label);
    }
    batch_place(&batcher->batch,
                &(struct placement){
                    .place = route->place,
                    .place_hash = route->place_hash,
                    .header = set_aside ? (struct slice){0} : batcher_header(batcher),
                    .header_hash = set_aside ? 0 : batcher->router.fields.header_hash,
                    .label = buffer_slice(label),
                    .label_hash = label->size > 0 ? hash_bytes(label->data, label->size) : 0,
                    .set_aside = set_aside,
                    .diverted = route->diverted,
                    .extends = route->windowed && route->outcome == OUTCOME_OK,
                    .deadline = route->deadline,
                    .closes = route->closes,
                    .oversized = oversized,
                });
}

void batcher_add(struct batcher *batcher, const struct cut *cut, bool continues, const char *cause)
{
    struct router *router = &batcher->router;
    struct route *route = &router->route;
    router_route(router, cut, batcher->append.now);
    if (cause) {
        route->record = cut->bytes;
        router_set_aside(router, cause, batcher->append.now);
    }
    if (route->outcome == OUTCOME_SKIPPED) {
        for (size_t i = 0; cut->kind == CUT_SKIPPED && i < cut->bytes.size; i++)
            batcher->tally.skipped += cut->bytes.data[i] == '\n' || i + 1 == cut->bytes.size;
        batcher->header_unused |= router->fields.header_hash != batcher->remembered_header &&
                                  !router->fields.header_fixed;
        return;
    }
    bool fragment = cut->kind == CUT_FRAGMENT || cut->kind == CUT_LAST_FRAGMENT;
    if (cut->kind == CUT_FRAGMENT && !continues)
        batcher->oversized = routes_new_number(batcher->routes);
    if (route->moved || fragment || route->outcome == OUTCOME_ERROR ||
        batcher->batch.groups.count == 0)
        follow_route(batcher, fragment ? batcher->oversized : 0);
    route->moved = fragment;
    if (cut->kind == CUT_VALUE) {
        ARRAY_PUSH(&batcher->joined, xmemdup(route->record.data, route->record.size));
        route->record.data = batcher->joined.items[batcher->joined.count - 1];
    }
    batch_add(&batcher->batch, route->record, cut->kind == CUT_LAST_FRAGMENT);
    batcher->batch.irregular |= !cut->one_line && !fragment;
    batcher->header_unused = false;
    if (continues)
        return;
    batcher->tally.records++;
    batcher->tally.late += route->outcome == OUTCOME_LATE;
    batcher->tally.errors += route->outcome == OUTCOME_ERROR;
    if (route->outcome == OUTCOME_ERROR)
        log_limited(&refusals, "a record of %s goes to %s: %s", batcher->path, route->place.data,
                    route->cause.message);
}

void batcher_add_lines(struct batcher *batcher, struct slice *text)
{
    const struct profile *profile = batcher->router.profile;
    if (profile->format == FORMAT_TEXT && !profile->start_pattern && !profile->skip_pattern &&
        profile->inputs.fields.count == 0 && batcher->router.route.outcome == OUTCOME_OK &&
        text->size <= RECORD_MAX_SIZE)
        batcher->tally.records += batch_add_lines(&batcher->batch, text);
}

/* With no field to know a header by, a lone first line may as well be data. */
void batcher_add_end(struct batcher *batcher)
{
    struct router *router = &batcher->router;
    if (!batcher->header_unused || router->profile->inputs.fields.count > 0)
        return;
    router_route_header(router, batcher->append.now);
    follow_route(batcher, 0);
    batch_add(&batcher->batch,
              router->route.outcome == OUTCOME_ERROR ? batcher_header(batcher) : slice_of(""),
              false);
    batcher->header_unused = false;
}

static int append(struct batcher *batcher)
{
    struct batch *batch = &batcher->batch;
    for (int result; (result = append_batch(batcher->appender, &batcher->append)) < 0;) {
        const struct group *refused = appender_refused(batcher->appender);
        if (!refused || refused->placement.set_aside) {
            log_limited(&refusals, "a write to %s failed: %s", batcher->path, error_text(result));
            return result == -ENOSPC || result == -EDQUOT || result == -EROFS || result == -EFBIG
                       ? result
                       : -EIO;
        }
        log_limited(&refusals, "records of %s go to the error directory: cannot write in %s: %s",
                    batcher->path, group_place(batch, refused), error_text(result));
        size_t group = (size_t)(refused - batch->groups.items);
        AUTO_FREE char *cause =
            xasprintf("its directory cannot be written: %s", error_text(result));
        router_set_aside(&batcher->router, cause, batcher->append.now);
        follow_route(batcher, 0);
        tally_put((struct tally){.errors = batch_move(batch, group)},
                  batcher->append.hooks.transaction);
    }
    return 0;
}

static void count_batch(const struct batcher *batcher)
{
    const struct batch *batch = &batcher->batch;
    for (size_t i = 0; i < batch->groups.count; i++) {
        const struct group *group = &batch->groups.items[i];
        if (group->placement.set_aside)
            routes_count_aside(batcher->routes, batcher->router.profile->name,
                               attributes_get(group_label(batch, group), LABEL_CAUSE),
                               group->placement.oversized ? group->ends
                                                          : batch_count(batch, group));
    }
    routes_count(batcher->routes, batcher->counted, batcher->tally);
}

int batcher_send(struct batcher *batcher, struct commit_hooks hooks)
{
    int result = remember_header(batcher);
    if (result < 0)
        return result;
    batcher->append.hooks = hooks;
    /* The file of a complete input may be forgotten already, and durable records need no later
     * sync. */
    batcher->append.file = hooks.durable ? 0 : batcher->file;
    batcher->spread = batcher->batch.groups.count;
    tally_put(batcher->tally, hooks.transaction);
    if (batcher->batch.groups.count > 0)
        result = append(batcher);
    else if (hooks.commit)
        result = database_transact(batcher->parts->database, hooks.commit, hooks.context);
    strings_free(&batcher->joined);
    if (result < 0)
        return result;
    batcher->header_was_unused = batcher->header_unused;
    shared_store_commit(batcher->parts->shared_store, hooks.transaction); /* unless appending has */
    count_batch(batcher);
    return 0;
}

void batcher_leave(struct batcher *batcher)
{
    enum publish_on_close when = batcher->router.profile->publish_on_close;
    outputs_end_contributor(batcher->parts->outputs, batcher->append.writer,
                            when == PUBLISH_ALWAYS || (when == PUBLISH_AUTO && !batcher->appends));
}

void batcher_await_room(struct batcher *batcher)
{
    struct latch latch;
    if (closer_await_room(outputs_closer(batcher->parts->outputs), batcher->append.writer,
                          latch_arm(&latch)))
        latch_wait(&latch);
}

size_t batcher_spread(const struct batcher *batcher)
{
    return batcher->spread;
}

size_t batcher_footprint(const struct batcher *batcher)
{
    return batch_footprint(&batcher->batch) + appender_footprint(batcher->appender) +
           router_footprint(&batcher->router);
}

void batcher_trim(struct batcher *batcher)
{
    batch_free(&batcher->batch);
    appender_trim(batcher->appender);
    router_trim(&batcher->router);
}
