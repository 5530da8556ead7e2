#include "state/offer_rows.h"

#include "os/files.h"
#include "util/hash.h"

void offer_free(struct offer *offer)
{
    free(offer->path);
    free(offer->shown);
    *offer = (struct offer){0};
}

void offers_free(struct offers *offers)
{
    for (size_t i = 0; i < offers->count; i++)
        offer_free(&offers->items[i]);
    free(offers->items);
    *offers = (struct offers){0};
}

uint64_t place_of(const char *path)
{
    const char *name = path_name(path);
    return hash_bytes(path, (size_t)(name - path)) + (hash_text(name) >> 16);
}

char *offer_shown_path(const struct offer *offer)
{
    AUTO_FREE char *directory = path_directory(offer->path);
    return path_join(directory, offer->shown ? offer->shown : path_name(offer->path));
}

static struct offer offer_of(struct row *row)
{
    struct offer offer = {.serial = column_integer(row, "serial")};
    offer.path = column_text(row, "path");
    offer.shown = column_text(row, "shown");
    offer.id = (uint64_t)column_integer(row, "id");
    offer.file = (uint64_t)column_integer(row, "file");
    offer.inode = (uint64_t)column_integer(row, "inode");
    offer.size = column_integer(row, "size");
    offer.modified_ns = column_integer(row, "modified");
    offer.likeness = (uint64_t)column_integer(row, "likeness");
    offer.state = (enum offer_state)column_integer(row, "state");
    offer.packed = column_integer(row, "packed") != 0;
    offer.marker = column_integer(row, "marker") != 0;
    offer.kin = column_integer(row, "kin") != 0;
    offer.owed = (uint64_t)column_integer(row, "owed");
    offer.stamp = (uint64_t)column_integer(row, "stamp");
    offer.since = column_integer(row, "since");
    offer.expires = column_integer(row, "expires");
    return offer;
}

static void add_offer(struct row *row, void *context)
{
    struct offers *offers = context;
    ARRAY_PUSH(offers, offer_of(row));
}

int offers_find(struct database *database, const char *sql, const struct parameter *parameters,
                struct offers *offers)
{
    return database_query(database, sql, parameters, add_offer, offers);
}

static void keep_first(struct row *row, void *context)
{
    struct offer *offer = context;
    if (!offer->serial)
        *offer = offer_of(row);
}

int offer_find(struct database *database, const char *sql, const struct parameter *parameters,
               struct offer *offer)
{
    *offer = (struct offer){0};
    return database_query(database, sql, parameters, keep_first, offer);
}

int offer_at(struct database *database, const char *path, struct offer *offer)
{
    return offer_find(database, SELECT_OFFERS "WHERE place = ? AND state < 2 AND path = ?",
                      PARAMETERS(INTEGER(place_of(path)), TEXT(path)), offer);
}

int offer_numbered(struct database *database, int64_t serial, struct offer *offer)
{
    return offer_find(database, SELECT_OFFERS "WHERE serial = ?", PARAMETERS(INTEGER(serial)),
                      offer);
}

int offer_save(struct database *database, const struct offer *offer)
{
    AUTO_FREE char *directory = path_directory(offer->path);
    return database_run(
        database,
        "INSERT OR REPLACE INTO offers (serial, path, shown, place, folder, id, file, inode, size, "
        "modified, likeness, state, packed, marker, kin, owed, stamp, since, expires) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        PARAMETERS(INTEGER(offer->serial), BYTES(slice_of(offer->path)), TEXT(offer->shown),
                   INTEGER(place_of(offer->path)), INTEGER(place_of(directory)), INTEGER(offer->id),
                   INTEGER(offer->file), INTEGER(offer->inode), INTEGER(offer->size),
                   INTEGER(offer->modified_ns), INTEGER(offer->likeness), INTEGER(offer->state),
                   INTEGER(offer->packed), INTEGER(offer->marker), INTEGER(offer->kin),
                   INTEGER(offer->owed), INTEGER(offer->stamp), INTEGER(offer->since),
                   INTEGER(offer->expires)));
}
