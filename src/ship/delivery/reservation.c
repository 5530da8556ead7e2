#include "ship/delivery/reservation.h"

#include <inttypes.h>

#include "base/hash.h"
#include "base/os/files.h"
#include "base/os/host.h"
#include "base/os/log.h"
#include "base/regex.h"
#include "base/text.h"

#define FOLDER TEMPORARY_PREFIX "reserved"
/* Each of these two files holds the name of a mount. */
#define ALL_NAME TEMPORARY_PREFIX "all"
#define ALL FOLDER "/" ALL_NAME
#define CANDIDATE FOLDER "/" TEMPORARY_PREFIX "candidate"

enum { BETWEEN_LOOKS_MS = 10 };

/* --- Within this mount --- */

static struct mutex lock = MUTEX_INITIALIZER(LOCK_RESERVATIONS);
static struct list under_way;

static bool try_to_list(struct reservation *reservation)
{
    GUARD(&lock);
    LIST_EACH (struct reservation, other, &under_way, link)
        if (other->key == reservation->key)
            return false;
    list_append(&under_way, &reservation->link);
    return reservation->is_listed = true;
}

static int await_turn(const struct remote_store *store, struct reservation *reservation,
                      struct error *error)
{
    AUTO_FREE char *whole = xasprintf("%s%s", store->remote, reservation->path);
    reservation->key = hash_text(whole);
    while (!try_to_list(reservation)) {
        if (*store->stopping)
            return FAIL(error, -ECANCELED, "unmounting");
        sleep_ms(BETWEEN_LOOKS_MS);
    }
    return 0;
}

static void end_turn(struct reservation *reservation)
{
    GUARD(&lock);
    if (reservation->is_listed)
        list_remove(&under_way, &reservation->link);
    reservation->is_listed = false;
}

/* --- All names at once --- */

/* Any other failure may pass, and must not decide how names are reserved. */
static bool is_refusal(int result, const struct error *error)
{
    return result == -EACCES ||
           (result == -EIO &&
            regex_matches_once("(?is).*(?:status ?code: 40[135]|\\b40[135] [a-z]|AccessDenied|"
                               "permission denied|not permitted|AuthorizationPermission|"
                               "BlobImmutable|NotImplemented|upload empty files).*",
                               slice_of(error->message), NULL));
}

/* 1 if all names are reserved, or the store will not say. */
static int is_all_reserved(struct remote_store *store, struct error *error)
{
    struct finding finding = {0};
    const int result = store->calls->look(store, ALL, NAME_IS_SHARED, &finding, error);
    return result < 0 ? result : finding.found != FOUND_NOTHING;
}

/* 1 if both files name this mount. The order of the two looks matters. */
static int has_all(struct remote_store *store, const struct upload_source *mount,
                   struct error *error)
{
    int result = store->calls->holds(store, ALL, mount, error);
    if (result > 0)
        result = store->calls->holds(store, CANDIDATE, mount, error);
    return is_refusal(result, error) ? 0 : result;
}

/* Lamport's splitter, which needs only reads and writes: whoever writes CANDIDATE after ALL exists
 * leaves ALL alone, so of those who write ALL only the last candidate finds itself in both. */
static int reserve_all(struct remote_store *store, const struct upload_source *mount,
                       struct error *error)
{
    AUTO_FREE char *probe = remote_store_probe_path(FOLDER);
    /* An object is replaced unseen, since S3 may refuse to say that there is none. */
    const enum claim_kind replacing = store->renames ? NAME_IS_TORN : NAME_IS_OURS;
    const struct put_request steps[] = {{CANDIDATE, probe, replacing, false},
                                        {ALL, probe, NAME_IS_SHARED, false}};
    int result = 0;
    for (size_t i = 0; result == 0 && i < COUNT_OF(steps); i++)
        if ((result = is_all_reserved(store, error)) == 0)
            result = store->calls->put(store, mount, &steps[i], error);
    return result < 0 ? result : has_all(store, mount, error);
}

/* For a mount that has been given the rights since. */
static int give_all_back(struct remote_store *store, const struct upload_source *mount,
                         struct error *error)
{
    int result = has_all(store, mount, error);
    if (result > 0 && (result = store->calls->remove(store, ALL, error)) == 0)
        result = store->calls->remove(store, CANDIDATE, error);
    return result;
}

/* Under one name, so that no more than that stays where nothing may be deleted. */
static int try_rights(struct remote_store *store, struct strings *names, struct error *error)
{
    AUTO_FREE char *probe = remote_store_probe_path(FOLDER);
    int result = remote_store_list(store, FOLDER, names, error);
    if (result == 0 && (result = store->calls->put_empty(store, probe, NULL, error)) == 0)
        result = store->calls->remove(store, probe, error);
    return result;
}

/* Gives an enum reserving. */
static int choose_way(struct remote_store *store, const char *state_path, struct error *error)
{
    AUTO_STRINGS struct strings names = {0};
    AUTO_FREE char *name = xasprintf("%s:%s\n", host_name().text, state_path);
    struct upload_source mount;
    AUTO_CLOSE int fd = upload_source_of(slice_of(name), &mount, error);
    if (fd < 0)
        return fd;
    int result = try_rights(store, &names, error);
    if (result == 0) {
        result = strings_contain(&names, ALL_NAME) ? give_all_back(store, &mount, error) : 0;
        return result < 0 ? result : RESERVING_EACH;
    }
    /* A store that takes no write at all may only be refusing a key that has expired. */
    if (!is_refusal(result, error) || (result = reserve_all(store, &mount, error)) < 0)
        return result;
    return result > 0 ? RESERVING_ALL : RESERVING_NONE;
}

/* In turns, since a mount must be one candidate however many of its consumers go there. */
static int find_way(struct remote_store *store, const char *state_path, struct error *error)
{
    if (store->reserving != RESERVING_UNTRIED)
        return (int)store->reserving;
    struct reservation turn = {.path = FOLDER};
    int way = await_turn(store, &turn, error);
    if (way == 0 && (way = (int)store->reserving) == RESERVING_UNTRIED)
        way = choose_way(store, state_path, error);
    if (way > 0)
        store->reserving = (enum reserving)way;
    end_turn(&turn);
    return way;
}

static void warn_of_other_names(const struct reservation *reservation)
{
    static atomic_bool has_warned;
    if (!atomic_exchange(&has_warned, true))
        log_warning("%s and later files get longer names at their store, since theirs cannot be "
                    "reserved; let every host read, list and delete there, and "
                    "remove " ALL " if the mount that it names is gone",
                    reservation->path);
}

/* --- One name --- */

static bool is_named_after_host(const char *path)
{
    AUTO_FREE char *whole = xasprintf("/%s", path);
    AUTO_FREE char *own = xasprintf("/%s/", host_name().text);
    return strstr(whole, own) != NULL;
}

/* Its file is named after its path and then its holder. */
static char *start_of_name(const struct reservation *reservation)
{
    return xasprintf(TEMPORARY_PREFIX "%016" PRIx64, hash_text(reservation->path));
}

static char *end_of_name(const struct reservation *reservation)
{
    const uint64_t mount =
        hash_mix(hash_text(host_name().text), hash_text(reservation->state_path));
    return xasprintf("_%016" PRIx64, hash_mix(mount, hash_text(reservation->holder)));
}

static char *file_of(const struct reservation *reservation)
{
    AUTO_FREE char *start = start_of_name(reservation);
    AUTO_FREE char *end = end_of_name(reservation);
    return xasprintf(FOLDER "/%s%s", start, end);
}

/* Drops the holder's reservation of another path, as from before a rename. */
static int reserve_one(struct remote_store *store, struct reservation *reservation,
                       struct error *error)
{
    AUTO_STRINGS struct strings names = {0};
    AUTO_FREE char *start = start_of_name(reservation);
    AUTO_FREE char *end = end_of_name(reservation);
    AUTO_FREE char *own = file_of(reservation);
    reservation->is_at_store = true;
    int result = store->calls->put_empty(store, own, NULL, error);
    if (result == 0)
        result = remote_store_list(store, FOLDER, &names, error);
    bool is_alone = !strings_contain(&names, ALL_NAME);
    if (!is_alone)
        warn_of_other_names(reservation);
    for (size_t i = 0; result == 0 && i < names.count; i++) {
        const bool is_for_path = text_starts_with(names.items[i], start);
        const bool is_own = text_ends_with(names.items[i], end);
        is_alone &= is_own || !is_for_path;
        AUTO_FREE char *earlier = is_own && !is_for_path ? path_join(FOLDER, names.items[i]) : NULL;
        if (earlier)
            result = store->calls->remove(store, earlier, error);
    }
    return result < 0 ? result : is_alone;
}

int reservation_make(struct remote_store *store, struct reservation *reservation,
                     struct error *error)
{
    if (store->calls != &rclone_store_calls)
        return 1;
    int result = await_turn(store, reservation, error);
    if (result < 0 || is_named_after_host(reservation->path))
        return result < 0 ? result : 1;
    const int way = find_way(store, reservation->state_path, error);
    if (way == RESERVING_EACH)
        return reserve_one(store, reservation, error);
    if (way < 0)
        return FAIL(error, way, "cannot reserve its name in " FOLDER ": %s", error->message);
    if (way == RESERVING_NONE)
        warn_of_other_names(reservation);
    return way == RESERVING_ALL;
}

int reservation_end(struct remote_store *store, struct reservation *reservation, int result,
                    struct error *error)
{
    if (result >= 0 && reservation->is_at_store) {
        AUTO_FREE char *own = file_of(reservation);
        result = store->calls->remove(store, own, error);
    }
    end_turn(reservation);
    return result;
}
