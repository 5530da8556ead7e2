/* Follows the source's files through renames, growth and compression, as the watcher reports them.
 */
#include "consumers/book_private.h"

#include "completion/rotation.h"
#include "consumers/likeness.h"
#include "consumers/naming.h"
#include "time/calendar.h"
#include "util/text.h"

int64_t book_now(const struct book *book)
{
    return clock_now(book->options.clock);
}

int intake_retire(struct book *book, const struct offer *before, bool lives_on)
{
    AUTO_OFFER struct offer offer = offer_copy(before);
    offer.state = lives_on || !offer.owed ? OFFER_GONE : OFFER_VANISHED;
    offer.since = book_now(book);
    book->has_vanished |= offer.state == OFFER_VANISHED;
    int result = offer.serial > book->looked ? debts_drop_name(book, &offer) : 0;
    return result < 0 ? result : debts_settle(book, before, &offer, -1);
}

static bool is_still_there(const struct book *book, const struct offer *offer)
{
    AUTO_SOURCE_FILE struct source_file file;
    return source_file_find(book->options.source, offer->path, &file) == 0 &&
           file_id_lasting_hash(file.status.id) == offer->file && offer->state <= OFFER_COMPLETED;
}

bool path_is_beside(const char *path, const char *other)
{
    size_t length = (size_t)(path_name(path) - path);
    return length == (size_t)(path_name(other) - other) && memcmp(path, other, length) == 0;
}

/* gzip, zstd and logrotate give a copy its original's time. Loggers do not, but keep its name,
 * and remove the original only when the copy is written. */
static bool is_copy(const struct book *book, const struct offer *plain, const struct offer *packed)
{
    if (floor_div(plain->modified_ns, NS_PER_SECOND) ==
            floor_div(packed->modified_ns, NS_PER_SECOND) &&
        (plain->modified_ns == packed->modified_ns || packed->modified_ns % NS_PER_SECOND == 0) &&
        is_same_series(path_name(plain->path), path_name(packed->path)))
        return true;
    const char *name = path_name(packed->path);
    bool keeps_name = text_starts_with(packed->path, plain->path) &&
                      strlen(path_name(plain->path)) == rotation_of(name).plain;
    bool was_renumbered = plain->state > OFFER_COMPLETED &&
                          rotation_of(name).kind == ROTATION_NUMBER &&
                          is_same_series(path_name(plain->path), name);
    bool was_gone = plain->state > OFFER_COMPLETED && !clock_is_rehearsal(book->options.clock) &&
                    plain->since < floor_div(packed->modified_ns, NS_PER_MS);
    return !was_gone && !plain->kin && !packed->kin && packed->modified_ns >= plain->modified_ns &&
           path_is_beside(plain->path, packed->path) && (keeps_name || was_renumbered);
}

static int join_family(struct book *book, struct offer *offer, const struct offer *other)
{
    offer->id = other->id;
    offer->kin = true;
    return database_run(book->database, "UPDATE offers SET kin = 1 WHERE serial = ?",
                        PARAMETERS(INTEGER(other->serial)));
}

static int find_copy(struct book *book, struct offer *offer)
{
    book->has_packed |= offer->packed;
    if (!book->has_packed)
        return 0;
    AUTO_OFFERS struct offers alike = {0};
    AUTO_FREE char *directory = path_directory(offer->path);
    /* The inner limit is for a directory with many files of one content. */
    int result =
        offers_find(book->database,
                    SELECT_OFFERS "WHERE serial IN (SELECT serial FROM offers WHERE folder = ? AND "
                                  "likeness = ? LIMIT ?) AND packed <> ? ORDER BY serial DESC",
                    PARAMETERS(INTEGER(place_of(directory)), INTEGER(offer->likeness),
                               INTEGER(offer->packed ? 1000 : 4), INTEGER(offer->packed)),
                    &alike);
    for (size_t i = 0; result == 0 && i < alike.count; i++) {
        const struct offer *other = &alike.items[i];
        if (offer->packed ? is_copy(book, other, offer) : is_copy(book, offer, other))
            return join_family(book, offer, other);
    }
    return result;
}

/* Restored from a backup, or only touched. The second cannot be told of a large file, nor where an
 * inode number that is used again shows no new birth. */
static bool has_same_content(const struct offer *before, const struct offer *offer,
                             bool knows_birth)
{
    return before->likeness == offer->likeness && before->size == offer->size &&
           (before->modified_ns == offer->modified_ns ||
            (knows_birth && before->file == offer->file && offer->size <= LIKENESS_WHOLE &&
             !offer->packed));
}

/* For a file with no row at its path. If it was renamed, `before` becomes its row. */
static int find_origin(struct book *book, bool knows_birth, struct offer *offer,
                       struct offer *before)
{
    AUTO_OFFER struct offer same = {0};
    int result =
        offer_find(book->database,
                   SELECT_OFFERS
                   "INDEXED BY by_inode WHERE inode = ? AND file = ? AND likeness = ? AND size = ? "
                   "ORDER BY modified = ? DESC, state DESC",
                   PARAMETERS(INTEGER(offer->inode), INTEGER(offer->file), INTEGER(offer->likeness),
                              INTEGER(offer->size), INTEGER(offer->modified_ns)),
                   &same);
    if (result < 0 || !same.serial || !has_same_content(&same, offer, knows_birth))
        return result < 0 ? result : find_copy(book, offer);
    if (!text_equals(same.path, offer->path) && is_still_there(book, &same)) /* a second link */
        return join_family(book, offer, &same);
    *before = offer_copy(&same);
    return 0;
}

/* A file that is rotated keeps the name under which a consumer may be copying it. */
static bool keeps_shown_name(const struct book *book, const struct offer *before,
                             const struct offer *offer)
{
    if (before->serial > book->looked)
        return before->modified_ns == offer->modified_ns && text_equals(before->path, offer->path);
    const char *name = path_name(offer->path);
    return text_equals(before->path, offer->path) ||
           (path_is_beside(before->path, offer->path) && rotation_of(name).kind != ROTATION_NONE &&
            is_same_series(path_name(before->path), name));
}

static int take_over(struct book *book, const struct offer *before, struct offer *offer)
{
    offer->serial = before->serial;
    offer->id = before->id;
    offer->kin = before->kin;
    offer->owed = before->owed;
    if (before->state == offer->state || before->state == OFFER_VANISHED)
        offer->since = before->since;
    if (keeps_shown_name(book, before, offer)) {
        replace_string(&offer->shown, before->shown);
        return 0;
    }
    AUTO_OFFER struct offer old = offer_copy(before);
    return debts_drop_name(book, &old);
}

/* Leaves in `before` the row that `offer` goes on from, if there is one. */
static int identify(struct book *book, const struct source_file *file, struct offer *offer,
                    struct offer *before)
{
    bool is_known = offer_is_file(before, &file->status);
    bool knows_birth = file->status.id.birth_ns != 0;
    offer->likeness = before->likeness;
    offer->packed = before->packed;
    if (is_known)
        return 0;
    const struct likeness likeness = likeness_of(file);
    offer->likeness = likeness.hash;
    offer->packed = likeness.packed;
    /* Its own row comes first: rotation can put it where a file with the same bytes and time was.
     */
    AUTO_OFFER struct offer there = *before;
    *before = (struct offer){0};
    int result = find_origin(book, knows_birth, offer, before);
    if (result < 0 || !there.serial || there.serial == before->serial)
        return result;
    if (!before->serial && !offer->kin && has_same_content(&there, offer, knows_birth)) {
        *before = offer_copy(&there);
        return 0;
    }
    offer_free(&there);
    result = offer_at(book->database, file->path, &there); /* it may have got kin */
    return result < 0 ? result
                      : intake_retire(book, &there,
                                      there.file == offer->file && offer->size >= there.size);
}

/* In a first scan, there is nothing that could have vanished. */
static void note_sighting(struct book *book, const struct offer *offer)
{
    if (book->looked == 0 && !book->is_complete)
        return;
    struct sighting *sighting = hash_first(&book->sightings, offer->file);
    if (!sighting) {
        sighting = NEW(struct sighting);
        hash_insert(&book->sightings, &sighting->link, offer->file);
    }
    sighting->size = offer->size;
}

int intake_take(struct book *book, const struct source_file *file, bool completed, uint64_t *id)
{
    const struct terms *terms = book->terms;
    const enum offer_state state = completed ? OFFER_COMPLETED : OFFER_PENDING;
    AUTO_OFFER struct offer before = {0};
    int result = book_change(book); /* also for a mere look, which then takes no lock of its own */
    if (result == 0)
        result = offer_at(book->database, file->path, &before);
    *id = before.id;
    if (result < 0 || (offer_is_file(&before, &file->status) && before.state == state &&
                       before.stamp == terms->stamp))
        return result;
    int64_t modified = timespec_ns(file->status.stat.st_mtim);
    AUTO_OFFER struct offer offer = {
        .path = xstrdup(file->path),
        .id = source_file_version(&file->status),
        .file = file_id_lasting_hash(file->status.id),
        .inode = file->status.id.inode,
        .size = file->status.stat.st_size,
        .modified_ns = modified,
        .state = state,
        .marker = strings_contain(&terms->markers, path_name(file->path)),
        .stamp = terms->stamp,
        .since = book_now(book),
        .expires = terms_expiry(terms, file->path, floor_div(modified, NS_PER_MS))};
    if ((result = identify(book, file, &offer, &before)) < 0 ||
        (before.serial && (result = take_over(book, &before, &offer)) < 0))
        return result;
    *id = offer.id;
    if (!before.serial)
        note_sighting(book, &offer);
    if (!completed && !before.serial && !offer.kin)
        return 0;
    offer.stamp = offer.marker && !offer.owed ? 0 : offer.stamp;
    result = debts_settle(book, &before, &offer, -1);
    if (!offer.stamp)
        ARRAY_PUSH(&book->markers, offer.serial);
    return result;
}
