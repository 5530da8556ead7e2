#include "delivery/upload.h"

#include <inttypes.h>

#include "os/files.h"
#include "time/clock.h"
#include "time/timestamp.h"
#include "util/text.h"

struct transfer {
    const struct upload *upload;
    const char *remote;
    struct error *error;
};

/* Remote stores, and JSON, want UTF-8. */
static char *remote_path(const struct output_row *row, const char *prefix, const char *name)
{
    AUTO_FREE char *full_name = xasprintf("%s%s", prefix, name);
    AUTO_FREE char *path = path_join(row->final_directory, full_name);
    return text_valid_utf8(path, ESCAPE_PERCENT);
}

/* *item is NULL if there is no such file. */
static int look_at(const struct transfer *transfer, const char *remote, const char *path,
                   bool closely, json_t **item)
{
    json_auto_t *answer = NULL;
    json_t *parameters = json_pack("{so so s{sb sb sb sb}}", "fs", json_text(remote), "remote",
                                   json_text(path), "opt", "filesOnly", true, "noMimeType", true,
                                   "noModTime", !closely, "showHash", closely);
    if (closely)
        json_put(json_object_get(parameters, "opt"), "hashTypes", json_pack("[s]", "md5"));
    int result = rclone_call(transfer->upload->rclone, "operations/stat", parameters, &answer,
                             transfer->error);
    json_t *found = json_object_get(answer, "item");
    *item = json_is_object(found) ? json_incref(found) : NULL;
    return result;
}

static int relocate(const struct transfer *transfer, const char *method, const char *from_remote,
                    const char *from, const char *to, bool replace)
{
    json_t *parameters =
        json_pack("{so so so so}", "srcFs", json_text(from_remote), "srcRemote", json_text(from),
                  "dstFs", json_text(transfer->remote), "dstRemote", json_text(to));
    /* The name has just been found free, or is a temporary one of our own. */
    json_put(parameters, "_config",
             json_pack("{sb sb sb}", replace ? "IgnoreTimes" : "NoCheckDest", true, "Inplace", true,
                       "NoTraverse", true));
    return rclone_call(transfer->upload->rclone, method, parameters, NULL, transfer->error);
}

static int find_rename_support(const struct transfer *transfer)
{
    if (*transfer->upload->rename_support != RENAME_UNKNOWN)
        return 0;
    json_auto_t *answer = NULL;
    int result =
        rclone_call(transfer->upload->rclone, "operations/fsinfo",
                    json_pack("{so}", "fs", json_text(transfer->remote)), &answer, transfer->error);
    /* Object stores have no move of their own, and show an upload only once it is whole. */
    if (result == 0)
        *transfer->upload->rename_support =
            json_is_true(json_object_get(json_object_get(answer, "Features"), "Move"))
                ? RENAME_REAL
                : RENAME_NEEDLESS;
    return result;
}

static int64_t modified_of(const json_t *item)
{
    int64_t time = 0;
    return timestamp_parse_iso(slice_of(json_get_text(item, "ModTime", "")), ZONE_UTC, &time) ? time
                                                                                              : 0;
}

/* Whether the remote file is this upload, by checksum or, on a store with none, by size and time.
 */
static int compare(const struct transfer *transfer, const char *path, bool *same)
{
    const struct upload *upload = transfer->upload;
    json_auto_t *theirs = NULL;
    json_auto_t *ours = NULL;
    *same = false;
    int result = look_at(transfer, transfer->remote, path, true, &theirs);
    if (result < 0)
        return result;
    result = look_at(transfer, upload->spool, upload->row->temporary, true, &ours);
    if (result < 0 || !theirs || !ours)
        return result;
    const char *their_sum = json_get_text(json_object_get(theirs, "Hashes"), "md5", NULL);
    if (their_sum && *their_sum)
        *same = text_equals(their_sum, json_get_text(json_object_get(ours, "Hashes"), "md5", ""));
    else
        *same = json_get_integer(theirs, "Size") == upload->size &&
                llabs(modified_of(theirs) - modified_of(ours)) <= 2 * SECOND;
    return 0;
}

static int check_size(const struct transfer *transfer, const char *path, const json_t *item)
{
    if (item && json_get_integer(item, "Size") == transfer->upload->size)
        return 0;
    return FAIL(transfer->error, -EIO, "%s is not there with its %" PRId64 " bytes", path,
                transfer->upload->size);
}

enum standing { NAME_FREE, NAME_OURS, NAME_TAKEN };

/* A name with a UUID can only be ours. Any other is ours only if we noted, before sending, that it
 * was free. */
static int examine(const struct transfer *transfer, const char *name, const char *path,
                   enum standing *standing)
{
    const struct upload *upload = transfer->upload;
    struct output_row *row = upload->row;
    bool marker = row->stage == STAGE_MARKER;
    bool unique = !marker && text_equals(name, row->other_name);
    json_auto_t *item = NULL;
    int result =
        unique && upload->fresh ? 0 : look_at(transfer, transfer->remote, path, false, &item);
    *standing = item ? NAME_OURS : NAME_FREE;
    if (result < 0 || !item || marker)
        return result;
    if (unique)
        return check_size(transfer, path, item) == 0 ? 0 : -EEXIST;
    bool same = false;
    result = row->claimed_name ? compare(transfer, path, &same) : 0;
    *standing = same ? NAME_OURS : NAME_TAKEN;
    return result;
}

static int claim(const struct transfer *transfer, const char *name)
{
    const struct upload *upload = transfer->upload;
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
    return result < 0 ? FAIL_CODE(transfer->error, result, "cannot write the state") : 0;
}

static int rename_into_place(const struct transfer *transfer, const char *name,
                             const char *temporary, const char *path)
{
    /* Another host may have taken a plain name during the upload. */
    if (!text_equals(name, transfer->upload->row->other_name)) {
        json_auto_t *item = NULL;
        int result = look_at(transfer, transfer->remote, path, false, &item);
        if (result < 0)
            return result;
        if (item)
            return FAIL(transfer->error, -EEXIST, "%s appeared during its upload", path);
    }
    return relocate(transfer, "operations/movefile", transfer->remote, temporary, path, false);
}

static int send_file(const struct transfer *transfer, const char *name, const char *path)
{
    const struct upload *upload = transfer->upload;
    const struct output_row *row = upload->row;
    bool renames = *upload->rename_support == RENAME_REAL && row->stage != STAGE_MARKER;
    AUTO_FREE char *temporary = remote_path(row, TEMPORARY_PREFIX, row->other_name);
    json_auto_t *item = NULL;
    /* rclone compares sizes after each copy, and checksums where the store has them. */
    int result = relocate(transfer, "operations/copyfile", upload->spool, row->temporary,
                          renames ? temporary : path, !upload->fresh);
    if (result < 0)
        return result;
    result = renames ? rename_into_place(transfer, name, temporary, path) : 0;
    if (result < 0)
        return result;
    result = look_at(transfer, transfer->remote, path, false, &item);
    return result < 0 ? result : check_size(transfer, path, item);
}

int upload_run(const struct upload *upload, char **path, struct error *error)
{
    const struct output_row *row = upload->row;
    const struct transfer transfer = {upload, upload->remote, error};
    int result = find_rename_support(&transfer);
    if (result < 0)
        return result;
    bool fell_back = row->claimed_name && text_equals(row->claimed_name, row->other_name);
    const char *name = fell_back ? row->other_name : row->name;
    *path = remote_path(row, "", name);
    enum standing standing = NAME_FREE;
    result = examine(&transfer, name, *path, &standing);
    if (result == 0 && standing == NAME_TAKEN) {
        name = row->other_name;
        free(*path);
        *path = remote_path(row, "", name);
        result = examine(&transfer, name, *path, &standing);
    }
    if (result < 0 || standing != NAME_FREE)
        return result;
    result = claim(&transfer, name);
    return result < 0 ? result : send_file(&transfer, name, *path);
}

int upload_is_there(const struct upload *upload, const char *path, int64_t size, bool *is_there,
                    struct error *error)
{
    json_auto_t *item = NULL;
    AUTO_FREE char *valid = text_valid_utf8(path, ESCAPE_PERCENT);
    int result = look_at(&(struct transfer){upload, upload->remote, error}, upload->remote, valid,
                         false, &item);
    *is_there = item && json_get_integer(item, "Size") == size;
    return result;
}
