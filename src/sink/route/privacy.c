#include "sink/route/privacy.h"

#include "base/attributes.h"
#include "base/os/rights.h"
#include "base/text.h"

/* Its value: owner, group, mode, whether it is contested, and the path in the sink. */
#define CLOSED_ATTRIBUTE "closed"

/* Only one group can be kept. */
static struct owner narrowed(struct owner above, struct owner directory)
{
    const bool is_same_group = above.gid == directory.gid;
    const mode_t with_own = rights_within(directory.mode & 055, above.mode, is_same_group);
    const mode_t with_above = rights_within(above.mode & 055, directory.mode, is_same_group);
    return (with_own & 050) || (with_own & ~with_above)
               ? (struct owner){directory.uid, directory.gid, with_own}
               : (struct owner){directory.uid, above.gid, with_above};
}

bool descent_enter(struct descent *descent, struct owner directory, bool *is_contested)
{
    const struct owner above = descent->rights;
    const struct owner rights = narrowed(above, directory);
    descent->is_contested |=
        descent->parent_owner != directory.uid && !rights_is_trusted(descent->parent_owner);
    *is_contested = descent->is_contested;
    descent->is_contested |= (directory.mode & 022) != 0;
    descent->parent_owner = directory.uid;
    if (rights.mode == (above.mode & 055))
        return false;
    descent->rights = rights;
    return true;
}

void privacy_note(struct owner rights, bool is_contested, const char *path,
                  struct buffer *attributes)
{
    AUTO_BUFFER struct buffer packed = {0};
    AUTO_FREE char *value =
        xasprintf("%u %u %o %d %s", rights.uid, rights.gid, rights.mode, is_contested, path);
    /* One attribute always fits. */
    (void)attributes_set(&packed, CLOSED_ATTRIBUTE, slice_of(value));
    buffer_add(attributes, packed.data, packed.size);
}

/* NULL if it has none that is safe to close. */
static char *counterpart(const struct profile *profile, enum area_kind kind, const char *file,
                         const char *path, bool is_contested)
{
    const struct sink_area *area = &profile->output.areas[kind];
    const char *below = profile->name && *path ? path_below(profile->name, path) : path;
    if (!area->start || !below)
        return NULL;
    if (!*path)
        return is_contested ? NULL : xstrdup(area->start);
    if (!*below)
        return area->is_shared || area->encloses ? NULL : xstrdup(area->start);
    return area->repeats_directories && !area->is_shared && !is_contested && path_below(below, file)
               ? path_join(area->start, below)
               : NULL;
}

/* The deeper of two with one counterpart has the narrower rights. */
static const char *add_closed(struct closed_dirs *closed, char *path, struct owner rights)
{
    for (size_t i = 0; i < closed->count; i++) {
        if (text_equals(closed->items[i].path, path)) {
            closed->items[i].rights = rights;
            free(path);
            return closed->items[i].path;
        }
    }
    ARRAY_PUSH(closed, ((struct closed_dir){path, rights}));
    return path;
}

static void take_closed(struct privacy *privacy, const struct profile *profile, const char *file,
                        struct slice value)
{
    AUTO_FREE char *text = xmemdup(value.data, value.size);
    char *rest = text;
    struct owner rights;
    rights.uid = (uid_t)strtoul(rest, &rest, 10);
    rights.gid = (gid_t)strtoul(rest, &rest, 10);
    rights.mode = (mode_t)strtoul(rest, &rest, 8);
    const bool is_contested = strtoul(rest, &rest, 10) != 0;
    for (enum area_kind kind = 0; kind < AREA_COUNT; kind++) {
        char *path = counterpart(profile, kind, file, rest + (*rest == ' '), is_contested);
        privacy->is_exposed[kind] |= !path;
        if (path)
            privacy->cover[kind] = add_closed(&privacy->closed, path, rights);
    }
    free(privacy->private_name);
    privacy->private_name = private_dir_name(rights);
}

void privacy_find(struct privacy *privacy, const struct profile *profile, const char *file,
                  struct slice attributes)
{
    const char *name = NULL;
    privacy_free(privacy);
    for (struct slice value; attributes_next(&attributes, &name, &value);)
        if (!profile->output.destination && text_equals(name, CLOSED_ATTRIBUTE))
            take_closed(privacy, profile, file, value);
}

void privacy_free(struct privacy *privacy)
{
    for (size_t i = 0; i < privacy->closed.count; i++)
        free(privacy->closed.items[i].path);
    free(privacy->closed.items);
    free(privacy->private_name);
    *privacy = (struct privacy){0};
}

char *privacy_move(const struct privacy *privacy, const struct profile *profile,
                   enum area_kind kind, const char *path)
{
    const char *start = profile->output.areas[kind].start;
    if (!privacy->private_name || !start ||
        (kind == AREA_OUTPUT && profile->output.may_name_file) ||
        (!privacy->is_exposed[kind] && path_below(privacy->cover[kind], path)))
        return NULL;
    const char *rest = path_below(start, path);
    if (!rest)
        return path_join(path, privacy->private_name);
    /* Beside the day's directory, so that a pattern for what is set aside still finds it. */
    const struct template *aside = kind == AREA_LATE    ? profile->late_directory
                                   : kind == AREA_ERROR ? profile->error_directory
                                                        : NULL;
    if (aside && *rest && !(template_needs(aside) & ~(unsigned)(NEEDS_TIME | NEEDS_ARRIVAL)))
        return xasprintf("%.*s.%s", (int)(strlen(path) - text_ends_with(path, "/")), path,
                         privacy->private_name);
    AUTO_FREE char *own = path_join(start, privacy->private_name);
    return path_join(own, rest);
}
