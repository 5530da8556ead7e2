#include "sink/route/areas.h"

#include "base/text.h"

/* An area, and the sinks that have it. */
struct holding {
    char *located;
    const char *destination;
    size_t sink; /* the first */
    bool is_shared;
};

struct holdings {
    ARRAY(struct holding) list;
};

static char *start_of(const struct profile *profile, enum area_kind kind)
{
    const struct template *templates[AREA_COUNT] = {profile->directory, profile->late_directory,
                                                    profile->error_directory, profile->link};
    if (!templates[kind])
        return NULL;
    const char *start = template_start(templates[kind]);
    bool names_file = kind == AREA_LINK || (kind == AREA_OUTPUT && profile->output.may_name_file);
    bool is_whole = template_is_fixed(templates[kind]) && !names_file;
    return is_whole && !text_ends_with(start, "/") ? xstrdup(start) : path_directory(start);
}

static struct holding holding_of(const struct profile *profile, const char *start,
                                 const struct output_dirs *dirs)
{
    const char *destination = profile->output.destination;
    return (struct holding){.located = destination ? xstrdup(start + strspn(start, "/"))
                                                   : output_dirs_locate(dirs, start),
                            .destination = destination ? destination : ""};
}

/* The rest of `inner`'s path, if it is at or below `outer`. */
static const char *held_below(const struct holding *outer, const struct holding *inner)
{
    return (*outer->located == '/') == (*inner->located == '/') &&
                   text_equals(outer->destination, inner->destination)
               ? path_below(outer->located, inner->located)
               : NULL;
}

static void add_holding(struct holdings *all, struct holding holding, size_t sink)
{
    for (size_t i = 0; i < all->list.count; i++) {
        const char *rest = held_below(&all->list.items[i], &holding);
        if (rest && !*rest) {
            all->list.items[i].is_shared |= all->list.items[i].sink != sink;
            free(holding.located);
            return;
        }
    }
    holding.sink = sink;
    ARRAY_PUSH(&all->list, holding);
}

static void survey(struct sink_area *area, struct holding own, size_t sink,
                   const struct holdings *all)
{
    for (size_t i = 0; i < all->list.count; i++) {
        const struct holding *other = &all->list.items[i];
        const char *rest = held_below(&own, other);
        if (!rest || (other->sink == sink && !other->is_shared))
            continue;
        area->is_shared |= !*rest;
        area->encloses |= *rest != '\0';
        if (*rest && !other->is_shared)
            ARRAY_PUSH(&area->neighbours, path_join(area->start, rest));
    }
    free(own.located);
}

void areas_find(struct profiles *profiles, const struct output_dirs *dirs)
{
    struct holdings all = {0};
    for (size_t sink = 0; sink < profiles->list.count; sink++) {
        const struct profile *profile = profiles->list.items[sink];
        for (enum area_kind kind = 0; kind < AREA_COUNT; kind++) {
            AUTO_FREE char *start = start_of(profile, kind);
            if (start)
                add_holding(&all, holding_of(profile, start, dirs), sink);
        }
    }
    for (size_t sink = 0; sink < profiles->list.count; sink++) {
        for (struct profile *own = profiles->list.items[sink]; own; own = own->for_tables) {
            for (enum area_kind kind = 0; kind < AREA_COUNT; kind++) {
                struct sink_area *area = &own->output.areas[kind];
                strings_free(&area->neighbours);
                free(area->start);
                area->start = start_of(own, kind);
                if (area->start)
                    survey(area, holding_of(own, area->start, dirs), sink, &all);
            }
        }
    }
    for (size_t i = 0; i < all.list.count; i++)
        free(all.list.items[i].located);
    free(all.list.items);
}
