#include "template/template.h"

#include <limits.h>

#include "os/files.h"
#include "time/clock.h"
#include "util/text.h"

/* Leaves room in PATH_MAX for the source's path and a file name. */
enum { LONGEST_DIRECTORY = 2048 };

bool template_uses(const struct template *template, enum part_kind kind)
{
    for (size_t i = 0; i < template->parts.count; i++)
        if (template->parts.items[i].kind == kind)
            return true;
    return false;
}

const char *template_start(const struct template *template)
{
    return template->parts.count > 0 && template->parts.items[0].text
               ? template->parts.items[0].text
               : "";
}

bool template_is_fixed(const struct template *template)
{
    return template->parts.count == 0 ||
           (template->parts.count == 1 && template_uses(template, PART_TEXT));
}

static int first_value(enum time_unit unit)
{
    return unit == UNIT_MONTH || unit == UNIT_DAY;
}

static int time_value(const struct template_part *part, const struct civil_time *time)
{
    const int values[] = {0,          time->year,   time->month, time->day,
                          time->hour, time->minute, time->second};
    int value = values[part->unit];
    return part->step == 1 ? value : value - (value - first_value(part->unit)) % part->step;
}

static void add_number(struct buffer *out, int value, int digits)
{
    char *text = buffer_reserve(out, (size_t)digits);
    for (int i = digits - 1; i >= 0; i--, value /= 10)
        text[i] = (char)('0' + abs(value % 10));
    out->size += (size_t)digits;
}

static bool is_dots(struct slice name)
{
    return name.size > 0 && name.size <= 2 && name.data[0] == '.' &&
           name.data[name.size - 1] == '.';
}

static void add_value(struct buffer *out, struct slice value, bool keep_slashes)
{
    static const char hex[] = "0123456789ABCDEF";
    value.size = MIN(value.size, (size_t)PATH_MAX); /* too long either way */
    char *end = buffer_reserve(out, value.size * 3);
    bool dots = is_dots(value);
    for (size_t i = 0; i < value.size; i++) {
        char c = value.data[i];
        if (dots || (c == '/' && !keep_slashes) || c == '%' || is_control(c)) {
            *end++ = '%';
            *end++ = hex[(unsigned char)c >> 4];
            c = hex[c & 0xf];
        }
        *end++ = c;
    }
    out->size = (size_t)(end - out->data);
}

static struct slice part_value(const struct template_part *part,
                               const struct template_values *values)
{
    if (part->kind == PART_FIELD)
        return values->fields[part->index];
    if (part->kind == PART_ATTRIBUTE)
        return values->attributes[part->index];
    const char *name = path_name(values->file);
    const char *extension = path_extension(name);
    switch (part->kind) {
    case PART_FILE_NAME:
        return slice_of(name);
    case PART_FILE_STEM:
        return (struct slice){name, (size_t)(extension - name)};
    case PART_FILE_EXTENSION:
        return slice_of(extension + (*extension == '.'));
    case PART_FILE_DIRECTORY:
        return (struct slice){values->file,
                              name == values->file ? 0 : (size_t)(name - values->file) - 1};
    case PART_INSTANCE:
        return slice_of(values->instance);
    default:
        return slice_of(values->hostname);
    }
}

/* Collapses empty segments, and encodes a . or .. that text and values have made together. */
static bool tidy_segments(struct buffer *out, size_t start, bool absolute)
{
    char raw[LONGEST_DIRECTORY];
    size_t size = out->size - start;
    if (size > sizeof raw)
        return false;
    memcpy(raw, buffer_text(out) + start, size);
    out->size = start;
    if (absolute)
        buffer_add_byte(out, '/');
    size_t first = out->size;
    for (size_t from = 0, to = 0; from < size; from = to + 1) {
        const char *slash = memchr(raw + from, '/', size - from);
        to = slash ? (size_t)(slash - raw) : size;
        struct slice segment = {raw + from, to - from};
        if (segment.size > NAME_MAX)
            return false;
        if (segment.size > 0 && out->size > first)
            buffer_add_byte(out, '/');
        if (is_dots(segment))
            add_value(out, segment, false);
        else
            buffer_add(out, segment.data, segment.size);
    }
    return true;
}

bool template_render(const struct template *template, const struct template_values *values,
                     struct buffer *out)
{
    size_t start = out->size;
    bool directory = template->kind == TEMPLATE_DIRECTORY;
    for (size_t i = 0; i < template->parts.count; i++) {
        const struct template_part *part = &template->parts.items[i];
        if (part->kind == PART_TEXT)
            buffer_add_text(out, part->text);
        else if (part->kind == PART_TIME)
            add_number(out, time_value(part, &values->time), part->digits);
        else if (values->verbatim)
            buffer_add(out, part_value(part, values).data, part_value(part, values).size);
        else
            add_value(out, part_value(part, values),
                      directory && part->kind == PART_FILE_DIRECTORY);
    }
    return !directory || tidy_segments(out, start, template_start(template)[0] == '/');
}

static bool same_time_values(const struct template *template, int64_t wall, int64_t other_wall)
{
    struct civil_time time = calendar_split(wall);
    struct civil_time other = calendar_split(other_wall);
    for (size_t i = 0; i < template->parts.count; i++) {
        const struct template_part *part = &template->parts.items[i];
        if (part->kind == PART_TIME && time_value(part, &time) != time_value(part, &other))
            return false;
    }
    return true;
}

static int64_t next_unit_start(enum time_unit unit, int64_t wall)
{
    if (unit == UNIT_YEAR || unit == UNIT_MONTH) {
        struct civil_time time = calendar_split(wall);
        return calendar_day(time.year, unit == UNIT_YEAR ? 13 : time.month + 1, 1) * DAY;
    }
    int64_t length = unit == UNIT_DAY      ? DAY
                     : unit == UNIT_HOUR   ? HOUR
                     : unit == UNIT_MINUTE ? MINUTE
                                           : SECOND;
    return wall - floor_mod(wall, length) + length;
}

int64_t template_window_end(const struct template *template, zone_t zone, int64_t instant)
{
    if (template->finest == UNIT_NONE)
        return NEVER;
    /* The values can change only where a unit starts or the zone's offset changes. */
    int64_t first_wall = instant + zone_offset(zone, instant);
    do {
        int64_t offset = zone_offset(zone, instant);
        instant = zone_next_change(zone, instant,
                                   next_unit_start(template->finest, instant + offset) - offset);
    } while (same_time_values(template, first_wall, instant + zone_offset(zone, instant)));
    return instant;
}
