/* The stretch of time for which a template gives the same result. */
#include "config/template/tree.h"

#include "base/duration.h"
#include "base/heap.h"
#include "base/time/calendar.h"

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

static void show_clocks(const struct template *template, int64_t instant, struct buffer *out)
{
    out->size = 0;
    for (size_t i = 0; i < template->clocks.count; i++)
        clock_show(template->clocks.items[i], instant, out);
}

/* What a clock shows can change only where its unit starts or its zone's offset changes. */
static int64_t next_chance(const struct template *template, int64_t instant)
{
    int64_t earliest = NEVER;
    for (size_t i = 0; i < template->clocks.count; i++) {
        const struct node *clock = template->clocks.items[i];
        int64_t offset = zone_offset(clock->zone, instant);
        earliest = MIN(earliest, next_unit_start(clock->unit, instant + offset) - offset);
    }
    for (size_t i = 0; i < template->clocks.count; i++)
        earliest = zone_next_change(template->clocks.items[i]->zone, instant, earliest);
    return earliest;
}

int64_t template_window_end(const struct template *template, int64_t instant)
{
    AUTO_BUFFER struct buffer first = {0};
    AUTO_BUFFER struct buffer later = {0};
    if (template->clocks.count == 0)
        return NEVER;
    show_clocks(template, instant, &first);
    do {
        instant = next_chance(template, instant);
        show_clocks(template, instant, &later);
    } while (slice_equals(buffer_slice(&first), buffer_slice(&later)));
    return instant;
}
