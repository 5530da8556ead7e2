/* A store that only rclone reaches. */
#include "ship/delivery/remote_store.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/os/files.h"
#include "base/os/host.h"
#include "base/os/process.h"
#include "base/os/thread.h"
#include "base/regex.h"
#include "base/text.h"

/* A file as rclone is told of it. */
struct address {
    char remote[64], path[16];
};

/* By descriptor, so that no name is misread and rotation cannot take the file away. */
static struct address address_of(int fd)
{
    struct address address;
    text_format(address.remote, sizeof address.remote, ":local,copy_links,links=false:/proc/%d/fd",
                (int)process_descriptor_holder());
    text_format(address.path, sizeof address.path, "%d", fd);
    return address;
}

static json_t *name_file(const char *remote, const char *path)
{
    return json_pack("{so so}", "fs", json_text(remote), "remote", json_text(path));
}

static json_t *name_move(const char *from_remote, const char *from, const char *remote,
                         const char *path, bool replaces)
{
    return json_pack("{so so so so s{sb sb sb}}", "srcFs", json_text(from_remote), "srcRemote",
                     json_text(from), "dstFs", json_text(remote), "dstRemote", json_text(path),
                     "_config", replaces ? "IgnoreTimes" : "NoCheckDest", true, "Inplace", true,
                     "NoTraverse", true);
}

/* rclone compares sizes after the copy, and with `sums` also checksums where the store has them. */
static int copy(struct remote_store *store, const struct upload_source *source, json_t *parameters,
                bool sums, struct error *error)
{
    json_put(json_object_get(parameters, "_config"), "IgnoreChecksum", json_boolean(!sums));
    return rclone_call_on_bytes(store->rclone, "operations/copyfile", parameters,
                                source->status.st_size, NULL, error);
}

static int send_to(struct remote_store *store, const struct upload_source *source, const char *path,
                   bool replaces, struct error *error)
{
    const struct address from = address_of(source->fd);
    json_t *parameters = name_move(from.remote, from.path, store->remote, path, replaces);
    if (store->directory) {
        /* The mode and not the owner, which a file server may refuse. */
        AUTO_FREE char *mode = xasprintf("%o", source->status.st_mode & 0777);
        json_t *settings = json_object_get(parameters, "_config");
        json_put(settings, "Metadata", json_true());
        json_put(settings, "MetadataSet",
                 json_pack("{ss ss ss}", "mode", mode, "uid", "", "gid", ""));
    }
    return copy(store, source, parameters, !store->renames, error);
}

int remote_store_copy_here(struct remote_store *store, const struct upload_source *source, int to,
                           struct error *error)
{
    const struct address from = address_of(source->fd);
    const struct address target = address_of(to);
    return copy(store, source, name_move(from.remote, from.path, target.remote, target.path, false),
                false, error);
}

/* *item is NULL if there is no such file. It has its checksum if `size`, which is about its own, is
 * not 0. */
static int describe(struct remote_store *store, const char *remote, const char *path, int64_t size,
                    json_t **item, struct error *error)
{
    json_auto_t *answer = NULL;
    json_t *parameters = name_file(remote, path);
    json_t *options =
        json_pack("{sb sb sb}", "filesOnly", true, "noMimeType", true, "noModTime", true);
    if (size > 0 && store->checksum) {
        json_put(options, "showHash", json_true());
        json_put(options, "hashTypes", json_pack("[s]", store->checksum));
    }
    json_put(parameters, "opt", options);
    int result =
        rclone_call_on_bytes(store->rclone, "operations/stat", parameters, size, &answer, error);
    json_t *found = json_object_get(answer, "item");
    *item = json_is_object(found) ? json_incref(found) : NULL;
    return result;
}

static int look_for_file(struct remote_store *store, const char *path, struct finding *finding,
                         struct error *error)
{
    json_auto_t *item = NULL;
    int result = describe(store, store->remote, path, 0, &item, error);
    /* S3 says this of a missing object to whoever may not list its bucket. */
    bool is_refused =
        result == -EIO && !store->renames &&
        regex_matches_once("(?i).*status ?code: 403.*", slice_of(error->message), NULL);
    *finding = (struct finding){is_refused ? FOUND_UNKNOWN
                                : item     ? FOUND_FILE
                                           : FOUND_NOTHING,
                                json_get_integer(item, "Size")};
    return is_refused ? 0 : result;
}

static int list(struct remote_store *store, const char *directory, json_t **answer,
                struct error *error)
{
    json_t *parameters = name_file(store->remote, directory);
    json_put(parameters, "opt", json_pack("{sb sb}", "noMimeType", true, "noModTime", true));
    return rclone_call(store->rclone, "operations/list", parameters, answer, error);
}

int remote_store_list(struct remote_store *store, const char *directory, struct strings *names,
                      struct error *error)
{
    json_auto_t *answer = NULL;
    int result = list(store, directory, &answer, error);
    const json_t *items = json_object_get(answer, "list");
    for (size_t i = 0; i < json_array_size(items); i++)
        strings_add(names, json_get_text(json_array_get(items, i), "Name", ""));
    return result == -ENOENT ? 0 : result;
}

/* By listing it: asked outright, rclone would list the directory above, however large. */
static int look_for_directory(struct remote_store *store, const char *path, struct finding *finding,
                              struct error *error)
{
    json_auto_t *answer = NULL;
    int result = list(store, path, &answer, error);
    bool has_names = result == -E2BIG || json_array_size(json_object_get(answer, "list")) > 0;
    if (has_names || (result == 0 && store->renames))
        finding->found = FOUND_DIRECTORY;
    /* Not every user may list. The upload will show any other trouble. */
    return result == -E2BIG || result == -ENOENT || (result == -EIO && !store->renames) ? 0
                                                                                        : result;
}

static int put_empty(struct remote_store *store, const char *path, const struct way *way UNUSED,
                     struct error *error)
{
    AUTO_CLOSE int fd = checked_fd(memfd_create("empty", MFD_CLOEXEC));
    if (fd < 0)
        return FAIL_CODE(error, fd, "cannot make an empty file");
    return send_to(store, &(struct upload_source){.fd = fd, .status.st_mode = 0644}, path, false,
                   error);
}

static int remove_file(struct remote_store *store, const char *path, struct error *error)
{
    struct finding finding = {0};
    int result = look_for_file(store, path, &finding, error);
    if (result < 0 || finding.found != FOUND_FILE)
        return result;
    result = rclone_call(store->rclone, "operations/deletefile", name_file(store->remote, path),
                         NULL, error);
    return result == -ENOENT ? 0 : result;
}

char *remote_store_probe_path(const char *directory)
{
    const struct host_name host = host_name(); /* it only keeps hosts out of each other's way */
    AUTO_FREE char *name = xasprintf(TEMPORARY_PREFIX "probe_%016" PRIx64, hash_text(host.text));
    return path_join(directory, name);
}

/* A refusal means that the file is missing only if, just before, one that is there could be seen.
 */
static int look_with_witness(struct remote_store *store, const char *path, struct finding *finding,
                             struct error *error)
{
    struct finding seen = {0};
    AUTO_FREE char *witness = remote_store_probe_path("");
    GUARD(&store->lock);
    int result = put_empty(store, witness, NULL, error);
    if (result < 0 || (result = look_for_file(store, witness, &seen, error)) < 0)
        return result;
    if (seen.found == FOUND_FILE && (result = look_for_file(store, path, finding, error)) == 0 &&
        finding->found == FOUND_UNKNOWN)
        finding->found = FOUND_NOTHING;
    (void)remove_file(store, witness, &(struct error){0}); /* without that right, one stays */
    return result;
}

static int look(struct remote_store *store, const char *path, enum claim_kind claim,
                struct finding *finding, struct error *error)
{
    int result = look_for_file(store, path, finding, error);
    if (result < 0 || finding->found == FOUND_FILE || claim != NAME_IS_SHARED)
        return result;
    return finding->found == FOUND_UNKNOWN ? look_with_witness(store, path, finding, error)
                                           : look_for_directory(store, path, finding, error);
}

enum likeness { DIFFERENT, SAME, SAME_SIZE };

static const char *checksum_of(const struct remote_store *store, const json_t *item)
{
    return store->checksum ? json_get_text(json_object_get(item, "Hashes"), store->checksum, "")
                           : "";
}

/* Gives an enum likeness. */
static int compare(struct remote_store *store, const char *path, const struct upload_source *source,
                   struct error *error)
{
    const struct address own = address_of(source->fd);
    const int64_t size = source->status.st_size;
    json_auto_t *theirs = NULL;
    json_auto_t *ours = NULL;
    int result = describe(store, store->remote, path, size, &theirs, error);
    if (result < 0 || !theirs || json_get_integer(theirs, "Size") != size)
        return MIN(result, DIFFERENT);
    if (!*checksum_of(store, theirs))
        return size == 0 ? SAME : SAME_SIZE;
    result = describe(store, own.remote, own.path, size, &ours, error);
    if (result < 0 || !*checksum_of(store, ours))
        return result < 0 ? result : SAME_SIZE;
    return text_equals_any_case(checksum_of(store, theirs), checksum_of(store, ours)) ? SAME
                                                                                      : DIFFERENT;
}

struct reading {
    int fd;
    int64_t matched;
    int result; /* 1 while all has matched */
};

static bool compare_piece(void *context, struct slice bytes)
{
    struct reading *reading = context;
    AUTO_FREE char *own = xreallocarray(NULL, 1, bytes.size + 1);
    ssize_t got = pread_all(reading->fd, own, bytes.size, reading->matched);
    reading->result = got < 0 ? (int)got : slice_equals(bytes, (struct slice){own, (size_t)got});
    reading->matched += got;
    return reading->result > 0;
}

static int holds(struct remote_store *store, const char *path, const struct upload_source *source,
                 struct error *error)
{
    struct reading reading = {.fd = source->fd, .result = 1};
    int result = compare(store, path, source, error);
    if (result != SAME_SIZE ||
        (result = rclone_read(store->rclone, path, compare_piece, &reading, error)) < 0)
        return result;
    if (reading.result > 0 && reading.matched != source->status.st_size)
        return FAIL(error, -EIO, "cannot read all of %s back", path);
    return reading.result < 0 ? FAIL_CODE(error, reading.result, "cannot read the file")
                              : reading.result;
}

static int read_back(struct remote_store *store, const char *path,
                     bool (*take)(void *context, struct slice bytes), void *context,
                     struct error *error)
{
    return rclone_read(store->rclone, path, take, context, error);
}

static int check_copy(struct remote_store *store, const char *path,
                      const struct upload_source *source, struct error *error)
{
    int result = compare(store, path, source, error);
    if (result == DIFFERENT)
        return FAIL(error, -EIO, "%s does not hold the %" PRId64 " bytes that were sent", path,
                    (int64_t)source->status.st_size);
    return MIN(result, 0);
}

static int rename_into_place(struct remote_store *store, const struct put_request *request,
                             struct error *error)
{
    struct finding finding = {0};
    int result =
        request->claim == NAME_IS_SHARED ? look_for_file(store, request->path, &finding, error) : 0;
    if (result < 0)
        return result;
    if (finding.found != FOUND_NOTHING)
        return FAIL(error, -EEXIST, "%s appeared during its upload", request->path);
    return rclone_call(store->rclone, "operations/movefile",
                       name_move(store->remote, request->temporary, store->remote, request->path,
                                 request->claim == NAME_IS_TORN),
                       NULL, error);
}

static int put(struct remote_store *store, const struct upload_source *source,
               const struct put_request *request, struct error *error)
{
    if (!store->renames)
        return send_to(store, source, request->path, request->claim == NAME_IS_TORN, error);
    /* The store may still be writing an earlier try, and must not write into this one. */
    bool lingers = !request->is_first_try && remove_file(store, request->temporary, error) < 0;
    int result = send_to(store, source, request->temporary, lingers, error);
    if (result < 0 || (result = check_copy(store, request->temporary, source, error)) < 0 ||
        (result = rename_into_place(store, request, error)) < 0)
        return result;
    struct finding finding = {0};
    result = look_for_file(store, request->path, &finding, error);
    if (result == 0 && (finding.found != FOUND_FILE || finding.size != source->status.st_size))
        return FAIL(error, -EIO, "%s is not there after its rename", request->path);
    return result;
}

const struct store_calls rclone_store_calls = {look, holds, read_back, put, put_empty, remove_file};
