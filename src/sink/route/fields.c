#include "sink/route/fields.h"

#include <strings.h>

#include "base/hash.h"
#include "base/text.h"

/* Returns a bit for each field that has a column. */
static uint32_t find_columns(const struct profile *profile, const struct strings *names,
                             size_t *columns)
{
    uint32_t found = 0;
    for (size_t field = 0; field < profile->inputs.fields.count; field++) {
        columns[field] = delimited_column_of(names, profile->field_names.items[field]);
        found |= (uint32_t)(columns[field] != NO_COLUMN) << field;
    }
    return found;
}

static uint32_t read_header(const struct profile *profile, struct slice row, struct layout *layout,
                            size_t *columns)
{
    AUTO_BUFFER struct buffer scratch = {0};
    AUTO_STRINGS struct strings names = {0};
    row = slice_chomp(row);
    layout->delimiter = delimited_guess_delimiter(row);
    buffer_reserve(&scratch, row.size);
    while (row.data) {
        struct slice cell = slice_trim(delimited_next_cell(&row, layout->delimiter, &scratch));
        ARRAY_PUSH(&names, xmemdup(cell.data, cell.size));
    }
    layout->columns = names.count;
    return find_columns(profile, &names, columns);
}

bool fields_is_header(const struct profile *profile, struct slice row, struct layout *layout)
{
    size_t columns[MAX_FIELDS];
    uint32_t found = read_header(profile, row, layout, columns);
    return found && (found & profile->inputs.required) == profile->inputs.required;
}

bool has_bare_cr(struct slice record, struct error *cause)
{
    if (!lines_end_in_cr(record))
        return false;
    return FAIL(cause, true, "its lines end in CR alone; save it with LF or CRLF");
}

bool fields_take_header(struct fields *fields, const struct profile *profile, struct slice row,
                        struct error *cause)
{
    struct slice names = slice_chomp(row);
    size_t columns[MAX_FIELDS] = {0};
    struct layout layout;
    if (!profile->has_header || has_bare_cr(row, cause))
        return false;
    uint32_t missing = profile->inputs.required & ~read_header(profile, row, &layout, columns);
    if (missing)
        return FAIL(cause, false,
                    "there is no header yet with the column %s; for a file that has none, set "
                    "sink.delimited.header",
                    profile->field_names.items[__builtin_ctz(missing)]);
    memcpy(fields->columns, columns, sizeof columns);
    fields->layout = layout;
    fields->header.size = 0;
    buffer_add(&fields->header, row.data, row.size);
    if (row.size == 0 || row.data[row.size - 1] != '\n')
        buffer_add_byte(&fields->header, '\n');
    fields->header_hash = hash_bytes(names.data, names.size);
    return true;
}

bool fields_take_new_header(struct fields *fields, const struct profile *profile, struct slice row)
{
    return profile->format == FORMAT_DELIMITED && profile->has_header &&
           fields_is_header(profile, row, &(struct layout){0}) &&
           fields_take_header(fields, profile, row, &(struct error){0});
}

/* Excel's sep=; */
static bool is_separator_line(struct slice row)
{
    size_t quote = row.size > 0 && row.data[0] == '"';
    return row.size == strlen("sep=;") + 2 * quote && strncasecmp(row.data + quote, "sep=", 4) == 0;
}

/* FIELDS_READ if the row is none of those that come before the data. */
static enum fields_result read_heading(struct fields *fields, const struct profile *profile,
                                       struct slice record, struct error *cause)
{
    struct slice row = slice_chomp(record);
    if ((slice_trim(row).size == 0 && !memchr(row.data, '\t', row.size)) ||
        (!fields->header_fixed && is_separator_line(row)))
        return FIELDS_BLANK;
    if (!profile->has_header) {
        if (fields->layout.delimiter)
            return FIELDS_READ;
        fields->layout =
            (struct layout){delimited_guess_delimiter(row), profile->column_names.count};
        (void)find_columns(profile, &profile->column_names,
                           fields->columns); /* checked with the settings */
        return FIELDS_READ;
    }
    if (fields->header.size == 0 && delimited_is_empty(row))
        return FAIL(cause, FIELDS_BROKEN, "it is a row of empty cells, above the header");
    if (fields->header.size == 0)
        return fields_take_header(fields, profile, record, cause) ? FIELDS_HEADER : FIELDS_BROKEN;
    return slice_equals(row, slice_chomp(buffer_slice(&fields->header))) ||
                   (!fields->header_fixed && fields_take_new_header(fields, profile, record))
               ? FIELDS_HEADER
               : FIELDS_READ;
}

/* A file may have the header that the settings give. */
static bool repeats_names(const struct fields *fields, const struct profile *profile)
{
    for (size_t field = 0; field < profile->inputs.fields.count; field++)
        if (!slice_equals(fields->values[field], slice_of(profile->field_names.items[field])))
            return false;
    return true;
}

static enum fields_result read_row(struct fields *fields, const struct profile *profile,
                                   struct slice record, struct error *cause)
{
    size_t wanted = profile->inputs.fields.count;
    struct slice row = slice_chomp(record);
    enum fields_result result = read_heading(fields, profile, record, cause);
    if (result != FIELDS_READ)
        return result;
    bool may_be_header = !fields->header_fixed && wanted > 0 && profile->column_names.count > 0;
    fields->header_fixed = true;
    fields->scratch.size = 0;
    buffer_reserve(&fields->scratch, row.size);
    memset(fields->values, 0, wanted * sizeof *fields->values);
    for (size_t column = 0; row.data && wanted > 0; column++) {
        struct slice cell = delimited_next_cell(&row, fields->layout.delimiter, &fields->scratch);
        if (fields->layout.columns > 0 && column >= fields->layout.columns && cell.size > 0)
            return FAIL(cause, FIELDS_BROKEN, "it has more cells than the header's %zu",
                        fields->layout.columns);
        for (size_t field = 0; field < wanted; field++)
            if (fields->columns[field] == column)
                fields->values[field] = cell;
    }
    return may_be_header && repeats_names(fields, profile) ? FIELDS_BLANK : FIELDS_READ;
}

static enum fields_result read_json(struct fields *fields, const struct profile *profile,
                                    struct slice record, struct error *cause)
{
    if (record.size == 0 || (record.data[0] != '{' && slice_trim(record).size == 0))
        return FIELDS_BLANK;
    if (!json_fields_read(&profile->paths, record, fields->values, &fields->scratch)) {
        if (!has_bare_cr(record, cause))
            json_fields_explain(record, cause);
        return FIELDS_BROKEN;
    }
    /* Null, an object and an array are there, and have no value. */
    for (uint32_t rest = profile->inputs.presence; rest; rest &= rest - 1) {
        size_t field = (size_t)__builtin_ctz(rest);
        if (!fields->values[field].data && json_fields_has(&profile->paths, field, record))
            fields->values[field] = slice_of("");
    }
    return FIELDS_READ;
}

static enum fields_result read_text(struct fields *fields, const struct profile *profile,
                                    struct slice record, struct error *cause)
{
    struct slice groups[REGEX_MAX_GROUPS + 1];
    if (!profile->record_pattern || profile->inputs.fields.count == 0)
        return FIELDS_READ;
    enum regex_result result = regex_match(profile->record_pattern, slice_chomp(record), groups);
    if (result != REGEX_MATCH)
        return FAIL(cause, FIELDS_BROKEN, "sink.record.pattern %s",
                    result == REGEX_GAVE_UP ? "reached the match limit" : "does not match it");
    for (size_t field = 0; field < profile->inputs.fields.count; field++)
        fields->values[field] = groups[profile->groups[field]];
    return FIELDS_READ;
}

enum fields_result fields_read(struct fields *fields, const struct profile *profile,
                               struct slice record, struct error *cause)
{
    record = slice_skip_bom(record);
    enum fields_result result =
        profile->format == FORMAT_JSON        ? read_json(fields, profile, record, cause)
        : profile->format == FORMAT_DELIMITED ? read_row(fields, profile, record, cause)
                                              : read_text(fields, profile, record, cause);
    for (uint32_t rest = profile->inputs.presence; result == FIELDS_READ && rest; rest &= rest - 1)
        fields->values[__builtin_ctz(rest)].size = 0; /* so that its value makes no place differ */
    return result;
}

void fields_free(struct fields *fields)
{
    buffer_free(&fields->scratch);
    buffer_free(&fields->header);
}
