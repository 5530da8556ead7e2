#include "ship/delivery/probe.h"

#include "base/os/files.h"
#include "base/text.h"
#include "ship/delivery/destination.h"
#include "ship/delivery/remote_pool.h"

static int check_version(const struct rclone_need *need, int version, struct error *error)
{
    if (version < need->oldest)
        return FAIL(error, -ENOTSUP,
                    "%s needs rclone 1.%d or later, and the one on PATH is v1.%d.%d; upgrade it",
                    need->kind, need->oldest / 100, version / 100, version % 100);
    if (version >= need->harmful_from && version < need->harmful_until)
        return FAIL(error, -ENOTSUP,
                    "%s needs rclone 1.%d.%d or later: v1.%d.%d, which is on PATH, can damage "
                    "large files there",
                    need->kind, need->harmful_until / 100, need->harmful_until % 100, version / 100,
                    version % 100);
    return 0;
}

int probe_programs(const struct strings *destinations, struct error *error)
{
    int version = 0;
    if (destinations->count == 0)
        return 0;
    if (rclone_find_version(&version, error) < 0)
        return FAIL(error, -ENOENT, "a destination needs rclone on PATH: %s", error->message);
    for (size_t i = 0; i < destinations->count; i++) {
        AUTO_REMOTE struct remote remote = {0};
        /* A wrong destination has been reported. */
        if (destination_remote(destinations->items[i], &remote, error) == 0 &&
            check_version(remote.need, version, error) < 0)
            return -ENOTSUP;
    }
    return rclone_load_libraries(error);
}

struct trial {
    const char *directory;
    char **left;
};

static int try_store(struct remote_store *store, void *context, struct error *error)
{
    const struct trial *trial = context;
    static const char text[] = "settlefs check --probe wrote this, and it may be removed.\n";
    struct upload_source source;
    AUTO_CLOSE int fd = upload_source_of(slice_of(text), &source, error);
    if (fd < 0)
        return fd;
    AUTO_FREE char *path = remote_store_probe_path(trial->directory);
    AUTO_FREE char *temporary = xasprintf("%s_0", path);
    struct finding finding = {0};
    int result = store->calls->look(store, path, NAME_IS_OURS, &finding, error);
    if (result < 0)
        return result;
    const struct put_request request = {
        path, temporary, finding.found == FOUND_FILE ? NAME_IS_TORN : NAME_IS_OURS, false};
    if ((result = store->calls->put(store, &source, &request, error)) < 0)
        return result;
    result = store->calls->holds(store, path, &source, error);
    if (store->calls->remove(store, path, &(struct error){0}) < 0)
        *trial->left = xstrdup(path);
    return result == 0 ? FAIL(error, -EIO, "what was written came back changed") : MIN(result, 0);
}

int probe_destination(const char *destination, const char *directory, int64_t patience, char **left,
                      struct error *error)
{
    struct remote_pool *pool = remote_pool_new(destination, patience);
    AUTO_FREE char *valid = text_valid_utf8(directory + strspn(directory, "/"), ESCAPE_PERCENT);
    int result = remote_pool_run(pool, try_store, &(struct trial){valid, left}, NULL, error);
    remote_pool_free(pool);
    return result;
}
