/* A store that only rclone reaches. */
#include "ship/delivery/remote_store.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/os/files.h"
#include "base/os/host.h"
#include "base/os/log.h"
#include "base/os/process.h"
#include "base/os/thread.h"
#include "base/regex.h"
#include "base/text.h"
#include "ship/delivery/rclone_names.h"

enum { SMALLEST_PART = 5 << 20, USUAL_CUTOFF = 200 << 20, MOST_CLOSES = 3 };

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

static char *spell(const struct remote_store *store, const char *path)
{
    return store->converts_names ? rclone_encode_path(path) : xstrdup(path);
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
    AUTO_FREE char *spelt = spell(store, path);
    json_t *parameters = name_move(from.remote, from.path, store->remote, spelt, replaces);
    if (store->directory) {
        /* The mode and not the owner, which a file server may refuse. */
        AUTO_FREE char *mode = xasprintf("%o", source->status.st_mode & 0777);
        json_t *settings = json_object_get(parameters, "_config");
        json_put(settings, "Metadata", json_true());
        json_put(settings, "MetadataSet",
                 json_pack("{ss ss ss}", "mode", mode, "uid", "", "gid", ""));
    }
    /* rclone would delete an object whose ETag is no MD5. S3 itself checks the Content-MD5. */
    return copy(store, source, parameters, !store->renames && !store->s3_root, error);
}

int remote_store_copy_here(struct remote_store *store, const struct upload_source *source, int to,
                           struct error *error)
{
    const struct address from = address_of(source->fd);
    const struct address target = address_of(to);
    return copy(store, source, name_move(from.remote, from.path, target.remote, target.path, false),
                false, error);
}

int remote_store_read_here(const struct remote_store *store, int fd, struct byte_range range,
                           bool (*take)(void *context, struct slice bytes), void *context)
{
    const int64_t piece = 65536;
    AUTO_FREE char *bytes = xreallocarray(NULL, 1, (size_t)piece);
    for (int64_t done = 0; done < range.size; done += piece) {
        const size_t wanted = (size_t)MIN(piece, range.size - done);
        ssize_t got =
            *store->stopping ? -ECANCELED : pread_all(fd, bytes, wanted, range.offset + done);
        if (got <= 0 || !take(context, (struct slice){bytes, (size_t)got}))
            return (int)MIN(got, 0);
    }
    return 0;
}

/* *item is NULL if there is no such file. It has its checksum if `size`, which is about its own, is
 * not 0. */
static int describe(struct remote_store *store, const char *remote, const char *path, int64_t size,
                    json_t **item, struct error *error)
{
    json_auto_t *answer = NULL;
    AUTO_FREE char *spelt = spell(store, path);
    json_t *parameters = name_file(remote, spelt);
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
    /* Azure says this of a directory in a hierarchical namespace. */
    if (result == -EIO && text_ends_with(error->message, "is not a regular file")) {
        *finding = (struct finding){FOUND_DIRECTORY, 0};
        return 0;
    }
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
    AUTO_FREE char *spelt = spell(store, directory);
    json_t *parameters = name_file(store->remote, spelt);
    json_put(parameters, "opt", json_pack("{sb sb}", "noMimeType", true, "noModTime", true));
    return rclone_call(store->rclone, "operations/list", parameters, answer, error);
}

int remote_store_list(struct remote_store *store, const char *directory, struct strings *names,
                      struct error *error)
{
    json_auto_t *answer = NULL;
    int result = list(store, directory, &answer, error);
    const json_t *items = json_object_get(answer, "list");
    for (size_t i = 0; i < json_array_size(items); i++) {
        const char *name = json_get_text(json_array_get(items, i), "Name", "");
        ARRAY_PUSH(names, store->converts_names ? rclone_decode_path(name) : xstrdup(name));
    }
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

int upload_source_of(struct slice bytes, struct upload_source *source, struct error *error)
{
    *source = (struct upload_source){.fd = checked_fd(memfd_create("upload", MFD_CLOEXEC))};
    int result = source->fd < 0 ? source->fd : write_all(source->fd, bytes.data, bytes.size);
    if (result < 0 || (result = checked(fstat(source->fd, &source->status))) < 0) {
        close_fd(&source->fd);
        return FAIL_CODE(error, result, "cannot make a file to send");
    }
    source->status.st_mode = S_IFREG | 0644;
    return source->fd;
}

static int put_empty(struct remote_store *store, const char *path, const struct way *way UNUSED,
                     struct error *error)
{
    struct upload_source source;
    AUTO_CLOSE int fd = upload_source_of(slice_of(""), &source, error);
    return fd < 0 ? fd : send_to(store, &source, path, false, error);
}

static int remove_file(struct remote_store *store, const char *path, struct error *error)
{
    struct finding finding = {0};
    int result = look_for_file(store, path, &finding, error);
    if (result < 0 || finding.found != FOUND_FILE)
        return result;
    AUTO_FREE char *spelt = spell(store, path);
    result = rclone_call(store->rclone, "operations/deletefile", name_file(store->remote, spelt),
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

/* Under no_head_object, which an alias in rclone's configuration can still set, all names are empty
 * files. */
static int check_sight(struct remote_store *store, struct error *error)
{
    struct finding finding = {0};
    AUTO_FREE char *probe = remote_store_probe_path("");
    AUTO_FREE char *unused = xasprintf("%s_none", probe);
    int result = look_for_file(store, unused, &finding, error);
    return result == 0 && finding.found == FOUND_FILE
               ? FAIL(error, -ENOTSUP,
                      "rclone finds a file under any name; take no_head_object out of its "
                      "configuration")
               : result;
}

static int look(struct remote_store *store, const char *path, enum claim_kind claim,
                struct finding *finding, struct error *error)
{
    int result = look_for_file(store, path, finding, error);
    if (result == 0 && finding->found == FOUND_FILE && finding->size == 0 && !store->renames)
        return check_sight(store, error);
    if (result < 0 || finding->found == FOUND_FILE || finding->found == FOUND_DIRECTORY ||
        claim != NAME_IS_SHARED)
        return result;
    return finding->found == FOUND_UNKNOWN ? look_with_witness(store, path, finding, error)
                                           : look_for_directory(store, path, finding, error);
}

/* The last has the same size too, and a checksum that differs but may not be of its bytes. */
enum likeness { DIFFERENT, SAME, SAME_SIZE, OTHER_ETAG };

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
    if (!*checksum_of(store, theirs) || size == 0 || store->has_false_checksums)
        return size == 0 ? SAME : SAME_SIZE;
    result = describe(store, own.remote, own.path, size, &ours, error);
    if (result < 0 || !*checksum_of(store, ours))
        return result < 0 ? result : SAME_SIZE;
    if (text_equals_any_case(checksum_of(store, theirs), checksum_of(store, ours)))
        return SAME;
    return store->s3_root ? OTHER_ETAG : DIFFERENT;
}

/* For a name with a line feed, which rclone cannot serve. */
static int read_by_copy(struct remote_store *store, const char *path, struct byte_range range,
                        bool (*take)(void *context, struct slice bytes), void *context,
                        struct error *error)
{
    const char *folder = getenv("TMPDIR") ? getenv("TMPDIR") : "/var/tmp";
    AUTO_CLOSE int fd = checked_fd(open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
    if (fd < 0)
        return FAIL(error, -EIO, "cannot make a file in %s: %s", folder, error_text(fd));
    const struct address to = address_of(fd);
    int result = copy(store, &(struct upload_source){0},
                      name_move(store->remote, path, to.remote, to.path, false), false, error);
    if (result == 0 && (result = remote_store_read_here(store, fd, range, take, context)) < 0)
        return FAIL_CODE(error, result, "cannot read the copy of %s", path);
    return result;
}

static int read_range(struct remote_store *store, const char *path, struct byte_range range,
                      bool (*take)(void *context, struct slice bytes), void *context,
                      struct error *error)
{
    if (range.size <= 0)
        return 0;
    AUTO_FREE char *spelt = spell(store, path);
    if (strchr(spelt, '\n'))
        return read_by_copy(store, spelt, range, take, context, error);
    int result = rclone_read(store->rclone, spelt, range, take, context, error);
    /* Some stores refuse a range that starts past the end. */
    struct finding finding = {0};
    if (result == -EACCES && look_for_file(store, path, &finding, &(struct error){0}) == 0 &&
        finding.found == FOUND_FILE && finding.size <= range.offset)
        return 0;
    return result;
}

static int read_back(struct remote_store *store, const char *path,
                     bool (*take)(void *context, struct slice bytes), void *context,
                     struct error *error)
{
    return read_range(store, path, WHOLE_FILE, take, context, error);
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

/* Gives SAME or DIFFERENT. `likeness` is what `compare` gave. */
static int compare_bytes(struct remote_store *store, const char *path,
                         const struct upload_source *source, enum likeness likeness,
                         struct error *error)
{
    struct reading reading = {.fd = source->fd, .result = 1};
    int result = read_back(store, path, compare_piece, &reading, error);
    if (result < 0)
        return result;
    if (reading.result > 0 && reading.matched != source->status.st_size)
        return FAIL(error, -EIO, "cannot read all of %s back", path);
    if (reading.result > 0 && likeness == OTHER_ETAG)
        store->has_false_checksums = true;
    return reading.result < 0 ? FAIL_CODE(error, reading.result, "cannot read the file")
                              : reading.result;
}

static int holds(struct remote_store *store, const char *path, const struct upload_source *source,
                 struct error *error)
{
    int result = compare(store, path, source, error);
    return result == SAME_SIZE || result == OTHER_ETAG
               ? compare_bytes(store, path, source, (enum likeness)result, error)
               : result;
}

static int check_copy(struct remote_store *store, const char *path,
                      const struct upload_source *source, struct error *error)
{
    int result = compare(store, path, source, error);
    /* Whoever may encrypt need not be allowed to decrypt, and then has the Content-MD5 alone. */
    if (result == OTHER_ETAG &&
        (result = compare_bytes(store, path, source, OTHER_ETAG, error)) == -EACCES)
        return 0;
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
    AUTO_FREE char *from = spell(store, request->temporary);
    AUTO_FREE char *to = spell(store, request->path);
    return rclone_call(
        store->rclone, "operations/movefile",
        name_move(store->remote, from, store->remote, to, request->claim == NAME_IS_TORN), NULL,
        error);
}

/* Before 1.64, rclone deletes a file that a busy NameNode does not close at the first call. */
static int send_until_closed(struct remote_store *store, const struct upload_source *source,
                             const char *path, bool replaces, struct error *error)
{
    for (int try = 0; try < MOST_CLOSES; try++) {
        int result = send_to(store, source, path, replaces || try > 0, error);
        if (result != -EIO || !text_ends_with(error->message, "replication in progress"))
            return result;
    }
    return FAIL(error, -EIO, "%s; rclone waits for that from 1.64 on", error->message);
}

static int put_object(struct remote_store *store, const struct upload_source *source,
                      const struct put_request *request, struct error *error)
{
    int result = send_to(store, source, request->path, request->claim == NAME_IS_TORN, error);
    return result < 0 || !store->s3_root ? result : check_copy(store, request->path, source, error);
}

static int put(struct remote_store *store, const struct upload_source *source,
               const struct put_request *request, struct error *error)
{
    if (!store->renames)
        return put_object(store, source, request, error);
    /* The store may still be writing an earlier try, and must not write into this one. */
    bool lingers = !request->is_first_try && remove_file(store, request->temporary, error) < 0;
    int result = send_until_closed(store, source, request->temporary, lingers, error);
    if (result < 0 || (result = check_copy(store, request->temporary, source, error)) < 0 ||
        (result = rename_into_place(store, request, error)) < 0)
        return result;
    struct finding finding = {0};
    result = look_for_file(store, request->path, &finding, error);
    if (result == 0 && (finding.found != FOUND_FILE || finding.size != source->status.st_size))
        return FAIL(error, -EIO, "%s is not there after its rename", request->path);
    return result;
}

/* The command reaches the uploads to every key that starts with `path`. */
static int command_uploads(struct remote_store *store, const char *path, const char *command,
                           json_t **answer, struct error *error)
{
    AUTO_FREE char *remote = xasprintf("%s%s/", store->remote, path);
    return rclone_call(store->rclone, "backend/command",
                       json_pack("{so ss s{ss}}", "fs", json_text(remote), "command", command,
                                 "opt", "max-age", "0s"),
                       answer, error);
}

static int abort_uploads(struct remote_store *store, const char *path, struct error *error)
{
    json_auto_t *answer = NULL;
    int result = command_uploads(store, path, "list-multipart-uploads", &answer, error);
    AUTO_FREE char *whole = path_join(store->s3_root, path);
    const char *key = strchrnul(whole, '/');
    AUTO_FREE char *bucket = xmemdup(whole, (size_t)(key - whole));
    const json_t *uploads = json_object_get(json_object_get(answer, "result"), bucket);
    size_t own = 0;
    for (size_t i = 0; *key && i < json_array_size(uploads); i++)
        own += text_equals(json_get_text(json_array_get(uploads, i), "Key", ""), key + 1);
    if (own == 0)
        return result;
    if (own < json_array_size(uploads))
        return FAIL(error, -EBUSY, "rclone would abort those of longer names too");
    return command_uploads(store, path, "cleanup", NULL, error);
}

void remote_store_abort_uploads(struct remote_store *store, const char *path, int64_t size)
{
    static struct log_limit failures;
    struct error error;
    const int64_t in_parts = getenv("RCLONE_S3_UPLOAD_CUTOFF") ? SMALLEST_PART : USUAL_CUTOFF;
    if (store->s3_root && size >= in_parts && abort_uploads(store, path, &error) < 0)
        log_limited(&failures, "if an earlier upload of %s was broken off, its parts stay: %s",
                    path, error.message);
}

const struct store_calls rclone_store_calls = {look,      holds,       read_back, put,
                                               put_empty, remove_file, read_range};
