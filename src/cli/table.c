#include "cli/table.h"

#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "base/time/timestamp.h"
#include "base/units.h"

/* Rows are held back to be aligned, but not without end. */
enum { MOST_CELLS_HELD = 50000 };

static size_t column_count(const struct table *table)
{
    size_t count = 1;
    while (count < TABLE_MAX_COLUMNS && table->headings[count])
        count++;
    return count;
}

static size_t width_of(const char *text)
{
    return utf8_count(slice_of(text));
}

static const char *colour_of(const char *cell)
{
    static const char *const colours[][2] = {
        {"COMPLETED", "32"}, {"ok", "32"},    {"PENDING", "33"}, {"late", "33"},
        {"INVALID", "31"},   {"error", "31"}, {"failing", "31"}};
    for (size_t i = 0; i < COUNT_OF(colours); i++)
        if (text_equals(cell, colours[i][0]))
            return colours[i][1];
    return NULL;
}

static bool wants_colour(void)
{
    const char *refusal = getenv("NO_COLOR");
    const char *terminal = getenv("TERM");
    return isatty(STDOUT_FILENO) && !(refusal && *refusal) &&
           !(terminal && text_equals(terminal, "dumb"));
}

static const char *heading_of(const struct table *table, size_t column)
{
    return table->headings[column] + strspn(table->headings[column], ">?");
}

static bool is_shown(const struct table *table, size_t column)
{
    return table->headings[column][0] != '?' || table->filled[column];
}

static void print_cell(const struct table *table, size_t column, const char *cell,
                       const char *colour)
{
    if (!is_shown(table, column))
        return;
    bool right = table->headings[column][0] == '>';
    bool last = true;
    for (size_t later = column + 1; later < column_count(table); later++)
        last &= !is_shown(table, later);
    int padding =
        (int)(MAX(table->widths[column], width_of(heading_of(table, column))) - width_of(cell));
    printf("%*s", right ? padding : 0, "");
    if (colour)
        printf("\033[%sm%s\033[0m", colour, cell);
    else
        printf("%s", cell);
    printf("%*s%s", right || last ? 0 : padding, "", last ? "\n" : "  ");
}

void table_finish(struct table *table)
{
    size_t columns = column_count(table);
    bool coloured = wants_colour();
    for (size_t column = 0; !table->headed && table->cells.count > 0 && column < columns; column++)
        print_cell(table, column, heading_of(table, column), coloured ? "1" : NULL);
    table->headed = true;
    for (size_t i = 0, column = 0; i < table->cells.count; i++) {
        const char *cell = table->cells.items[i];
        print_cell(table, column, cell, coloured ? colour_of(cell) : NULL);
        column = column + 1 < columns ? column + 1 : 0;
    }
    strings_free(&table->cells);
}

void table_add(struct table *table, const char *const *cells)
{
    for (size_t column = 0; column < column_count(table); column++) {
        char *cell = text_printable(cells[column] ? cells[column] : "-");
        table->widths[column] = MAX(table->widths[column], width_of(cell));
        ARRAY_PUSH(&table->cells, cell);
        if (cells[column] && !table->filled[column] && table->headings[column][0] == '?') {
            table->filled[column] = true;
            table->headed = false;
        }
    }
    if (table->cells.count > MOST_CELLS_HELD)
        table_finish(table);
}

void print_json(json_t *object)
{
    AUTO_FREE char *line = json_line(object);
    json_decref(object);
    printf("%s", line);
}

json_t *names_json(const char *names)
{
    json_t *list = json_array();
    AUTO_FREE char *copy = xstrdup(names ? names : "");
    for (char *rest = copy; rest && *rest;)
        json_push(list, json_text(strsep(&rest, ",")));
    return list;
}

char *relative_time(int64_t instant, int64_t now)
{
    /* A deadline is a window's last millisecond, and "59m 59s" would be pedantic. */
    struct readable distance = readable_duration(llabs(instant - now) + (instant > now));
    return instant > now ? xasprintf("in %s", distance.text) : xasprintf("%s ago", distance.text);
}

char *relative_timestamp(const char *timestamp, int64_t now)
{
    int64_t instant = 0;
    return timestamp && timestamp_parse_iso(slice_of(timestamp), ZONE_LOCAL, &instant)
               ? relative_time(instant, now)
               : NULL;
}
