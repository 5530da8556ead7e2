#include "base/records/record_times.h"

#include "base/duration.h"
#include "base/records/delimited.h"
#include "base/records/json_fields.h"
#include "base/regex.h"
#include "base/text.h"
#include "base/time/date_pattern.h"
#include "base/time/line_time.h"

static const char *const layout_names[] = {"lines", "table", "rows"};
static const char *const usual_fields[] = {"/time", "/timestamp", "/@timestamp", "/ts"};

/* Saved rules are these texts, each ending in a NUL, and empty for NULL. */
enum { LAYOUT, ZONE, TIME_FORMAT, FIELD, RECORD_PATTERN, START_PATTERN, TEXT_COUNT };

static const char *or_empty(const char *text)
{
    return text ? text : "";
}

static const char *or_null(const char *text)
{
    return *text ? text : NULL;
}

void record_rules_save(const struct record_rules *rules, struct buffer *out)
{
    char offset[32];
    const char *zone = rules->zone == ZONE_LOCAL ? "local" : zone_region_name(rules->zone);
    if (!zone)
        text_format(offset, sizeof offset, "%c%02lld:%02lld", rules->zone < 0 ? '-' : '+',
                    llabs(rules->zone) / HOUR, llabs(rules->zone) / MINUTE % 60);
    const char *texts[TEXT_COUNT] = {layout_names[rules->layout], zone ? zone : offset,
                                     rules->time_format,          rules->field,
                                     rules->record_pattern,       rules->start_pattern};
    for (size_t i = 0; i < TEXT_COUNT; i++)
        buffer_add(out, or_empty(texts[i]), strlen(or_empty(texts[i])) + 1);
}

bool record_rules_load(struct slice saved, struct record_rules *rules)
{
    const char *texts[TEXT_COUNT];
    for (size_t i = 0; i < TEXT_COUNT; i++) {
        if (saved.size == 0 || !memchr(saved.data, '\0', saved.size))
            return false;
        texts[i] = saved.data;
        saved = slice_from(saved, strlen(saved.data) + 1);
    }
    size_t layout = 0;
    while (layout < COUNT_OF(layout_names) && !text_equals(layout_names[layout], texts[LAYOUT]))
        layout++;
    zone_t zone = ZONE_LOCAL;
    if (saved.size > 0 || layout == COUNT_OF(layout_names) ||
        zone_parse(texts[ZONE], &zone, &(struct error){0}) < 0)
        return false;
    *rules = (struct record_rules){.zone = zone,
                                   .reference = rules->reference,
                                   .time_format = or_null(texts[TIME_FORMAT]),
                                   .field = or_null(texts[FIELD]),
                                   .record_pattern = or_null(texts[RECORD_PATTERN]),
                                   .start_pattern = or_null(texts[START_PATTERN]),
                                   .layout = (enum record_layout)layout};
    return true;
}

bool record_rules_equal(const struct record_rules *a, const struct record_rules *b)
{
    return a->layout == b->layout &&
           text_equals(or_empty(a->time_format), or_empty(b->time_format)) &&
           text_equals(or_empty(a->field), or_empty(b->field)) &&
           text_equals(or_empty(a->record_pattern), or_empty(b->record_pattern)) &&
           text_equals(or_empty(a->start_pattern), or_empty(b->start_pattern));
}

struct record_times {
    struct record_rules rules;
    struct time_reading reading;
    struct time_memo *memo;
    struct json_paths paths; /* in the order in which they count */
    struct regex *record_pattern, *start_pattern;
    int group;
    struct buffer scratch;
    /* Of a table. The delimiter is NUL until its first line. */
    char delimiter;
    size_t column;
    struct row_scan row;
};

static int compile(struct record_times *times, struct error *error)
{
    const struct record_rules *rules = &times->rules;
    if (rules->time_format &&
        date_pattern_check(rules->time_format, &(struct date_fields){0}, error) < 0)
        return -EINVAL;
    if (rules->start_pattern &&
        regex_new(rules->start_pattern, REGEX_SEARCH, &times->start_pattern, error) < 0)
        return -EINVAL;
    if (rules->field && rules->record_pattern) {
        if (regex_new(rules->record_pattern, REGEX_SEARCH, &times->record_pattern, error) < 0)
            return -EINVAL;
        times->group = regex_group_number(times->record_pattern, rules->field);
        if (times->group < 0)
            return FAIL(error, -EINVAL, "the pattern has no group %s", rules->field);
    } else if (rules->field && rules->layout == LAYOUT_LINES &&
               json_paths_add(&times->paths, rules->field, error) < 0) {
        return -EINVAL;
    }
    for (size_t i = 0; i < COUNT_OF(usual_fields); i++)
        if (json_paths_add(&times->paths, usual_fields[i], error) < 0)
            return -EINVAL;
    return 0;
}

int record_times_new(const struct record_rules *rules, struct record_times **times,
                     struct error *error)
{
    *times = NEW(struct record_times);
    (*times)->rules = *rules;
    (*times)->reading = (struct time_reading){.zone = rules->zone, .now = rules->reference};
    (*times)->memo = time_memo_new();
    int result = compile(*times, error);
    if (result < 0)
        record_times_free(times);
    return result;
}

void record_times_free(struct record_times **slot)
{
    struct record_times *times = *slot;
    if (!times)
        return;
    time_memo_free(times->memo);
    json_paths_free(&times->paths);
    regex_free(times->record_pattern);
    regex_free(times->start_pattern);
    buffer_free(&times->scratch);
    free(times);
    *slot = NULL;
}

static bool read_field(struct record_times *times, struct slice text)
{
    const char *format = times->rules.time_format;
    return text.data && ((format && record_time_read(&times->reading, text, format)) ||
                         field_time_read(&times->reading, times->memo, text));
}

static bool read_json(struct record_times *times, struct slice line)
{
    struct slice values[MAX_FIELDS];
    if (line.size > 0 && line.data[0] != '{' && (line.data[0] <= ' ' || line.data[0] == *UTF8_BOM))
        line = slice_trim(slice_skip_bom(line));
    if (line.size == 0 || line.data[0] != '{' ||
        !json_fields_read(&times->paths, line, values, &times->scratch))
        return false;
    for (size_t i = 0; i < times->paths.count; i++)
        if (read_field(times, values[i]))
            return true;
    return false;
}

static bool read_group(struct record_times *times, struct slice line)
{
    struct slice groups[REGEX_MAX_GROUPS + 1];
    return regex_match(times->record_pattern, slice_chomp(line), groups) == REGEX_MATCH &&
           read_field(times, groups[times->group]);
}

static bool read_line(struct record_times *times, struct slice line)
{
    const char *format = times->rules.time_format;
    return (times->record_pattern && read_group(times, line)) || read_json(times, line) ||
           (format && line_time_find_by(&times->reading, line, format)) ||
           line_time_find(&times->reading, times->memo, line);
}

static struct slice start_row(struct record_times *times, struct slice line)
{
    times->scratch.size = 0;
    buffer_reserve(&times->scratch, line.size);
    return slice_chomp(line);
}

static void find_column(struct record_times *times, struct slice first_line)
{
    AUTO_STRINGS struct strings names = {0};
    struct slice row = start_row(times, first_line);
    while (times->rules.layout == LAYOUT_TABLE && row.data) {
        const struct slice cell = delimited_next_cell(&row, times->delimiter, &times->scratch);
        ARRAY_PUSH(&names, xmemdup(cell.data, cell.size));
    }
    times->column =
        times->rules.field ? delimited_column_of(&names, times->rules.field) : NO_COLUMN;
}

static bool read_column(struct record_times *times, struct slice line)
{
    struct slice row = start_row(times, line);
    for (size_t column = 0; times->column != NO_COLUMN && row.data; column++) {
        const struct slice cell = delimited_next_cell(&row, times->delimiter, &times->scratch);
        if (column == times->column)
            return read_field(times, cell);
    }
    return false;
}

static enum line_kind read_row(struct record_times *times, struct slice line)
{
    const bool is_first = !times->delimiter;
    const bool continues = times->row.quoted;
    if (is_first) {
        line = slice_skip_bom(line);
        times->delimiter = delimited_guess_delimiter(line);
        find_column(times, line);
    }
    if (memchr(line.data, '"', line.size) &&
        !delimited_scan_line(&times->row, line, times->delimiter))
        times->row.quoted = false;
    if (continues)
        return LINE_CONTINUES;
    if (is_first && times->rules.layout == LAYOUT_TABLE)
        return LINE_OWN;
    return read_column(times, line) || read_line(times, line) ? LINE_TIMED : LINE_OWN;
}

bool record_times_row_goes_on(const struct record_times *times, struct slice lines)
{
    enum { LONGEST_ROW = 65536 }; /* since each line has it scanned again */
    struct row_scan scan = {0};
    return times->delimiter && !times->row.quoted && lines.size < LONGEST_ROW &&
           memchr(lines.data, '"', lines.size) &&
           delimited_scan_line(&scan, lines, times->delimiter) && scan.quoted;
}

enum line_kind record_times_read(struct record_times *times, struct slice line, int64_t *time)
{
    enum line_kind kind = times->start_pattern ? LINE_OWN : LINE_UNTIMED;
    if (times->rules.layout != LAYOUT_LINES)
        kind = read_row(times, line);
    else if (times->start_pattern &&
             regex_match(times->start_pattern, slice_chomp(line), NULL) != REGEX_MATCH)
        kind = LINE_CONTINUES;
    else if (read_line(times, line))
        kind = LINE_TIMED;
    if (kind == LINE_TIMED)
        *time = times->reading.instant;
    return kind;
}

bool record_times_used_zone(const struct record_times *times)
{
    return times->reading.used_zone;
}

bool record_times_used_reference(const struct record_times *times)
{
    return times->reading.used_now;
}
