#include "sink/route/fields.h"

#include <strings.h>

#include "util/hash.h"
#include "util/text.h"

static bool find_column(struct slice header, char delimiter, const char *name, size_t *found)
{
    AUTO_BUFFER struct buffer scratch = {0};
    buffer_reserve(&scratch, header.size);
    bool any = false;
    for (size_t column = 0; header.data; column++) {
        struct slice cell = slice_trim(delimited_next_cell(&header, delimiter, &scratch));
        bool exact = slice_equals(cell, slice_of(name));
        if (exact ||
            (!any && cell.size == strlen(name) && strncasecmp(cell.data, name, cell.size) == 0)) {
            *found = column;
            any = true;
        }
        if (exact)
            break;
    }
    return any;
}

bool has_bare_cr(struct slice record, struct error *cause)
{
    record = slice_chomp(record);
    if (memchr(record.data, '\n', record.size) || !memchr(record.data, '\r', record.size))
        return false;
    return FAIL(cause, true, "its lines end in CR alone; save it with LF or CRLF");
}

bool fields_take_header(struct fields *fields, const struct profile *profile, struct slice row,
                        struct error *cause)
{
    struct slice names = slice_chomp(row);
    char delimiter = delimited_guess_delimiter(names);
    size_t columns[MAX_FIELDS] = {0};
    struct row_scan scan = {0};
    if (has_bare_cr(row, cause))
        return false;
    for (size_t field = 0; field < profile->inputs.fields.count; field++) {
        const char *name = profile->inputs.fields.items[field] + 1;
        if (!find_column(names, delimiter, name, &columns[field]))
            return FAIL(cause, false,
                        "there is no header yet with a column \"%s\", separated by commas, "
                        "semicolons or tabs",
                        name);
    }
    delimited_scan_line(&scan, names, delimiter);
    memcpy(fields->columns, columns, sizeof columns);
    fields->layout = (struct layout){delimiter, scan.delimiters + 1};
    fields->header.size = 0;
    buffer_add(&fields->header, row.data, row.size);
    if (row.size == 0 || row.data[row.size - 1] != '\n')
        buffer_add_byte(&fields->header, '\n');
    fields->header_hash = hash_bytes(names.data, names.size);
    return true;
}

static enum fields_result read_row(struct fields *fields, const struct profile *profile,
                                   struct slice record, struct error *cause)
{
    size_t wanted = profile->inputs.fields.count;
    struct slice row = slice_chomp(record);
    if (slice_trim(row).size == 0 && !memchr(row.data, '\t', row.size))
        return FIELDS_BLANK;
    if (fields->header.size == 0 && delimited_is_empty(row))
        return FAIL(cause, FIELDS_BROKEN, "it is a row of empty cells, above the header");
    if (fields->header.size == 0)
        return fields_take_header(fields, profile, record, cause) ? FIELDS_HEADER : FIELDS_BROKEN;
    if (slice_equals(row, slice_chomp(buffer_slice(&fields->header))) ||
        (!fields->header_fixed && wanted > 0 && fields_take_header(fields, profile, record, cause)))
        return FIELDS_HEADER;
    fields->header_fixed = true;
    fields->scratch.size = 0;
    buffer_reserve(&fields->scratch, row.size);
    memset(fields->values, 0, wanted * sizeof *fields->values);
    for (size_t column = 0; row.data && wanted > 0; column++) {
        struct slice cell = delimited_next_cell(&row, fields->layout.delimiter, &fields->scratch);
        if (column >= fields->layout.columns && cell.size > 0)
            return FAIL(cause, FIELDS_BROKEN, "it has more cells than the header's %zu",
                        fields->layout.columns);
        for (size_t field = 0; field < wanted; field++)
            if (fields->columns[field] == column)
                fields->values[field] = cell;
    }
    return FIELDS_READ;
}

static enum fields_result read_json(struct fields *fields, const struct profile *profile,
                                    struct slice record, struct error *cause)
{
    if (record.size == 0 || (record.data[0] != '{' && slice_trim(record).size == 0))
        return FIELDS_BLANK;
    const char *problem =
        json_fields_read(&profile->paths, record, fields->values, &fields->scratch);
    if (problem && !has_bare_cr(record, cause))
        error_format(cause, "%s", problem);
    return problem ? FIELDS_BROKEN : FIELDS_READ;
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
    for (size_t field = 0; result == FIELDS_READ && field < profile->inputs.fields.count; field++)
        if (!fields->values[field].data)
            return FAIL(cause, FIELDS_BROKEN, "it has no value for the field %s",
                        profile->inputs.fields.items[field]);
    return result;
}

void fields_free(struct fields *fields)
{
    buffer_free(&fields->scratch);
    buffer_free(&fields->header);
}
