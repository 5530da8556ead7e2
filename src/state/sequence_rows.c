#include "state/sequence_rows.h"

#include <inttypes.h>

#include "base/duration.h"
#include "base/time/uuid.h"

#define IDLE_LOGS_ARE_KEPT (400 * DAY)

enum { OUTPUTS_BETWEEN_PRUNINGS = 4096 };

static int prune(struct database *database, int64_t id)
{
    const int64_t oldest = uuid_serial_at(uuid_serial_time(id) - IDLE_LOGS_ARE_KEPT);
    int result = database_run(database, "DELETE FROM sequences WHERE output < ?",
                              PARAMETERS(INTEGER(oldest)));
    return result < 0 ? result
                      : database_run(database,
                                     "DELETE FROM unused_numbers WHERE rowid <= "
                                     "(SELECT max(rowid) FROM unused_numbers) - 100000",
                                     NULL);
}

static void read_last(struct row *row, void *context)
{
    struct output_row *output = context;
    output->sequence = column_integer(row, "id");
    output->number = column_integer(row, "last");
}

static int find_last(struct database *database, uint64_t log, struct output_row *last)
{
    return database_query(database, "SELECT id, last FROM sequences WHERE log = ?",
                          PARAMETERS(INTEGER(log)), read_last, last);
}

int output_row_number(struct database *database, struct output_row *row, uint64_t log)
{
    static unsigned count; /* under the transaction */
    struct output_row numbered = *row;
    numbered.sequence = row->id;
    int result = database_begin(database);
    if (result == 0 && count++ % OUTPUTS_BETWEEN_PRUNINGS == 0)
        result = prune(database, row->id);
    if (result == 0)
        result = find_last(database, log, &numbered);
    numbered.number++;
    if (result == 0)
        result = database_run(
            database,
            "INSERT OR REPLACE INTO sequences (log, id, last, output) VALUES (?, ?, ?, ?)",
            PARAMETERS(INTEGER(log), INTEGER(numbered.sequence), INTEGER(numbered.number),
                       INTEGER(row->id)));
    if (result == 0)
        result = output_row_save(database, &numbered);
    if ((result = database_end(database, result)) == 0)
        *row = numbered;
    return result;
}

int output_row_give_up_number(struct database *database, const struct output_row *row)
{
    return !row->number
               ? 0
               : database_run(
                     database,
                     "INSERT OR IGNORE INTO unused_numbers (sequence, number) VALUES (?, ?)",
                     PARAMETERS(INTEGER(row->sequence), INTEGER(row->number)));
}

static void add_number(struct row *row, void *out)
{
    buffer_printf(out, " %c%" PRId64, (char)column_integer(row, "kind"),
                  column_integer(row, "number"));
}

int sequence_describe(struct database *database, uint64_t log, int64_t after, struct buffer *out)
{
    struct output_row last = {0};
    int result = find_last(database, log, &last);
    buffer_printf(out, "%" PRId64 " %" PRId64, last.sequence, last.number);
    /* As many as an attribute has room for. */
    return result < 0 || !last.sequence
               ? result
               : database_query(database,
                                "SELECT ?3 AS kind, number FROM outputs WHERE sequence = ?1 AND "
                                "number > ?2 UNION ALL SELECT ?4, number FROM unused_numbers WHERE "
                                "sequence = ?1 AND number > ?2 LIMIT 4000",
                                PARAMETERS(INTEGER(last.sequence), INTEGER(after),
                                           INTEGER(SEQUENCE_OPEN), INTEGER(SEQUENCE_UNUSED)),
                                add_number, out);
}

int output_area_save(struct database *database, const char *area)
{
    return database_run(database, "INSERT OR IGNORE INTO output_areas (path) VALUES (?)",
                        PARAMETERS(TEXT(area)));
}

static void add_area(struct row *row, void *areas)
{
    AUTO_FREE char *path = column_text(row, "path");
    strings_intern(areas, path ? path : "");
}

int output_areas_load(struct database *database, struct strings *areas)
{
    return database_query(database, "SELECT path FROM output_areas", NULL, add_area, areas);
}
