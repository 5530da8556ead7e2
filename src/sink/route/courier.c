#include "sink/route/courier.h"

#include "os/latch.h"
#include "os/log.h"
#include "sink/route/label.h"
#include "util/attributes.h"
#include "util/hash.h"

enum { LONGEST_REMEMBERED_HEADER = 65536 };

struct courier {
    struct routes *routes;
    const struct routes_options *parts;
    char *path, *error_directory;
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
    struct score *score; /* of its sink */
    uint64_t oversized;
    uint64_t remembered_header;
    bool recalls_header;
    bool header_unused, header_was_unused; /* the second before this round */
};

static struct log_limit refusals;

static bool configure(struct courier *courier)
{
    struct router *router = &courier->router;
    if (!routes_configure(courier->routes, courier->path, router, &courier->profiles))
        return false;
    router_set_aside(router, "", clock_now(courier->parts->clock));
    replace_string(&courier->error_directory, router->route.place.data);
    courier->append.error_directory = courier->error_directory;
    courier->append.policy = &router->profile->output;
    courier->score = scores_find(courier->parts->scores, router->profile->name, (struct slice){0});
    return true;
}

struct courier *courier_new(struct routes *routes, const struct origin *origin, uint64_t number)
{
    struct courier *courier = NEW(struct courier);
    courier->routes = routes;
    courier->parts = routes_parts(routes);
    courier->path = xstrdup(origin->path);
    courier->appends = courier->recalls_header = origin->appends;
    courier->file = origin->file;
    courier->oversized = number;
    courier->appender = depot_new_appender(courier->parts->depot);
    courier->append = (struct append){
        .batch = &courier->batch, .user = origin->user, .owner = origin->owner, .writer = number};
    configure(courier);
    router_set_attributes(&courier->router, origin->attributes);
    return courier;
}

void courier_free(struct courier *courier)
{
    depot_end_trail(courier->parts->depot, courier->append.writer, false);
    appender_free(courier->appender);
    batch_free(&courier->batch);
    strings_free(&courier->joined);
    buffer_free(&courier->label);
    router_free(&courier->router);
    profiles_release(courier->profiles);
    free(courier->error_directory);
    free(courier->path);
    free(courier);
}

struct origin courier_origin(const struct courier *courier)
{
    const struct append *append = &courier->append;
    return (struct origin){courier->path,
                           append->user,
                           append->owner,
                           courier->appends,
                           buffer_slice(&courier->router.packed_attributes),
                           courier->file};
}

struct slice courier_header(const struct courier *courier)
{
    return buffer_slice(&courier->router.fields.header);
}

uint64_t courier_header_hash(const struct courier *courier)
{
    return courier->router.fields.header_hash;
}

bool courier_header_is_unused(const struct courier *courier)
{
    return courier->header_unused;
}

static void adopt_header(struct courier *courier, struct slice header)
{
    struct router *router = &courier->router;
    if (header.size > 0 && router->profile->format == FORMAT_DELIMITED)
        fields_take_header(&router->fields, router->profile, header, &router->route.cause);
    courier->remembered_header = router->fields.header_hash;
    courier->recalls_header = false;
}

void courier_restore_header(struct courier *courier, struct slice header, bool unused)
{
    if (header.size == 0)
        return;
    adopt_header(courier, header);
    courier->header_unused = courier->header_was_unused = unused;
    courier->router.fields.header_fixed = !unused;
}

/* A program that comes back to append rows alone gets the header that it wrote before. */
static int recall_header(struct courier *courier)
{
    if (!courier->recalls_header || courier->router.profile->format != FORMAT_DELIMITED)
        return 0;
    AUTO_BUFFER struct buffer header = {0};
    int result = header_row_load(courier->parts->database, courier->path, &header);
    if (result == 0)
        adopt_header(courier, buffer_slice(&header));
    return result;
}

static int remember_header(struct courier *courier)
{
    uint64_t hash = courier->router.fields.header_hash;
    if (hash == courier->remembered_header)
        return 0;
    struct slice header = courier_header(courier);
    header.size = header.size > LONGEST_REMEMBERED_HEADER ? 0 : header.size;
    /* A replay's is older than any that is known. */
    AUTO_BUFFER struct buffer known = {0};
    int result = courier->router.accepts_late
                     ? header_row_load(courier->parts->database, courier->path, &known)
                     : 0;
    if (result == 0 && known.size == 0)
        result = header_row_save(courier->parts->database, courier->path, header);
    if (result == 0)
        courier->remembered_header = hash;
    return result;
}

void courier_replay(struct courier *courier)
{
    courier->router.accepts_late = true;
}

void courier_set_attributes(struct courier *courier, struct slice attributes)
{
    router_set_attributes(&courier->router, attributes);
}

int courier_set_owner(struct courier *courier, struct owner owner)
{
    courier->append.owner = owner;
    return depot_set_owner(courier->parts->depot, courier->append.writer, owner);
}

int courier_begin(struct courier *courier, int64_t now, struct round *round)
{
    bool reloaded = configure(courier);
    courier->append.now = now;
    courier->tally = (struct tally){0};
    courier->header_unused = courier->header_was_unused;
    batch_clear(&courier->batch);
    strings_free(&courier->joined);
    *round = (struct round){courier->router.profile, &courier->router.fields.layout,
                            courier->append.now, reloaded};
    return recall_header(courier);
}

/* What goes to the error directory goes unchanged, under no header. */
static void follow_route(struct courier *courier, uint64_t oversized)
{
    const struct route *route = &courier->router.route;
    bool set_aside = route->outcome == OUTCOME_ERROR;
    struct buffer *label = &courier->label;
    label->size = 0;
    if (route->diverted) {
        const struct origin origin = courier_origin(courier);
        label_make(&origin, route, set_aside ? courier_header(courier) : (struct slice){0}, false,
                   label);
    }
    batch_place(&courier->batch,
                &(struct placement){
                    .place = route->place,
                    .place_hash = route->place_hash,
                    .header = set_aside ? (struct slice){0} : courier_header(courier),
                    .header_hash = set_aside ? 0 : courier->router.fields.header_hash,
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

void courier_add(struct courier *courier, const struct cut *cut, bool continues, const char *cause)
{
    struct router *router = &courier->router;
    struct route *route = &router->route;
    router_route(router, cut, courier->append.now);
    if (cause) {
        route->record = cut->bytes;
        router_set_aside(router, cause, courier->append.now);
    }
    if (route->outcome == OUTCOME_SKIPPED) {
        for (size_t i = 0; cut->kind == CUT_SKIPPED && i < cut->bytes.size; i++)
            courier->tally.skipped += cut->bytes.data[i] == '\n' || i + 1 == cut->bytes.size;
        courier->header_unused |= router->fields.header_hash != courier->remembered_header &&
                                  !router->fields.header_fixed;
        return;
    }
    bool fragment = cut->kind == CUT_FRAGMENT || cut->kind == CUT_LAST_FRAGMENT;
    if (cut->kind == CUT_FRAGMENT && !continues)
        courier->oversized = routes_new_number(courier->routes);
    if (route->moved || fragment || route->outcome == OUTCOME_ERROR ||
        courier->batch.groups.count == 0)
        follow_route(courier, fragment ? courier->oversized : 0);
    route->moved = fragment;
    if (cut->kind == CUT_VALUE) {
        ARRAY_PUSH(&courier->joined, xmemdup(route->record.data, route->record.size));
        route->record.data = courier->joined.items[courier->joined.count - 1];
    }
    batch_add(&courier->batch, route->record, cut->kind == CUT_LAST_FRAGMENT);
    courier->batch.irregular |= !cut->one_line && !fragment;
    courier->header_unused = false;
    if (continues)
        return;
    courier->tally.records++;
    courier->tally.late += route->outcome == OUTCOME_LATE;
    courier->tally.errors += route->outcome == OUTCOME_ERROR;
    if (route->outcome == OUTCOME_ERROR)
        log_limited(&refusals, "a record of %s goes to %s: %s", courier->path, route->place.data,
                    route->cause.message);
}

void courier_add_lines(struct courier *courier, struct slice *text)
{
    const struct profile *profile = courier->router.profile;
    if (profile->format == FORMAT_TEXT && !profile->start_pattern && !profile->skip_pattern &&
        profile->inputs.fields.count == 0 && courier->router.route.outcome == OUTCOME_OK &&
        text->size <= RECORD_MAX_SIZE)
        courier->tally.records += batch_add_lines(&courier->batch, text);
}

/* With no field to know a header by, a lone first line may as well be data. */
void courier_add_end(struct courier *courier)
{
    struct router *router = &courier->router;
    if (!courier->header_unused || router->profile->inputs.fields.count > 0)
        return;
    router_route_whole(router, courier->append.now);
    follow_route(courier, 0);
    batch_add(&courier->batch,
              router->route.outcome == OUTCOME_ERROR ? courier_header(courier) : slice_of(""),
              false);
    courier->header_unused = false;
}

static int append(struct courier *courier)
{
    struct batch *batch = &courier->batch;
    for (int result; (result = append_batch(courier->appender, &courier->append)) < 0;) {
        const struct group *refused = appender_refused(courier->appender);
        if (!refused || refused->placement.set_aside) {
            log_limited(&refusals, "a write to %s failed: %s", courier->path, error_text(result));
            return result == -ENOSPC || result == -EDQUOT || result == -EROFS || result == -EFBIG
                       ? result
                       : -EIO;
        }
        log_limited(&refusals, "records of %s go to the error directory: cannot write in %s: %s",
                    courier->path, group_place(batch, refused), error_text(result));
        size_t group = (size_t)(refused - batch->groups.items);
        AUTO_FREE char *cause =
            xasprintf("its directory cannot be written: %s", error_text(result));
        router_set_aside(&courier->router, cause, courier->append.now);
        follow_route(courier, 0);
        tally_note((struct tally){.errors = batch_move(batch, group)},
                   courier->append.rider.change);
    }
    return 0;
}

static void score_round(const struct courier *courier)
{
    const struct batch *batch = &courier->batch;
    for (size_t i = 0; i < batch->groups.count; i++) {
        const struct group *group = &batch->groups.items[i];
        if (group->placement.set_aside)
            routes_score_aside(courier->routes, courier->router.profile->name,
                               attributes_get(group_label(batch, group), LABEL_CAUSE),
                               group->placement.oversized ? group->ends
                                                          : batch_count(batch, group));
    }
    routes_score(courier->routes, courier->score, courier->tally);
}

int courier_send(struct courier *courier, struct rider rider)
{
    int result = remember_header(courier);
    if (result < 0)
        return result;
    courier->append.rider = rider;
    /* The file of a backlog may be forgotten already, and durable records need no later sync. */
    courier->append.file = rider.durable ? 0 : courier->file;
    courier->spread = courier->batch.groups.count;
    tally_note(courier->tally, rider.change);
    if (courier->batch.groups.count > 0)
        result = append(courier);
    else if (rider.commit)
        result = database_transact(courier->parts->database, rider.commit, rider.context);
    strings_free(&courier->joined);
    if (result < 0)
        return result;
    courier->header_was_unused = courier->header_unused;
    ledger_commit(courier->parts->ledger, rider.change); /* unless appending has */
    score_round(courier);
    return 0;
}

void courier_leave(struct courier *courier)
{
    enum publish_on_close when = courier->router.profile->publish_on_close;
    depot_end_trail(courier->parts->depot, courier->append.writer,
                    when == PUBLISH_ALWAYS || (when == PUBLISH_AUTO && !courier->appends));
}

void courier_await_room(struct courier *courier)
{
    struct latch latch;
    if (closer_await_room(depot_closer(courier->parts->depot), courier->append.writer,
                          latch_arm(&latch)))
        latch_wait(&latch);
}

size_t courier_spread(const struct courier *courier)
{
    return courier->spread;
}

size_t courier_footprint(const struct courier *courier)
{
    return batch_footprint(&courier->batch) + appender_footprint(courier->appender) +
           router_footprint(&courier->router);
}

void courier_trim(struct courier *courier)
{
    batch_free(&courier->batch);
    appender_trim(courier->appender);
    router_trim(&courier->router);
}
