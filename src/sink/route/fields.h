/* Reads the fields that a profile's templates use out of one writer's records. */
#pragma once

#include "base/records/delimited.h"
#include "sink/route/profile.h"

/* Starts zeroed. */
struct fields {
    struct slice values[MAX_FIELDS]; /* of the last record read; no data if it has none */
    struct buffer scratch;
    /* For the delimited format. */
    struct buffer header; /* with its line end and no BOM */
    uint64_t header_hash;
    struct layout layout;
    size_t columns[MAX_FIELDS];
    bool header_fixed; /* a row has followed it, so the next is no new header */
};

enum fields_result { FIELDS_READ, FIELDS_BLANK, FIELDS_HEADER, FIELDS_BROKEN };

/* For FIELDS_BROKEN, `cause` says why. */
enum fields_result fields_read(struct fields *fields, const struct profile *profile,
                               struct slice record, struct error *cause);
/* Whether `row` names some field, and every one that is required. */
bool fields_is_header(const struct profile *profile, struct slice row, struct layout *layout);
/* Makes it the header, if so. */
bool fields_take_new_header(struct fields *fields, const struct profile *profile, struct slice row);
/* The same for a row that is known to be one, which need name no field. */
bool fields_take_header(struct fields *fields, const struct profile *profile, struct slice row,
                        struct error *cause);
/* If so, `cause` says it: such a file is one long line, whatever else seems wrong with it. */
bool has_bare_cr(struct slice record, struct error *cause);
void fields_free(struct fields *fields);
