/* Who is owed a file, under which name, and telling of each change in that. */
#include "consumers/book_private.h"

#include "consumers/naming.h"
#include "time/calendar.h"
#include "util/text.h"

static int64_t modified_ms(const struct offer *offer)
{
    return floor_div(offer->modified_ns, NS_PER_MS);
}

static uint64_t shown_place(const struct offer *offer)
{
    AUTO_FREE char *path = offer_shown_path(offer);
    return place_of(path);
}

int debts_drop_name(struct book *book, struct offer *offer)
{
    int result =
        offer->shown && offer->serial > book->looked
            ? database_run(book->database, "DELETE FROM names WHERE place = ? AND serial = ?",
                           PARAMETERS(INTEGER(shown_place(offer)), INTEGER(offer->serial)))
            : 0;
    replace_string(&offer->shown, NULL);
    return result;
}

/* 1 if its name is its own now, and 0 if another id has had it. */
static int claim_name(struct book *book, const struct offer *offer)
{
    int64_t owner = (int64_t)offer->id;
    uint64_t place = shown_place(offer);
    int result = query_value(book->database, "SELECT id AS value FROM names WHERE place = ?",
                             PARAMETERS(INTEGER(place)), &owner);
    if (result < 0 || (uint64_t)owner != offer->id)
        return result;
    book->named = true;
    result =
        database_run(book->database,
                     "INSERT OR REPLACE INTO names (place, id, serial, used) VALUES (?, ?, ?, ?)",
                     PARAMETERS(INTEGER(place), INTEGER(offer->id), INTEGER(offer->serial),
                                INTEGER(book_now(book))));
    return result < 0 ? result : 1;
}

static int give_name(struct book *book, struct offer *offer)
{
    int result = 0;
    for (unsigned try = 0; result == 0; try++) {
        free(offer->shown);
        offer->shown = shown_name(path_name(offer->path), modified_ms(offer), try);
        result = claim_name(book, offer);
    }
    return MIN(result, 0);
}

int debts_hold_back(struct book *book, const struct offer *offer, uint64_t bit)
{
    int64_t found = 0;
    if (!offer->marker)
        return 0;
    AUTO_FREE char *directory = path_directory(offer->path);
    int result = query_value(book->database,
                             "SELECT 1 AS value FROM files INDEXED BY debts_by_folder "
 "WHERE folder = " FOLDER(?) " AND owed AND owed & ? AND NOT marker LIMIT 1",
                             PARAMETERS(TEXT(directory), INTEGER(bit)), &found);
    return result < 0 ? result : (int)found;
}

static void tell(const struct book *book, enum event_kind kind, const struct offer *offer,
                 size_t slot)
{
    AUTO_FREE char *path = offer_shown_path(offer);
    bus_publish(book->options.bus,
                &(struct event){.kind = kind,
                                .path = path,
                                .size = offer->size,
                                .fd = -1,
                                .id = offer->id,
                                .consumer = book->terms->consumers.items[slot].name});
}

/* Once a consumer has the last file of a directory. */
static int offer_markers(struct book *book, const struct offer *last, size_t slot)
{
    AUTO_OFFERS struct offers markers = {0};
    AUTO_FREE char *directory = path_directory(last->path);
    uint64_t bit = book->accounts[slot].bit;
    int result = offers_find(
        book->database,
        SELECT_OFFERS "INDEXED BY owed_markers WHERE folder = " FOLDER(?) " AND marker AND owed AND owed & ?",
        PARAMETERS(TEXT(directory), INTEGER(bit)), &markers);
    for (size_t i = 0; result == 0 && i < markers.count; i++)
        if ((result = debts_hold_back(book, &markers.items[i], bit)) == 0)
            tell(book, EVENT_OFFERED, &markers.items[i], slot);
    return MIN(result, 0);
}

static uint64_t bits_shown(const struct offer *offer)
{
    return offer->state == OFFER_COMPLETED && !offer->unread ? offer->owed : 0;
}

static int tell_one(struct book *book, const struct offer *before, const struct offer *offer,
                    size_t slot, bool silent)
{
    uint64_t bit = book->accounts[slot].bit;
    bool was = bits_shown(before) & bit;
    bool is = bits_shown(offer) & bit;
    bool is_unchanged = was == is && (!is || shown_place(before) == shown_place(offer));
    int held = is_unchanged ? 1 : debts_hold_back(book, offer, bit);
    if (held == 0 && was && !silent)
        tell(book, EVENT_WITHDRAWN, before, slot);
    if (held == 0 && is)
        tell(book, EVENT_OFFERED, offer, slot);
    bool has_left = (before->owed & bit) && !before->marker &&
                    (!(offer->owed & bit) || !path_is_beside(before->path, offer->path));
    return held >= 0 && has_left ? offer_markers(book, before, slot) : MIN(held, 0);
}

int debts_move_name(struct book *book, const struct offer *before)
{
    AUTO_OFFER struct offer offer = offer_copy(before);
    int result = bits_shown(before) ? claim_name(book, before) : 0;
    if (result == 0) {
        replace_string(&offer.shown, NULL);
        result = bits_shown(before) ? give_name(book, &offer) : 0;
        result = result < 0 ? result : offer_save(book->database, before, &offer);
    }
    for (size_t slot = 0; result >= 0 && slot < book->terms->consumers.count; slot++)
        result = tell_one(book, &(struct offer){0}, &offer, slot, false);
    return MIN(result, 0);
}

static int64_t completed_size(const struct offer *offer)
{
    return offer->state == OFFER_COMPLETED ? offer->size : 0;
}

static int store(struct book *book, const struct offer *before, struct offer *offer, int silent)
{
    int result = bits_shown(offer) && !offer->shown ? give_name(book, offer) : 0;
    if (result < 0 || (result = offer_save(book->database, before, offer)) < 0)
        return result;
    book->completed_bytes += completed_size(offer) - completed_size(before);
    for (size_t slot = 0; result == 0 && slot < book->terms->consumers.count; slot++)
        result = tell_one(book, before, offer, slot, (int)slot == silent);
    return result;
}

struct receipts {
    const struct book *book;
    uint64_t bits;
};

static void add_receipt(struct row *row, void *context)
{
    struct receipts *receipts = context;
    int slot = book_slot_of(receipts->book, (int)column_integer(row, "consumer"));
    receipts->bits |= slot < 0 ? 0 : receipts->book->accounts[slot].bit;
}

/* Of the rows with one id, each consumer is owed one: one that it covers, and that which it may
 * have seen already, or else a plain one. With `is_in_debt`, any will do, since rotation or
 * compression must not cancel a debt; a pending one keeps it for later. */
static int claim_of(const struct book *book, const struct offer *offer, size_t slot,
                    bool is_in_debt)
{
    bool covers = consumer_covers(&book->terms->consumers.items[slot], offer->path);
    if (offer->state == OFFER_PENDING)
        return is_in_debt && !covers;
    if (offer->state != OFFER_COMPLETED || !offer->stamp || !(covers || is_in_debt))
        return 0;
    bool has_it = offer->owed & book->accounts[slot].bit;
    return 2 + has_it + 2 * !offer->content.packing +
           4 * (has_it && offer->serial <= book->looked) + 8 * covers;
}

static bool has_debt(const struct offers *family, const struct account *account)
{
    for (size_t i = 0; i < family->count; i++)
        if (family->items[i].state != OFFER_GONE && (family->items[i].owed & account->bit))
            return !account->has_new_scope;
    return false;
}

static void share_out(const struct book *book, struct offers *family, size_t slot, bool is_paid)
{
    uint64_t bit = book->accounts[slot].bit;
    bool is_in_debt = has_debt(family, &book->accounts[slot]);
    size_t best = family->count;
    int best_claim = 0;
    bool lives_on = false;
    for (size_t i = 0; i < family->count; i++) {
        int claim = is_paid ? 0 : claim_of(book, &family->items[i], slot, is_in_debt);
        best = claim > best_claim ? i : best;
        best_claim = MAX(best_claim, claim);
        lives_on |= family->items[i].state <= OFFER_COMPLETED;
    }
    for (size_t i = 0; i < family->count; i++) {
        struct offer *offer = &family->items[i];
        /* What has vanished keeps its debts, until they are counted as missed. */
        bool stays = offer->state == OFFER_VANISHED && !lives_on && !is_paid;
        offer->owed = i == best ? offer->owed | bit : stays ? offer->owed : offer->owed & ~bit;
    }
}

int debts_settle(struct book *book, const struct offer *before, struct offer *offer, int silent)
{
    AUTO_OFFERS struct offers family = {0};
    AUTO_OFFERS struct offers earlier = {0};
    struct receipts receipts = {book, 0};
    ARRAY_PUSH(&family, offer_copy(offer));
    int result = offer->has_copy
                     ? offers_find(book->database,
                                   SELECT_OFFERS
                                   "INDEXED BY by_id WHERE id = ? AND has_copy AND serial <> ?",
                                   PARAMETERS(INTEGER(offer->id), INTEGER(offer->serial)), &family)
                     : 0;
    if (result == 0)
        result = database_query(book->database, "SELECT consumer FROM receipts WHERE id = ?",
                                PARAMETERS(INTEGER(offer->id)), add_receipt, &receipts);
    for (size_t i = 0; i < family.count; i++)
        ARRAY_PUSH(&earlier, offer_copy(i == 0 ? before : &family.items[i]));
    for (size_t slot = 0; slot < book->terms->consumers.count; slot++)
        share_out(book, &family, slot, receipts.bits & book->accounts[slot].bit);
    for (size_t i = 0; result == 0 && i < family.count; i++)
        if (i == 0 || family.items[i].owed != earlier.items[i].owed)
            result = store(book, &earlier.items[i], &family.items[i], i == 0 ? silent : -1);
    return result;
}
