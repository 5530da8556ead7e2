#include "sink/output/names.h"

#include <limits.h>

#include "base/os/files.h"
#include "base/text.h"
#include "base/time/uuid.h"

enum { LONGEST_SUFFIX = 64 };

static const char *compression_extension(enum compression compression)
{
    return compression == COMPRESSION_GZIP ? ".gz" : compression == COMPRESSION_ZSTD ? ".zst" : "";
}

static char *compose(const char *start, struct slice prefix, const char *unique, const char *suffix,
                     size_t room)
{
    AUTO_FREE char *end = xasprintf("_%s%s%.*s", unique, *suffix && *suffix != '.' ? "." : "",
                                    (int)utf8_fit(slice_of(suffix), LONGEST_SUFFIX), suffix);
    size_t kept = utf8_fit(prefix, room - strlen(start) - strlen(end));
    return xasprintf("%s%.*s%s", start, (int)kept, prefix.data, end);
}

char *name_temporary(const char *prefix, unsigned index, const char *suffix)
{
    char number[16];
    text_format(number, sizeof number, "%u", index);
    return compose(TEMPORARY_PREFIX, slice_of(prefix), number, suffix, NAME_MAX);
}

char *name_unique_temporary(const struct output_row *row)
{
    const size_t room = NAME_MAX - sizeof TEMPORARY_PREFIX - sizeof(struct uuid);
    if (row->destination) /* rclone would read some names differently */
        return xasprintf(TEMPORARY_PREFIX "%s", uuid_make(row->id).text);
    return xasprintf(TEMPORARY_PREFIX "%s_%.*s", uuid_make(row->id).text,
                     (int)utf8_fit(slice_of(row->name), room), row->name);
}

/* A final name must not look temporary, and tells how it is compressed. */
static char *finish(const struct output_row *row, const char *name)
{
    const char *extension = compression_extension((enum compression)row->compression);
    bool disguise = is_temporary(name);
    return xasprintf("%s%s%s", disguise ? "%5F" : "", name + disguise,
                     text_ends_with(name, extension) ? "" : extension);
}

static char *unique_name(const struct output_row *row, struct slice prefix, const char *suffix)
{
    const size_t room = NAME_MAX - strlen(TEMPORARY_PREFIX "%5F.zst");
    AUTO_FREE char *name = compose("", prefix, uuid_make(row->id).text, suffix, room);
    return finish(row, name);
}

void name_by_parts(struct output_row *row, const char *prefix, const char *suffix)
{
    free(row->name);
    row->name = unique_name(row, slice_of(prefix), suffix);
    replace_string(&row->other_name, row->name);
}

void name_exactly(struct output_row *row, const char *name, const char *split)
{
    free(row->name);
    free(row->other_name);
    row->other_name = unique_name(row, (struct slice){name, (size_t)(split - name)}, split);
    row->name = finish(row, name);
    if (strlen(row->name) > NAME_MAX)
        replace_string(&row->name, row->other_name);
}

static void drop_extension(char *name, const char *extension)
{
    if (text_ends_with(name, extension))
        name[strlen(name) - strlen(extension)] = '\0';
}

void name_as_plain(struct output_row *row)
{
    const char *extension = compression_extension((enum compression)row->compression);
    drop_extension(row->name, extension);
    drop_extension(row->other_name, extension);
    if (!*row->name || is_dot_name(row->name))
        replace_string(&row->name, row->other_name);
    row->compression = COMPRESSION_NONE;
}

char *name_of_copy(const struct output_row *row)
{
    return xasprintf(TEMPORARY_PREFIX "%s", row->other_name);
}
