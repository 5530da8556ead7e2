#include "delivery/upload.h"

#include "os/files.h"
#include "os/log.h"
#include "util/text.h"

/* Remote stores, and JSON, want UTF-8. */
static char *remote_path(const struct output_row *row, const char *prefix, const char *name)
{
    AUTO_FREE char *full_name = xasprintf("%s%s", prefix, name);
    AUTO_FREE char *path = path_join(row->final_directory, full_name);
    return text_valid_utf8(path, ESCAPE_PERCENT);
}

static int look(const struct upload *upload, const char *path, enum claim_kind claim,
                struct finding *finding, struct error *error)
{
    return upload->contact->calls->look(upload->contact, path, claim, finding, error);
}

static int holds(const struct upload *upload, const char *path, struct error *error)
{
    return upload->contact->calls->holds(upload->contact, path, &upload->cargo, error);
}

static int note_claim(const struct upload *upload, const char *name, struct error *error)
{
    struct output_row *row = upload->row;
    if (!upload->database || text_equals(row->name, row->other_name) ||
        (row->claimed_name && text_equals(row->claimed_name, name)))
        return 0;
    replace_string(&row->claimed_name, name);
    int result = output_row_save(upload->database, row);
    if (result == 0)
        result = database_sync(upload->database);
    if (result < 0)
        replace_string(&row->claimed_name, NULL);
    return result < 0 ? FAIL_CODE(error, result, "cannot write the state") : 0;
}

static void warn_of_lost_mode(const struct upload *upload, const char *path)
{
    static atomic_bool has_warned;
    if (!upload->contact->directory && !(upload->cargo.status.st_mode & 077) &&
        !atomic_exchange(&has_warned, true))
        log_warning(
            "only its owner may read %s here, but its store keeps no permissions from rclone; "
            "restrict the directory or the bucket there",
            path);
}

static int send_file(const struct upload *upload, const char *name, const char *path,
                     enum claim_kind claim, struct error *error)
{
    AUTO_FREE char *temporary = remote_path(upload->row, TEMPORARY_PREFIX, upload->row->other_name);
    int result = note_claim(upload, name, error);
    if (result < 0)
        return result;
    warn_of_lost_mode(upload, path);
    return upload->contact->calls->put(upload->contact, &upload->cargo,
                                       &(struct consignment){path, temporary, claim, upload->fresh},
                                       error);
}

/* What has such a name is ours only if we noted, before sending, that it was free. 1 if the file
 * is there now, and 0 if the name is not to be had. */
static int try_shared_name(const struct upload *upload, const char *path, struct error *error)
{
    struct finding finding = {0};
    int result = look(upload, path, NAME_IS_SHARED, &finding, error);
    if (result < 0)
        return result;
    if (finding.found == FOUND_UNKNOWN && upload->database && upload->row->claimed_name)
        return FAIL(error, -EACCES, "the store refuses to say whether %s has arrived", path);
    if (finding.found != FOUND_NOTHING)
        return finding.found == FOUND_FILE && upload->row->claimed_name ? holds(upload, path, error)
                                                                        : 0;
    result = send_file(upload, upload->row->name, path, NAME_IS_SHARED, error);
    return result < 0 ? result : 1;
}

static int use_own_name(const struct upload *upload, const char *path, struct error *error)
{
    struct finding finding = {0};
    int result = upload->fresh ? 0 : look(upload, path, NAME_IS_OURS, &finding, error);
    if (result < 0 || (finding.found == FOUND_FILE && (result = holds(upload, path, error)) != 0))
        return MIN(result, 0);
    if (finding.found == FOUND_FILE)
        log_warning("%s holds a torn upload, and is sent again", path);
    return send_file(upload, upload->row->other_name, path,
                     finding.found == FOUND_FILE ? NAME_IS_TORN : NAME_IS_OURS, error);
}

/* A file with bytes in it is no marker, and is left alone. */
static int set_marker(const struct upload *upload, const char *path, bool stands,
                      struct error *error)
{
    struct contact *contact = upload->contact;
    struct finding finding = {0};
    int result = look(upload, path, NAME_IS_OURS, &finding, error);
    if (result < 0)
        return result;
    if (finding.found != FOUND_FILE)
        return stands ? contact->calls->put_empty(contact, path, error) : 0;
    return stands || finding.size > 0 ? 0 : contact->calls->remove(contact, path, error);
}

int upload_run(const struct upload *upload, char **path, struct error *error)
{
    const struct output_row *row = upload->row;
    *path = remote_path(row, "", row->name);
    if (row->stage != STAGE_QUEUED)
        return set_marker(upload, *path, row->stage == STAGE_MARKER, error);
    bool is_shared = !text_equals(row->name, row->other_name) &&
                     !(row->claimed_name && text_equals(row->claimed_name, row->other_name));
    int result = is_shared ? try_shared_name(upload, *path, error) : 0;
    if (result != 0)
        return MIN(result, 0);
    free(*path);
    *path = remote_path(row, "", row->other_name);
    return use_own_name(upload, *path, error);
}

int upload_is_there(const struct upload *upload, const char *path, int64_t size,
                    struct error *error)
{
    struct finding finding = {0};
    AUTO_FREE char *valid = text_valid_utf8(path, ESCAPE_PERCENT);
    int result = look(upload, valid, NAME_IS_SHARED, &finding, error);
    if (result < 0 || finding.found != FOUND_FILE || finding.size != size)
        return result;
    /* Once the file is compressed, the bytes that were sent are no longer at hand. */
    return size == upload->cargo.status.st_size ? holds(upload, valid, error) : 1;
}
