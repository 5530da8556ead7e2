#include "sink/route/router.h"

#include "base/attributes.h"
#include "base/hash.h"
#include "base/text.h"
#include "base/time/calendar.h"
#include "base/time/clock.h"
#include "base/time/record_time.h"

static void forget_places(struct router *router)
{
    known_places_free(&router->known_places);
    router->route.place = (struct slice){"", 0};
    router->placed_period = NEVER;
}

static struct template_values values_of(const struct router *router, int64_t time, int64_t now)
{
    return (struct template_values){.time = time,
                                    .arrival = now,
                                    .fields = router->fields.values,
                                    .attributes = router->attributes,
                                    .file = router->is_whole ? router->file : router->records_file,
                                    .instance = router->identity.instance,
                                    .hostname = router->identity.hostname};
}

static void find_shown_values(struct router *router)
{
    const struct profile *profile = router->profile;
    const struct template_values values = values_of(router, 0, 0);
    const struct template *templates[AREA_COUNT] = {profile->directory, profile->late_directory,
                                                    NULL, profile->link};
    for (enum area_kind kind = 0; kind < AREA_COUNT; kind++)
        router->shown.plain_levels[kind] =
            templates[kind] ? template_plain_levels(templates[kind], &values) : SIZE_MAX;
    router->shown.in_file_names =
        template_fields(profile->prefix) || template_fields(profile->suffix);
}

static void forget_results(struct router *router)
{
    memset(router->windows, 0, sizeof router->windows);
    forget_places(router);
    privacy_find(&router->privacy, router->profile, router->file,
                 buffer_slice(&router->packed_attributes));
    router->time_text.size = 0;
    router->time_read_at = NEVER;
    for (size_t i = 0; i < router->profile->inputs.attributes.count; i++) {
        const char *name = router->profile->inputs.attributes.items[i];
        AUTO_FREE char *full_name = xasprintf("user.%s", name);
        router->attributes[i] = attributes_get(buffer_slice(&router->packed_attributes), full_name);
    }
    find_shown_values(router);
}

void router_configure(struct router *router, const struct profile *profile, const char *file,
                      struct identity identity)
{
    AUTO_BUFFER struct buffer header = router->fields.header;
    router->fields = (struct fields){.scratch = router->fields.scratch};
    router->profile = profile;
    router->identity = identity;
    AUTO_FREE UNUSED char *before = router->file; /* which `file` may be */
    router->file = xstrdup(file);
    free(router->records_file);
    router->records_file = records_name(file);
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
    privacy_free(&router->privacy);
    buffer_free(&router->packed_attributes);
    buffer_free(&router->rendered);
    buffer_free(&router->joined);
    buffer_free(&router->time_text);
    forget_places(router);
    free(router->file);
    free(router->records_file);
}

size_t router_footprint(const struct router *router)
{
    return router->fields.scratch.capacity + router->joined.capacity +
           router->known_places.footprint;
}

void router_trim(struct router *router)
{
    buffer_free(&router->fields.scratch);
    buffer_free(&router->joined);
    forget_places(router);
}

static inline int64_t window_end(struct router *router, const struct template *template,
                                 int64_t time)
{
    const struct profile *profile = router->profile;
    struct window *window = &router->windows[template == profile->directory        ? OUTCOME_OK
                                             : template == profile->late_directory ? OUTCOME_LATE
                                                                                   : OUTCOME_ERROR];
    if (time < window->from || time >= window->end) {
        int64_t end = template_window_end(template, time);
        *window = (struct window){end == NEVER ? INT64_MIN : time, end};
    }
    return window->end;
}

static inline int64_t deadline_of(struct router *router, const struct template *template,
                                  int64_t time)
{
    int64_t end = window_end(router, template, time);
    return (end == NEVER ? time : end - 1) + router->profile->output.late_limit;
}

/* For the path that has just been rendered from `start` on. */
static int keep_in_bounds(struct router *router, enum area_kind kind, size_t start,
                          struct error *cause)
{
    const struct strings *neighbours = &router->profile->output.areas[kind].neighbours;
    struct buffer *text = &router->rendered;
    if (neighbours->count == 0 && !router->privacy.private_name)
        return 0;
    AUTO_FREE char *path = xmemdup(buffer_text(text) + start, text->size - start);
    for (size_t i = 0; i < neighbours->count; i++)
        if (path_below(neighbours->items[i], path))
            return FAIL(cause, -EPERM, "its directory \"%s\" is another sink's", path);
    AUTO_FREE char *moved = privacy_move(&router->privacy, router->profile, kind, path);
    if (moved) {
        text->size = start;
        buffer_add_text(text, moved);
    }
    return 0;
}

/* AREA_COUNT for a template of a name. */
static enum area_kind area_kind_of(const struct profile *profile, const struct template *template)
{
    return template == profile->directory         ? AREA_OUTPUT
           : template == profile->late_directory  ? AREA_LATE
           : template == profile->error_directory ? AREA_ERROR
           : template == profile->link            ? AREA_LINK
                                                  : AREA_COUNT;
}

/* A record that is set aside must have a place, and gets `fallback` for what it cannot give. */
static int add_rendered(struct router *router, const struct template *template,
                        const struct template_values *values, const char *fallback)
{
    struct buffer *text = &router->rendered;
    const size_t start = text->size;
    const bool broken = router->route.outcome == OUTCOME_ERROR;
    const enum area_kind kind = area_kind_of(router->profile, template);
    struct error ignored;
    struct error *cause = broken ? &ignored : &router->route.cause;
    int result = broken && (template_needs(template) & (NEEDS_FIELD | NEEDS_ATTRIBUTE))
                     ? -ENODATA
                     : template_render(template, values, text, cause);
    if (result >= 0 && kind != AREA_COUNT)
        result = keep_in_bounds(router, kind, start, cause);
    if (result < 0) {
        text->size = start;
        buffer_add_text(text, fallback);
        if (kind == AREA_ERROR && router->privacy.private_name) {
            buffer_add_byte(text, '/');
            buffer_add_text(text, router->privacy.private_name);
        }
    }
    buffer_add_byte(text, '\0');
    return broken ? 0 : result;
}

static int render_place(struct router *router, const struct template *template, int64_t time,
                        int64_t now)
{
    const struct template_values values = values_of(router, time, now);
    struct buffer *text = &router->rendered;
    text->size = 0;
    if (add_rendered(router, template, &values, "errors") < 0 ||
        add_rendered(router, router->profile->prefix, &values, "records") < 0 ||
        add_rendered(router, router->profile->suffix, &values, "") < 0)
        return -EINVAL;
    const struct template *link = router->profile->link;
    /* A record that cannot give its link does without. */
    if (link && router->route.outcome == OUTCOME_OK)
        (void)add_rendered(router, link, &values, "");
    else if (link)
        buffer_add_byte(text, '\0');
    router->route.place = buffer_slice(text);
    router->route.place_hash = hash_bytes(text->data, text->size);
    return 0;
}

/* On failure, the route has the cause. */
static int place(struct router *router, const struct template *template, enum outcome outcome,
                 int64_t time, int64_t now)
{
    const struct profile *profile = router->profile;
    struct route *route = &router->route;
    if (profile->places_use_arrival && router->placed_arrival != floor_div(now, SECOND)) {
        forget_places(router);
        router->placed_arrival = floor_div(now, SECOND);
    }
    int64_t end = window_end(router, template, time);
    route->windowed = end != NEVER;
    route->diverted = template != profile->directory;
    /* A number for the stretch of time in which the time variables stay the same. */
    int64_t period = profile->names_use_time ? floor_div(time, SECOND) : route->windowed ? end : 0;
    if (period == router->placed_period && outcome == route->outcome && !profile->place_fields)
        return 0;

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
    } else if (render_place(router, template, time, now) < 0) {
        return -EINVAL;
    } else if (key.fields) {
        known_places_add(&router->known_places, &key,
                         (struct place){route->place, route->place_hash});
    }
    router->placed_period = period;
    return 0;
}

void router_set_aside(struct router *router, const char *cause, int64_t now)
{
    struct route *route = &router->route;
    if (cause != route->cause.message)
        error_format(&route->cause, "%s", cause);
    (void)place(router, router->profile->error_directory, OUTCOME_ERROR, now,
                now); /* never fails */
    route->closes = route->deadline = deadline_of(router, router->profile->error_directory, now);
}

/* Leaves it in router->time. */
static int read_time(struct router *router, int64_t now, struct error *cause)
{
    const struct profile *profile = router->profile;
    const struct slice text =
        profile->time_field < 0 ? (struct slice){0} : router->fields.values[profile->time_field];
    if (text.data && !profile->time_format && text.size <= LONGEST_TIME &&
        timestamp_parse_common(&router->time_memo, text, profile->zone, now, &router->time)) {
        router->time_read_at = NEVER;
        return 0;
    }
    /* A year that is left out depends on today's date, so the last answer does not last. */
    if (now == router->time_read_at &&
        (text.data ? slice_equals(text, buffer_slice(&router->time_text))
                   : !template_fields(profile->time_basis)))
        return 0;
    const struct template_values values = values_of(router, now, now);
    router->time_read_at = NEVER;
    if (template_time(profile->time_basis, &values, &router->time, cause) < 0)
        return -EINVAL;
    router->time_text.size = 0;
    buffer_add(&router->time_text, text.data, text.size);
    router->time_read_at = now;
    return 0;
}

static int record_time(struct router *router, int64_t now, int64_t *time, struct error *cause)
{
    *time = now;
    if (router->profile->by_arrival)
        return 0;
    if (read_time(router, now, cause) < 0)
        return -EINVAL;
    *time = router->time;
    if (*time > now + DAY || *time < 0)
        return FAIL(cause, -ERANGE, "its time \"%s\" is %s",
                    timestamp_format(*time, router->profile->zone).text,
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
    route->closes = route->deadline = deadline_of(router, profile->directory, time);
    bool late = route->deadline < now;
    bool divert = late && profile->late_action == LATE_DIVERT && !router->accepts_late;
    if (late)
        route->closes = divert ? deadline_of(router, profile->late_directory, now)
                               : now + profile->output.late_limit;
    return place(router, divert ? profile->late_directory : profile->directory,
                 late ? OUTCOME_LATE : OUTCOME_OK, divert ? now : time, now);
}

void router_route_header(struct router *router, int64_t now)
{
    if (profile_needs_fields(router->profile))
        router_set_aside(router, NOT_TEXT, now);
    else if (route_by_time(router, now) < 0)
        router_set_aside(router, router->route.cause.message, now);
}

void router_route_whole(struct router *router, int64_t now)
{
    router->is_whole = true;
    router_route_header(router, now);
}

/* A blank stays between two words or numbers, which would else become one. */
static struct slice join_lines(struct slice value, struct buffer *line)
{
    line->size = 0;
    while (value.size > 0) {
        const char *end = memchr(value.data, '\n', value.size);
        size_t size = end ? (size_t)(end - value.data) + 1 : value.size;
        const struct slice piece = slice_trim((struct slice){value.data, size});
        if (piece.size > 0 && line->size > 0 && !strchr("{[,:", line->data[line->size - 1]) &&
            !strchr("}],:", *piece.data))
            buffer_add_byte(line, ' ');
        buffer_add(line, piece.data, piece.size);
        value = slice_from(value, size);
    }
    buffer_add_byte(line, '\n');
    return buffer_slice(line);
}

void router_route(struct router *router, const struct cut *cut, int64_t now)
{
    const struct profile *profile = router->profile;
    struct route *route = &router->route;
    const struct slice record = route->record =
        cut->kind == CUT_VALUE ? join_lines(cut->bytes, &router->joined) : cut->bytes;
    if (cut->kind == CUT_SKIPPED || cut->kind == CUT_FILLER) {
        route->outcome = OUTCOME_SKIPPED;
        return;
    }
    if (cut->kind > CUT_VALUE || record.size > RECORD_MAX_SIZE) {
        if (cut->kind != CUT_BROKEN)
            error_format(&route->cause, "it is over 16 MiB");
        else if (!has_bare_cr(record, &route->cause))
            error_format(&route->cause, "a quoted cell is not closed properly");
        router_set_aside(router, route->cause.message, now);
        return;
    }
    enum fields_result result = fields_read(&router->fields, profile, record, &route->cause);
    if (result == FIELDS_READ && route_by_time(router, now) == 0) {
        route->record = profile->format == FORMAT_TEXT ? record : slice_skip_bom(record);
    } else if (result == FIELDS_BLANK || result == FIELDS_HEADER ||
               fields_take_new_header(&router->fields, profile, slice_skip_bom(record))) {
        route->outcome = OUTCOME_SKIPPED;
    } else {
        router_set_aside(router, route->cause.message, now);
    }
}
