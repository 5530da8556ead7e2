#include "ship/delivery/reservation.h"

#include <inttypes.h>

#include "base/hash.h"
#include "base/os/files.h"
#include "base/os/host.h"
#include "base/os/log.h"
#include "base/os/now.h"
#include "base/regex.h"
#include "base/text.h"

#define FOLDER TEMPORARY_PREFIX "reserved"
/* Each of these two files holds the name of a mount. */
#define ALL FOLDER "/" TEMPORARY_PREFIX "all"
#define CANDIDATE FOLDER "/" TEMPORARY_PREFIX "candidate"

enum { BETWEEN_LOOKS_MS = 10, BETWEEN_CHOICES_MS = 5000 };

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

/* Hosts may have one name, and one path for their state. */
static int name_mount(const char *state_path, char **name, struct error *error)
{
    struct file_status status;
    const int result = file_status_at(AT_FDCWD, state_path, &status);
    if (result < 0)
        return FAIL_CODE(error, result, "cannot look at %s", state_path);
    *name = xasprintf("%s:%s %016" PRIx64 "\n", host_name().text, state_path,
                      file_id_lasting_hash(status.id));
    return 0;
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
static int is_all_reserved(struct remote_store *store, enum claim_kind claim, struct error *error)
{
    struct finding finding = {0};
    const int result = store->calls->look(store, ALL, claim, &finding, error);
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
        if ((result = is_all_reserved(store, NAME_IS_SHARED, error)) == 0)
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
static int try_to_delete(struct remote_store *store, struct error *error)
{
    AUTO_FREE char *probe = remote_store_probe_path(FOLDER);
    const int result = store->calls->put_empty(store, probe, NULL, error);
    return result < 0 ? result : store->calls->remove(store, probe, error);
}

/* Gives an enum reserving. */
static int choose_way(struct remote_store *store, const char *mount_name, bool may_list,
                      struct error *error)
{
    struct upload_source mount;
    AUTO_CLOSE int fd = upload_source_of(slice_of(mount_name), &mount, error);
    if (fd < 0)
        return fd;
    /* Uploads that rely on that may be under way, so only the next rclone gives them back. */
    int result = store->reserving == RESERVING_ALL ? has_all(store, &mount, error) : 0;
    if (result != 0)
        return result < 0 ? result : RESERVING_ALL;
    if (may_list && (result = try_to_delete(store, error)) == 0)
        return (result = give_all_back(store, &mount, error)) < 0 ? result : RESERVING_EACH;
    /* A store that takes no write at all may only be refusing a key that has expired. */
    if ((may_list && !is_refusal(result, error)) ||
        (result = reserve_all(store, &mount, error)) < 0)
        return result;
    return result > 0 ? RESERVING_ALL : RESERVING_NONE;
}

/* UNTRIED if it is to be chosen. Rights can change: a loss shows as a failure, and a gain is looked
 * for. */
static int known_way(const struct remote_store *store)
{
    const enum reserving way = store->reserving;
    return way == RESERVING_EACH || monotonic_ms() < store->next_choice ? (int)way
                                                                        : RESERVING_UNTRIED;
}

/* In turns, since a mount must be one candidate however many of its consumers go there. Each asks
 * the store first, or one that does not answer would be waited for once for each upload. */
static int find_way(struct remote_store *store, const char *mount_name, struct error *error)
{
    AUTO_STRINGS struct strings names = {0};
    struct reservation turn = {.path = FOLDER};
    int way = known_way(store);
    if (way != RESERVING_UNTRIED)
        return way;
    const int listed = remote_store_list(store, FOLDER, &names, error);
    if (listed < 0 && !is_refusal(listed, error))
        return listed;
    if ((way = await_turn(store, &turn, error)) < 0)
        return way;
    if ((way = known_way(store)) == RESERVING_UNTRIED &&
        (way = choose_way(store, mount_name, listed == 0, error)) > 0) {
        store->reserving = (enum reserving)way;
        store->next_choice = monotonic_ms() + BETWEEN_CHOICES_MS;
    }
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

/* Beside the file, where hosts meet whose destinations lie within each other. A store that renames
 * would keep each such directory, and is asked again just before the rename. */
static char *folder_for(const struct remote_store *store, const char *path)
{
    AUTO_FREE char *directory = path_directory(store->renames ? "" : path);
    return path_join(directory, FOLDER);
}

/* A reservation's file is named after its path and then its holder. */
static char *start_of_name(const struct remote_store *store, const char *path)
{
    return xasprintf(TEMPORARY_PREFIX "%016" PRIx64,
                     hash_text(store->renames ? path : path_name(path)));
}

static char *file_for(const struct remote_store *store, const char *path, const char *end)
{
    AUTO_FREE char *folder = folder_for(store, path);
    AUTO_FREE char *start = start_of_name(store, path);
    return xasprintf("%s/%s%s", folder, start, end);
}

/* Drops the holder's reservations of other paths, as from before a rename. */
static int reserve_one(struct remote_store *store, struct reservation *reservation,
                       const char *mount_name, struct error *error)
{
    AUTO_STRINGS struct strings names = {0};
    AUTO_FREE char *folder = folder_for(store, reservation->path);
    AUTO_FREE char *start = start_of_name(store, reservation->path);
    AUTO_FREE char *end =
        xasprintf("_%016" PRIx64, hash_mix(hash_text(mount_name), hash_text(reservation->holder)));
    reservation->file = file_for(store, reservation->path, end);
    AUTO_FREE char *begun = reservation->begun ? file_for(store, reservation->begun, end) : NULL;
    int result = begun && !text_equals(begun, reservation->file)
                     ? store->calls->remove(store, begun, error)
                     : 0;
    if (result < 0 ||
        (result = store->calls->put_empty(store, reservation->file, NULL, error)) < 0 ||
        (result = remote_store_list(store, folder, &names, error)) < 0 ||
        (result = is_all_reserved(store, NAME_IS_OURS, error)) < 0)
        return result;
    bool is_alone = result == 0;
    if (!is_alone)
        warn_of_other_names(reservation);
    for (size_t i = 0; result >= 0 && i < names.count; i++) {
        const bool is_for_path = text_starts_with(names.items[i], start);
        const bool is_own = text_ends_with(names.items[i], end);
        is_alone &= is_own || !is_for_path;
        AUTO_FREE char *earlier = is_own && !is_for_path ? path_join(folder, names.items[i]) : NULL;
        if (earlier)
            result = store->calls->remove(store, earlier, error);
    }
    return result < 0 ? result : is_alone;
}

static int reserve_at_store(struct remote_store *store, struct reservation *reservation,
                            struct error *error)
{
    AUTO_FREE char *mount_name = NULL;
    int way = name_mount(reservation->state_path, &mount_name, error);
    if (way < 0 || (way = find_way(store, mount_name, error)) < 0)
        return way;
    if (way == RESERVING_NONE)
        warn_of_other_names(reservation);
    return way == RESERVING_EACH ? reserve_one(store, reservation, mount_name, error)
                                 : way == RESERVING_ALL;
}

static int note_result(struct remote_store *store, int result, const char *deed,
                       struct error *error)
{
    if (result >= 0)
        return result;
    if (store->reserving == RESERVING_EACH && is_refusal(result, error))
        store->reserving = RESERVING_UNTRIED;
    return FAIL(error, result, "cannot %s its reservation in " FOLDER ": %s", deed, error->message);
}

int reservation_make(struct remote_store *store, struct reservation *reservation,
                     struct error *error)
{
    if (store->calls != &rclone_store_calls)
        return 1;
    const int result = await_turn(store, reservation, error);
    if (result < 0 || is_named_after_host(reservation->path))
        return result < 0 ? result : 1;
    return note_result(store, reserve_at_store(store, reservation, error), "make", error);
}

int reservation_end(struct remote_store *store, struct reservation *reservation, int result,
                    struct error *error)
{
    if (result >= 0 && reservation->file)
        result = note_result(store, store->calls->remove(store, reservation->file, error), "remove",
                             error);
    free(reservation->file);
    end_turn(reservation);
    return result;
}
