#include "ship/delivery/upload.h"

#include <inttypes.h>

#include "base/os/files.h"
#include "base/os/log.h"
#include "base/text.h"
#include "base/unpack.h"
#include "ship/delivery/reservation.h"

enum { PIECE = 65536, MOST_NAMES = 100 };

/* Both digests of a file that comes in pieces. */
struct summing {
    int64_t size, seen;
    struct sha256 *stored, *content; /* the second is NULL unless it is being unpacked */
    struct unpack *unpack;
    bool unpacks;
    struct buffer start; /* until it is long enough to tell the packing */
};

struct sums {
    struct digest stored, content;
};

static void unpack_piece(struct summing *summing, struct slice bytes)
{
    AUTO_FREE char *out = xreallocarray(NULL, 1, PIECE);
    struct error ignored;
    ssize_t got = 0;
    while ((got = unpack_some(summing->unpack, &bytes, out, PIECE, &ignored)) > 0)
        sha256_add(summing->content, out, (size_t)got);
    if (got < 0) /* a damaged archive counts as it is stored */
        sha256_free(&summing->content);
}

static bool sum_piece(void *context, struct slice bytes)
{
    struct summing *summing = context;
    summing->seen += (int64_t)bytes.size;
    sha256_add(summing->stored, bytes.data, bytes.size);
    if (summing->content) {
        unpack_piece(summing, bytes);
    } else if (summing->unpacks && summing->start.size < PACKING_MAGIC_SIZE) {
        buffer_add(&summing->start, bytes.data, bytes.size);
        struct slice start = buffer_slice(&summing->start);
        if (start.size >= PACKING_MAGIC_SIZE && packing_of_start(start) != PACKING_NONE) {
            summing->unpack = unpack_new(packing_of_start(start), summing->size);
            summing->content = sha256_new();
            unpack_piece(summing, start);
        }
    }
    return summing->seen <= summing->size;
}

/* Frees what it has. */
static struct sums finish_summing(struct summing *summing)
{
    struct sums sums = {.stored = sha256_finish(summing->stored)};
    sums.content = summing->content && unpack_end(summing->unpack, &(struct error){0}) == 0
                       ? sha256_finish(summing->content)
                       : sums.stored;
    sha256_free(&summing->stored);
    sha256_free(&summing->content);
    unpack_free(&summing->unpack);
    buffer_free(&summing->start);
    return sums;
}

static int sum_file(int fd, bool unpacks, const atomic_bool *stopping, struct sums *sums)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return last_error();
    AUTO_FREE char *bytes = xreallocarray(NULL, 1, PIECE);
    struct summing summing = {.size = status.st_size, .stored = sha256_new(), .unpacks = unpacks};
    ssize_t got = 0;
    do
        got = *stopping ? -ECANCELED : pread_all(fd, bytes, PIECE, summing.seen);
    while (got > 0 && sum_piece(&summing, (struct slice){bytes, (size_t)got}));
    *sums = finish_summing(&summing);
    return (int)MIN(got, 0);
}

int upload_digest(int fd, const atomic_bool *stopping, struct digest *digest)
{
    struct sums sums = {0};
    int result = sum_file(fd, false, stopping, &sums);
    *digest = sums.stored;
    return result;
}

/* Remote stores, and JSON, want UTF-8. */
static char *remote_path(const char *directory, const char *prefix, const char *name)
{
    AUTO_FREE char *full_name = xasprintf("%s%s", prefix, name);
    AUTO_FREE char *path = path_join(directory, full_name);
    return text_valid_utf8(path, ESCAPE_PERCENT);
}

static char *name_with(const char *name, uint64_t id, const char *more)
{
    const char *extension = path_extension(name);
    size_t stem = utf8_fit((struct slice){name, (size_t)(extension - name)}, NAME_MAX / 2);
    return xasprintf("%.*s_%016" PRIx64 "%s%.32s", (int)stem, name, id, more, extension);
}

static void warn_of_lost_mode(const struct remote_store *store, const struct upload *upload)
{
    static atomic_bool has_warned;
    if (!store->directory && !store->publishes && !(upload->source.status.st_mode & 077) &&
        !atomic_exchange(&has_warned, true))
        log_warning(
            "only its owner may read %s here, but its store keeps no permissions from rclone; "
            "restrict the directory or the bucket there",
            upload->place);
}

/* Makes `name` the place, and says what is there. */
static int look_at(struct remote_store *store, struct upload *upload, const char *directory,
                   const char *name, enum claim_kind claim, struct finding *finding,
                   struct error *error)
{
    free(upload->place);
    upload->place = remote_path(directory, "", name);
    *finding = (struct finding){FOUND_NOTHING, 0};
    return claim == NAME_IS_OURS && upload->is_first_try && upload->kind == UPLOAD_FILE
               ? 0
               : store->calls->look(store, upload->place, claim, finding, error);
}

/* Each of the following gives 1 if the file is at its place now, and 0 if that is not to be had. */

static int holds(struct remote_store *store, const struct upload *upload,
                 const struct finding *finding, struct error *error)
{
    return finding->found == FOUND_FILE && finding->size == upload->source.status.st_size
               ? store->calls->holds(store, upload->place, &upload->source, error)
               : 0;
}

static int send_file(struct remote_store *store, const struct upload *upload, const char *name,
                     enum claim_kind claim, struct error *error)
{
    if (upload->is_contested && text_equals(name, upload->name))
        return 0;
    AUTO_FREE char *own = upload->unique_name ? xstrdup(upload->unique_name)
                                              : name_with(upload->name, upload->id, "");
    AUTO_FREE char *temporary = remote_path(upload->directory, TEMPORARY_PREFIX, own);
    if (store->publishes && !*store->may_publish && !rights_is_public(&upload->source.status))
        return FAIL(error, -EACCES,
                    "not everyone may read it here, but everyone could on HDFS; close its "
                    "directory there, and set sink.spool.allow.readable to true");
    int result = upload->note_begun(upload, name, error);
    if (result < 0)
        return result;
    warn_of_lost_mode(store, upload);
    result = store->calls->put(
        store, &upload->source,
        &(struct put_request){upload->place, temporary, claim, upload->is_first_try}, error);
    return result < 0 ? result : 1;
}

static int send_under_shared_name(struct remote_store *store, struct upload *upload,
                                  struct error *error)
{
    struct finding finding;
    int result =
        look_at(store, upload, upload->directory, upload->name, NAME_IS_SHARED, &finding, error);
    if (result < 0)
        return result;
    if (finding.found == FOUND_NOTHING)
        return send_file(store, upload, upload->name, NAME_IS_SHARED, error);
    if (finding.found == FOUND_UNKNOWN && upload->begun)
        return FAIL(error, -EACCES, "the store refuses to say whether %s has arrived",
                    upload->place);
    return upload->begun ? holds(store, upload, &finding, error) : 0;
}

static int send_with_unique_name(struct remote_store *store, struct upload *upload,
                                 struct error *error)
{
    const char *unique = upload->unique_name;
    bool is_shared = !text_equals(upload->name, unique) &&
                     !(upload->begun && text_equals(path_name(upload->begun), unique));
    int result = is_shared ? send_under_shared_name(store, upload, error) : 0;
    struct finding finding;
    if (result != 0 ||
        (result = look_at(store, upload, upload->directory, unique, NAME_IS_OURS, &finding,
                          error)) < 0 ||
        (result = holds(store, upload, &finding, error)) != 0)
        return result;
    if (finding.found == FOUND_FILE)
        log_warning("%s holds a torn upload, and is sent again", upload->place);
    return send_file(store, upload, unique,
                     finding.found == FOUND_FILE ? NAME_IS_TORN : NAME_IS_OURS, error);
}

/* Whether the place has what was sent earlier, or the file's content, packed or not. */
static int holds_content(struct remote_store *store, struct upload *upload, int64_t size,
                         struct error *error)
{
    struct summing summing = {.size = size, .stored = sha256_new(), .unpacks = true};
    int result = store->calls->read(store, upload->place, sum_piece, &summing, error);
    const struct sums theirs = finish_summing(&summing);
    struct sums ours = {0};
    if (result == -EACCES && store->calls == &disk_store_calls) /* somebody else's */
        return 0;
    if (result < 0 || summing.seen != size)
        return result;
    if (!digest_equals(&theirs.stored, &upload->begun_digest)) {
        if ((result = sum_file(upload->source.fd, true, store->stopping, &ours)) < 0)
            return FAIL_CODE(error, result, "cannot read the file");
        if (!digest_equals(&ours.content, &theirs.content))
            return 0;
    }
    upload->found = theirs.stored;
    return 1;
}

static char *name_to_try(const char *name, uint64_t id, unsigned try, const struct digest *digest)
{
    if (try < 2)
        return try == 0 ? xstrdup(name) : name_with(name, id, "");
    AUTO_FREE char *more = xasprintf("_%.32s-%u", digest_format(digest).text, try - 1);
    return name_with(name, id, more);
}

/* A crash may have come between an upload and its acknowledgement, and a rotation after it. */
static int find_earlier_upload(struct remote_store *store, struct upload *upload,
                               struct error *error)
{
    AUTO_FREE char *directory = path_directory(upload->begun);
    const struct digest *digest =
        digest_is_known(&upload->origin) ? &upload->origin : &upload->begun_digest;
    const unsigned names = digest_is_known(digest) ? 3 : 2;
    int result = 0;
    for (unsigned try = 0; result == 0 && try < names; try++) {
        AUTO_FREE char *name = name_to_try(path_name(upload->begun), upload->id, try, digest);
        struct finding finding;
        result = look_at(store, upload, directory, name, NAME_IS_SHARED, &finding, error);
        if (result < 0 || finding.found != FOUND_FILE || finding.size != upload->begun_size)
            continue;
        result = holds(store, upload, &finding, error);
        if (result == 0)
            result = holds_content(store, upload, finding.size, error);
    }
    return result;
}

/* An upload that was cut short leaves a temporary file, which the next one replaces only if it has
 * the same path. The file is delivered whether or not that can be removed. */
static void remove_earlier_temporary(struct remote_store *store, const struct upload *upload)
{
    AUTO_FREE char *path = path_join(upload->directory, upload->name);
    if (!store->renames || text_equals(path, upload->begun))
        return;
    AUTO_FREE char *directory = path_directory(upload->begun);
    AUTO_FREE char *name = name_with(path_name(upload->begun), upload->id, "");
    AUTO_FREE char *temporary = remote_path(directory, TEMPORARY_PREFIX, name);
    struct error error;
    if (store->calls->remove(store, temporary, &error) < 0)
        log_warning("%s may be left at its store: %s", temporary, error.message);
}

/* An id is no proof of the bytes, so nothing is replaced. Where the store will not say what it has,
 * only a name with the digest is safe. */
static int send_under_free_name(struct remote_store *store, struct upload *upload,
                                struct error *error)
{
    struct digest digest = upload->origin;
    int result = upload->begun ? find_earlier_upload(store, upload, error) : 0;
    if (upload->begun && result >= 0)
        remove_earlier_temporary(store, upload);
    for (unsigned try = 0; result == 0 && try < MOST_NAMES; try++) {
        if (try == 2 && !digest_is_known(&digest) &&
            (result = upload_digest(upload->source.fd, store->stopping, &digest)) < 0)
            return FAIL_CODE(error, result, "cannot read the file");
        AUTO_FREE char *name = name_to_try(upload->name, upload->id, try, &digest);
        struct finding finding;
        result = look_at(store, upload, upload->directory, name, NAME_IS_SHARED, &finding, error);
        if (result < 0)
            return result;
        if (finding.found == FOUND_NOTHING)
            result = send_file(store, upload, name, NAME_IS_SHARED, error);
        else if (finding.found == FOUND_UNKNOWN && try >= 2)
            result = send_file(store, upload, name, NAME_IS_OURS, error);
        else
            result = holds(store, upload, &finding, error);
    }
    return result != 0 ? result
                       : FAIL(error, -EEXIST, "every name for %s has other content", upload->name);
}

/* A file with bytes in it is no marker, and is left alone. */
static int set_marker(struct remote_store *store, struct upload *upload, struct error *error)
{
    const bool stands = upload->kind == UPLOAD_MARKER;
    struct finding finding;
    int result =
        look_at(store, upload, upload->directory, upload->name, NAME_IS_OURS, &finding, error);
    if (result < 0)
        return result;
    if (finding.found != FOUND_FILE)
        return stands ? store->calls->put_empty(store, upload->place, upload->source.way, error)
                      : 0;
    return stands || finding.size > 0 ? 0 : store->calls->remove(store, upload->place, error);
}

/* A try that a crash or an outage has ended could not abort its own upload. */
static void abort_earlier_tries(struct remote_store *store, const struct upload *upload)
{
    const int64_t size = MAX(upload->source.status.st_size, upload->begun_size);
    AUTO_FREE char *begun = upload->begun ? text_valid_utf8(upload->begun, ESCAPE_PERCENT) : NULL;
    if (begun && !text_equals(begun, upload->place))
        remote_store_abort_uploads(store, begun, size);
    if (!upload->is_first_try)
        remote_store_abort_uploads(store, upload->place, size);
}

static int send_under_any_name(struct remote_store *store, struct upload *upload,
                               struct error *error)
{
    return upload->unique_name ? send_with_unique_name(store, upload, error)
                               : send_under_free_name(store, upload, error);
}

static int send_with_reservation(struct remote_store *store, struct upload *upload,
                                 struct error *error)
{
    upload->is_contested = false;
    if (upload->unique_name ? text_equals(upload->unique_name, upload->name) : upload->has_uuid)
        return send_under_any_name(store, upload, error);
    AUTO_FREE char *path = remote_path(upload->directory, "", upload->name);
    AUTO_FREE char *begun = upload->begun ? text_valid_utf8(upload->begun, ESCAPE_PERCENT) : NULL;
    AUTO_FREE char *holder = upload->unique_name
                                 ? xstrdup(upload->unique_name)
                                 : xasprintf("%s/%" PRIx64, upload->consumer, upload->id);
    struct reservation reservation = {
        .path = path, .begun = begun, .holder = holder, .state_path = upload->state_path};
    int result = reservation_make(store, &reservation, error);
    upload->is_contested = result == 0;
    if (result >= 0)
        result = send_under_any_name(store, upload, error);
    return reservation_end(store, &reservation, result, error);
}

int upload_run(struct remote_store *store, struct upload *upload, struct error *error)
{
    int result = upload->kind == UPLOAD_FILE ? send_with_reservation(store, upload, error)
                                             : set_marker(store, upload, error);
    if (result < 0)
        replace_string(&upload->place, NULL);
    else if (upload->kind == UPLOAD_FILE)
        abort_earlier_tries(store, upload);
    return MIN(result, 0);
}
