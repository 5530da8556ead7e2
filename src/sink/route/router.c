#include "sink/route/router.h"

#include "time/clock.h"
#include "util/attributes.h"
#include "util/hash.h"
#include "util/text.h"

enum { LONGEST_TIME = 100 };

static void forget_places(struct router *router)
{
    known_places_free(&router->known_places);
    router->route.place = (struct slice){"", 0};
    router->placed_period = NEVER;
}

static void forget_results(struct router *router)
{
    memset(router->windows, 0, sizeof router->windows);
    forget_places(router);
    router->time_text.size = 0;
    for (size_t i = 0; i < router->profile->inputs.attributes.count; i++) {
        const char *name = router->profile->inputs.attributes.items[i];
        AUTO_FREE char *full_name = xasprintf("user.%s", name);
        router->attributes[i] = attributes_get(buffer_slice(&router->packed_attributes), full_name);
    }
}

void router_configure(struct router *router, const struct profile *profile, const char *file,
                      struct identity identity)
{
    AUTO_BUFFER struct buffer header = router->fields.header;
    router->fields = (struct fields){.scratch = router->fields.scratch};
    router->profile = profile;
    router->identity = identity;
    replace_string(&router->file, file);
    if (header.size > 0 && profile->format == FORMAT_DELIMITED)
        fields_take_header(&router->fields, profile, buffer_slice(&header), &router->route.cause);
    forget_results(router);
}

void router_set_attributes(struct router *router, struct slice packed)
{
    router->packed_attributes.size = 0;
    buffer_add(&router->packed_attributes, packed.data, packed.size);
    forget_results(router);
}

void router_free(struct router *router)
{
    fields_free(&router->fields);
    buffer_free(&router->packed_attributes);
    buffer_free(&router->rendered);
    buffer_free(&router->time_text);
    forget_places(router);
    free(router->file);
}

size_t router_footprint(const struct router *router)
{
    return router->fields.scratch.capacity + router->known_places.footprint;
}

void router_trim(struct router *router)
{
    buffer_free(&router->fields.scratch);
    forget_places(router);
}

static inline int64_t window_end(struct router *router, const struct template *template,
                                 int64_t time)
{
    const struct profile *profile = router->profile;
    struct window *window =
        &router->windows[template == &profile->directory        ? OUTCOME_OK
                         : template == &profile->late_directory ? OUTCOME_LATE
                                                                : OUTCOME_ERROR];
    if (time < window->from || time >= window->end)
        *window = (struct window){time, template_window_end(template, profile->zone, time)};
    return window->end;
}

static inline int64_t deadline_of(struct router *router, const struct template *template,
                                  int64_t time)
{
    return (template->finest == UNIT_NONE ? time : window_end(router, template, time) - 1) +
           router->profile->late_limit;
}

static bool needs_record(const struct template *template)
{
    return template_uses(template, PART_FIELD) || template_uses(template, PART_ATTRIBUTE);
}

static void add_names(const struct router *router, const struct template_values *values,
                      bool broken, struct buffer *place)
{
    const struct profile *profile = router->profile;
    if (broken && needs_record(&profile->prefix))
        buffer_add_text(place, "records");
    else
        template_render(&profile->prefix, values, place);
    buffer_add_byte(place, '\0');
    if (!broken || !needs_record(&profile->suffix))
        template_render(&profile->suffix, values, place);
    buffer_add_byte(place, '\0');
}

static bool render_place(struct router *router, const struct template *template, int64_t time)
{
    struct route *route = &router->route;
    struct buffer *text = &router->rendered;
    bool broken = route->outcome == OUTCOME_ERROR;
    const struct template_values values = {
        .time = calendar_split(time + zone_offset(router->profile->zone, time)),
        .fields = router->fields.values,
        .attributes = router->attributes,
        .file = router->file,
        .instance = router->identity.instance,
        .hostname = router->identity.hostname,
    };
    text->size = 0;
    if (!template_render(template, &values, text)) {
        if (!broken)
            return false;
        text->size = 0;
        buffer_add_text(text, "errors");
    }
    buffer_add_byte(text, '\0');
    add_names(router, &values, broken, text);
    route->place = buffer_slice(text);
    route->place_hash = hash_bytes(text->data, text->size);
    return true;
}

/* False if the directory's name is too long. */
static bool place(struct router *router, const struct template *template, enum outcome outcome,
                  int64_t time)
{
    const struct profile *profile = router->profile;
    struct route *route = &router->route;
    route->windowed = template->finest != UNIT_NONE;
    route->diverted = template != &profile->directory;
    /* A number for the stretch of time in which the time variables stay the same. */
    int64_t period = profile->names_use_time ? floor_div(time, SECOND)
                     : route->windowed       ? window_end(router, template, time)
                                             : 0;
    if (period == router->placed_period && outcome == route->outcome && !profile->place_fields)
        return true;

    route->outcome = outcome;
    route->moved = true;
    router->placed_period = NEVER;
    const struct place_key key = {period, (int)outcome,
                                  outcome == OUTCOME_ERROR ? 0 : profile->place_fields,
                                  router->fields.values};
    const struct place *known = key.fields ? known_places_find(&router->known_places, &key) : NULL;
    if (known) {
        route->place = known->text;
        route->place_hash = known->hash;
    } else if (!render_place(router, template, time)) {
        return false;
    } else if (key.fields) {
        known_places_add(&router->known_places, &key,
                         (struct place){route->place, route->place_hash});
    }
    router->placed_period = period;
    return true;
}

void router_set_aside(struct router *router, const char *cause, int64_t now)
{
    struct route *route = &router->route;
    if (cause != route->cause.message)
        error_format(&route->cause, "%s", cause);
    place(router, &router->profile->error_directory, OUTCOME_ERROR, now);
    route->closes = route->deadline = deadline_of(router, &router->profile->error_directory, now);
}

static int parse_time(struct router *router, struct slice text, int64_t now, struct error *cause)
{
    const struct profile *profile = router->profile;
    if (!profile->time_format && text.size <= LONGEST_TIME &&
        timestamp_parse_common(&router->time_memo, text, profile->zone, &router->time)) {
        router->time_text.size = 0;
        return 0;
    }
    /* A year that is left out depends on today's date, so the last answer does not last. */
    if (text.size > 0 && slice_equals(text, buffer_slice(&router->time_text)) &&
        now == router->time_read_at)
        return 0;
    router->time_text.size = 0;
    if (text.size > LONGEST_TIME ||
        !timestamp_parse_record(text, profile->time_format, profile->zone, now, &router->time)) {
        int shown = (int)MIN(text.size, LONGEST_TIME);
        if (profile->time_format)
            return FAIL(cause, -EINVAL, "its time \"%.*s\" does not fit sink.time.format, %s",
                        shown, text.data, profile->time_format);
        return FAIL(cause, -EINVAL,
                    "its time \"%.*s\" is not recognised; set sink.time.format (day and month "
                    "order is never guessed)",
                    shown, text.data);
    }
    buffer_add(&router->time_text, text.data, text.size);
    router->time_read_at = now;
    return 0;
}

static int record_time(struct router *router, int64_t now, int64_t *time, struct error *cause)
{
    const struct profile *profile = router->profile;
    const struct template_part *basis = &profile->time_basis.parts.items[0];
    for (size_t i = 0; i < profile->inputs.attributes.count; i++)
        if (!router->attributes[i].data)
            return FAIL(cause, -ENODATA,
                        "the attribute user.%s is not set on the file or its directories",
                        profile->inputs.attributes.items[i]);
    *time = now;
    if (basis->kind == PART_NOW)
        return 0;
    if (parse_time(
            router,
            (basis->kind == PART_FIELD ? router->fields.values : router->attributes)[basis->index],
            now, cause) < 0)
        return -EINVAL;
    *time = router->time;
    if (*time > now + DAY || *time < 0)
        return FAIL(cause, -ERANGE, "its time %s is %s",
                    timestamp_format(*time, profile->zone).text,
                    *time < 0 ? "before 1970" : "over a day ahead");
    return 0;
}

static int route_by_time(struct router *router, int64_t now)
{
    const struct profile *profile = router->profile;
    struct route *route = &router->route;
    int64_t time = 0;
    if (record_time(router, now, &time, &route->cause) < 0)
        return -EINVAL;
    route->closes = route->deadline = deadline_of(router, &profile->directory, time);
    bool late = route->deadline < now;
    bool divert = late && profile->late_action == LATE_DIVERT;
    if (late)
        route->closes =
            divert ? deadline_of(router, &profile->late_directory, now) : now + profile->late_limit;
    if (!place(router, divert ? &profile->late_directory : &profile->directory,
               late ? OUTCOME_LATE : OUTCOME_OK, divert ? now : time))
        return FAIL(&route->cause, -ENAMETOOLONG, "a value makes its directory's name too long");
    return 0;
}

void router_route_whole(struct router *router, int64_t now)
{
    if (router->profile->inputs.fields.count > 0)
        router_set_aside(
            router, "it holds NUL bytes, as binary and UTF-16 files do, so it has no fields", now);
    else if (route_by_time(router, now) < 0)
        router_set_aside(router, router->route.cause.message, now);
}

static bool is_new_header(struct router *router, struct slice row)
{
    struct error ignored;
    const struct profile *profile = router->profile;
    return profile->format == FORMAT_DELIMITED && profile->inputs.fields.count > 0 &&
           fields_take_header(&router->fields, profile, row, &ignored);
}

void router_route(struct router *router, const struct cut *cut, int64_t now)
{
    const struct profile *profile = router->profile;
    struct route *route = &router->route;
    route->record = cut->bytes;
    if (cut->kind != CUT_RECORD || cut->bytes.size > RECORD_MAX_SIZE) {
        if (cut->kind != CUT_BROKEN)
            error_format(&route->cause, "it is over 16 MiB");
        else if (!has_bare_cr(cut->bytes, &route->cause))
            error_format(&route->cause, "a quoted cell is not closed properly");
        router_set_aside(router, route->cause.message, now);
        return;
    }
    enum fields_result result = fields_read(&router->fields, profile, cut->bytes, &route->cause);
    if (result == FIELDS_READ && route_by_time(router, now) == 0) {
        route->record = profile->format == FORMAT_TEXT ? cut->bytes : slice_skip_bom(cut->bytes);
    } else if (result == FIELDS_BLANK || result == FIELDS_HEADER ||
               is_new_header(router, slice_skip_bom(cut->bytes))) {
        route->outcome = OUTCOME_SKIPPED;
    } else {
        router_set_aside(router, route->cause.message, now);
    }
}
