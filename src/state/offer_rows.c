#include "state/offer_rows.h"

#include "os/files.h"
#include "util/hash.h"

struct offer offer_copy(const struct offer *offer)
{
    struct offer copy = *offer;
    copy.path = copy.shown = NULL;
    replace_string(&copy.path, offer->path);
    replace_string(&copy.shown, offer->shown);
    return copy;
}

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

static struct digest column_digest(struct row *row, const char *column, struct digest otherwise)
{
    const struct slice bytes = column_bytes(row, column);
    if (bytes.size == sizeof otherwise)
        memcpy(&otherwise, bytes.data, bytes.size);
    return otherwise;
}

static struct content content_of(struct row *row)
{
    struct content content = {.digest = column_digest(row, "digest", (struct digest){{0}})};
    content.stored_digest = column_digest(row, "stored_digest", content.digest);
    content.packing = (enum packing)column_integer(row, "packing");
    content.size = column_integer(row, "unpacked_size");
    content.lines = column_integer(row, "lines");
    content.first_time = column_integer(row, "first_time");
    content.last_time = column_integer(row, "last_time");
    return content;
}

static struct offer offer_of(struct row *row)
{
    struct offer offer = {.serial = column_integer(row, "serial")};
    AUTO_FREE char *directory = column_text(row, "directory");
    AUTO_FREE char *name = column_text(row, "name");
    offer.path = path_join(directory ? directory : "", name ? name : "");
    offer.shown = column_text(row, "shown");
    offer.id = (uint64_t)column_integer(row, "id");
    offer.file = (uint64_t)column_integer(row, "file");
    offer.inode = (uint64_t)column_integer(row, "inode");
    offer.owner = (uid_t)column_integer(row, "owner");
    offer.size = column_integer(row, "size");
    offer.modified_ns = column_integer(row, "modified");
    offer.changed_ns = column_integer(row, "changed");
    offer.content = content_of(row);
    offer.key = (uint64_t)column_integer(row, "key");
    offer.trust = (enum trust)column_integer(row, "trust");
    offer.state = (enum offer_state)column_integer(row, "state");
    offer.unread = column_integer(row, "unread") != 0;
    offer.marker = column_integer(row, "marker") != 0;
    offer.has_copy = column_integer(row, "has_copy") != 0;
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
    const char *name = path_name(path);
    const struct slice directory = {path, (size_t)(name - path) - (name > path)};
    return offer_find(database,
                      SELECT_OFFERS "INDEXED BY by_name WHERE folder = " FOLDER(?) " AND name = ? AND state < 2",
                      PARAMETERS(BYTES(directory), TEXT(name)), offer);
}

int offer_numbered(struct database *database, int64_t serial, struct offer *offer)
{
    return offer_find(database, SELECT_OFFERS "WHERE serial = ?", PARAMETERS(INTEGER(serial)),
                      offer);
}

static struct parameter digest_parameter(const struct digest *digest, bool is_stored)
{
    return BYTES(is_stored ? (struct slice){(const char *)digest, sizeof *digest}
                           : (struct slice){0});
}

static int save_whole(struct database *database, const struct offer *offer)
{
    const struct content *content = &offer->content;
    AUTO_FREE char *directory = path_directory(offer->path);
    int64_t folder = 0;
    int result = query_value(database, "SELECT number AS value FROM folders WHERE path = ?",
                             PARAMETERS(TEXT(directory)), &folder);
    if (result == 0 && !folder)
        result = database_run(database, "INSERT INTO folders (path) VALUES (?)",
                              PARAMETERS(TEXT(directory)));
    if (result < 0)
        return result;
    return database_run(
        database,
        "INSERT OR REPLACE INTO files (serial, folder, name, shown, id, file, inode, owner, size, "
        "modified, changed, digest, stored_digest, packing, unpacked_size, lines, first_time, "
        "last_time, key, trust, state, unread, marker, has_copy, owed, stamp, since, expires) "
        "VALUES (?, coalesce(nullif(?, 0), last_insert_rowid()), ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, "
        "?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        PARAMETERS(INTEGER(offer->serial), INTEGER(folder), TEXT(path_name(offer->path)),
                   TEXT(offer->shown), INTEGER(offer->id), INTEGER(offer->file),
                   INTEGER(offer->inode), INTEGER(offer->owner), INTEGER(offer->size),
                   INTEGER(offer->modified_ns), INTEGER(offer->changed_ns),
                   digest_parameter(&content->digest, digest_is_known(&content->digest)),
                   digest_parameter(&content->stored_digest,
                                    content->packing && digest_is_known(&content->digest)),
                   INTEGER(content->packing), INTEGER(content->size), INTEGER(content->lines),
                   INTEGER(content->first_time), INTEGER(content->last_time), INTEGER(offer->key),
                   INTEGER(offer->trust), INTEGER(offer->state), INTEGER(offer->unread),
                   INTEGER(offer->marker), INTEGER(offer->has_copy), INTEGER(offer->owed),
                   INTEGER(offer->stamp), INTEGER(offer->since), INTEGER(offer->expires)));
}

/* Most changes leave alone the indexes that are in no order, and so write few pages. */
int offer_save(struct database *database, const struct offer *before, const struct offer *offer)
{
    if (!before->serial || strcmp(before->path, offer->path) != 0 || before->file != offer->file ||
        before->size != offer->size || before->modified_ns != offer->modified_ns ||
        before->key != offer->key || before->owner != offer->owner ||
        before->content.packing != offer->content.packing ||
        memcmp(&before->content.stored_digest, &offer->content.stored_digest,
               sizeof(struct digest)) != 0)
        return save_whole(database, offer);
    int result = before->state == offer->state
                     ? 0
                     : database_run(database, "UPDATE files SET state = ? WHERE serial = ?",
                                    PARAMETERS(INTEGER(offer->state), INTEGER(offer->serial)));
    if (result < 0)
        return result;
    return database_run(
        database,
        "UPDATE files SET shown = ?, id = ?, changed = ?, trust = ?, unread = ?, marker = ?, "
        "has_copy = ?, owed = ?, stamp = ?, since = ?, expires = ? WHERE serial = ?",
        PARAMETERS(TEXT(offer->shown), INTEGER(offer->id), INTEGER(offer->changed_ns),
                   INTEGER(offer->trust), INTEGER(offer->unread), INTEGER(offer->marker),
                   INTEGER(offer->has_copy), INTEGER(offer->owed), INTEGER(offer->stamp),
                   INTEGER(offer->since), INTEGER(offer->expires), INTEGER(offer->serial)));
}
