#include "ship/delivery/reservation.h"

#include <inttypes.h>

#include "base/hash.h"
#include "base/os/files.h"
#include "base/os/host.h"
#include "base/regex.h"
#include "base/text.h"

#define FOLDER TEMPORARY_PREFIX "reserved"

static bool is_named_after_host(const char *directory)
{
    AUTO_FREE char *whole = xasprintf("/%s/", directory);
    AUTO_FREE char *own = xasprintf("/%s/", host_name().text);
    return strstr(whole, own) != NULL;
}

/* Any other failure may pass, and the upload must not then go ahead with no reservation. */
static bool is_refusal(const struct error *error)
{
    return regex_matches_once("(?is).*(?:status ?code: 40[135]|\\b40[135] [a-z]|AccessDenied|"
                              "permission denied|not permitted|AuthorizationPermission|"
                              "BlobImmutable|NotImplemented|upload empty files).*",
                              slice_of(error->message), NULL);
}

/* Under one name, so that no more than that stays where nothing may be deleted. */
static int try_rights(struct remote_store *store, struct error *error)
{
    AUTO_STRINGS struct strings names = {0};
    AUTO_FREE char *probe = remote_store_probe_path(FOLDER);
    int result = remote_store_list(store, FOLDER, &names, error);
    GUARD(&store->lock);
    if (store->reserving != RESERVING_UNTRIED)
        return 0;
    if (result == 0 && (result = store->calls->put_empty(store, probe, NULL, error)) == 0)
        result = store->calls->remove(store, probe, error);
    if (result < 0 && (result != -EIO || !is_refusal(error)))
        return result;
    store->reserving = result == 0 ? RESERVING_WORKS : RESERVING_REFUSED;
    return 0;
}

int reservations_apply(struct remote_store *store, const char *directory, struct error *error)
{
    if (store->calls != &rclone_store_calls || is_named_after_host(directory))
        return 0;
    const int result = store->reserving == RESERVING_UNTRIED ? try_rights(store, error) : 0;
    return result < 0 ? result : store->reserving == RESERVING_WORKS;
}

/* A reservation is named after its path and then its holder. */
static char *start_of_name(const char *path)
{
    return xasprintf(TEMPORARY_PREFIX "%016" PRIx64, hash_text(path));
}

static char *end_of_name(const char *holder)
{
    return xasprintf("_%016" PRIx64, hash_mix(hash_text(host_name().text), hash_text(holder)));
}

static char *reservation_path(const char *path, const char *holder)
{
    AUTO_FREE char *start = start_of_name(path);
    AUTO_FREE char *end = end_of_name(holder);
    return xasprintf(FOLDER "/%s%s", start, end);
}

int reservation_make(struct remote_store *store, const char *path, const char *holder,
                     struct error *error)
{
    AUTO_STRINGS struct strings names = {0};
    AUTO_FREE char *start = start_of_name(path);
    AUTO_FREE char *end = end_of_name(holder);
    AUTO_FREE char *own = reservation_path(path, holder);
    bool is_alone = true;
    int result = store->calls->put_empty(store, own, NULL, error);
    if (result == 0)
        result = remote_store_list(store, FOLDER, &names, error);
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

int reservation_drop(struct remote_store *store, const char *path, const char *holder,
                     struct error *error)
{
    AUTO_FREE char *own = reservation_path(path, holder);
    return store->calls->remove(store, own, error);
}
