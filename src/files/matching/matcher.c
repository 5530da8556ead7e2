#include "files/matching/matcher.h"

#include "base/duration.h"
#include "base/hash.h"
#include "base/text.h"
#include "base/time/calendar.h"
#include "files/completion/rotation.h"
#include "files/matching/naming.h"

enum rank {
    RANK_COMPRESSED_ELSEWHERE = 1,
    RANK_COMPRESSED_LATER,
    RANK_COMPRESSED_LATER_IN_PLACE,
    RANK_COMPRESSED,
    RANK_FETCHED,
    RANK_RESTORED,
    RANK_COMPRESSED_IN_PLACE,
    RANK_RESTORED_IN_PLACE,
    RANK_SAME_INODE,
};

static const struct match no_match = {RELATION_NONE, 0};

bool match_is_version(const struct file_row *row, const struct file_status *status)
{
    return row->serial && row->file == file_id_lasting_hash(status->id) &&
           row->size == status->stat.st_size &&
           row->modified_ns == timespec_ns(status->stat.st_mtim);
}

enum trust match_trust(const struct file_row *row, const struct file_status *status,
                       enum activity activity)
{
    /* A write always moves the change time, but for one in the same tick or through a mapping. */
    if (row->changed_ns == timespec_ns(status->stat.st_ctim))
        return activity < ACTIVITY_WRITE   ? row->trust
               : row->trust == TRUST_EXACT ? TRUST_LIKELY
                                           : TRUST_NONE;
    /* inotify does not tell of a write through another link. */
    return activity == ACTIVITY_NO_WRITE && status->stat.st_nlink == 1
               ? MIN(row->trust, (enum trust)TRUST_LIKELY)
               : TRUST_NONE;
}

bool match_is_rewrite(const struct file_row *row, const struct file_status *status,
                      enum activity activity)
{
    const int64_t modified = timespec_ns(status->stat.st_mtim);
    return row->serial && row->file == file_id_lasting_hash(status->id) &&
           activity == ACTIVITY_MODIFY && modified != row->modified_ns &&
           modified >= row->changed_ns && modified <= timespec_ns(status->stat.st_ctim);
}

uint64_t match_key(const char *path, const struct digest *digest)
{
    AUTO_FREE char *log = log_name(path_name(path));
    return hash_mix(hash_text(log), hash_bytes(digest, sizeof *digest)) | 1;
}

bool match_is_old(const struct file_row *row)
{
    return row->key && !row->unread && !digest_is_known(&row->content.digest);
}

bool match_has_bytes_of(const struct file_row *file, const struct file_row *row)
{
    if (!match_is_old(row))
        return digest_equals(&file->content.digest, &row->content.digest);
    if (file->file != row->file)
        return file->content.old_hash == row->key;
    /* The old hash of an archive depends on how it is framed. */
    return file->size == row->size && file->modified_ns == row->modified_ns &&
           (file->content.packing || file->content.old_hash == row->key);
}

/* tar, and some compressors, keep only whole seconds. */
static bool has_time_of(const struct file_row *a, const struct file_row *b)
{
    return a->modified_ns == b->modified_ns ||
           (floor_div(a->modified_ns, NS_PER_SECOND) == floor_div(b->modified_ns, NS_PER_SECOND) &&
            (a->modified_ns % NS_PER_SECOND == 0 || b->modified_ns % NS_PER_SECOND == 0));
}

/* Unlike the same second, this is no coincidence. */
static bool has_exact_time_of(const struct file_row *a, const struct file_row *b)
{
    return a->modified_ns == b->modified_ns && a->modified_ns % NS_PER_SECOND != 0;
}

static bool has_plain_name_of(const struct file_row *a, const struct file_row *b)
{
    const char *first = path_name(a->path);
    const char *second = path_name(b->path);
    return slice_equals((struct slice){first, rotation_of(first).plain},
                        (struct slice){second, rotation_of(second).plain});
}

/* Empty files are too much alike for any evidence but the closest. */
static struct match match_restored(const struct file_row *file, const struct file_row *row,
                                   struct match_facts facts)
{
    const char *name = path_name(file->path);
    if (facts.row_is_there || !has_time_of(file, row))
        return no_match;
    if (text_equals(file->path, row->path))
        return (struct match){RELATION_SELF, RANK_RESTORED_IN_PLACE};
    bool is_named_so = text_equals(name, path_name(row->path)) ||
                       (row->shown && text_equals(name, row->shown)) ||
                       (has_exact_time_of(file, row) && is_same_log(name, path_name(row->path)));
    return is_named_so && file->content.size > 0 && !match_is_old(row)
               ? (struct match){RELATION_SELF, RANK_RESTORED}
               : no_match;
}

/* gzip, its like and logrotate give a copy its original's time. */
static int rank_by_time(const struct file_row *file, const struct file_row *row,
                        struct match_facts facts)
{
    bool is_beside = path_is_beside(file->path, row->path);
    if (!has_time_of(file, row) || !is_same_log(path_name(file->path), path_name(row->path)))
        return 0;
    if (is_beside && has_plain_name_of(file, row))
        return RANK_COMPRESSED_IN_PLACE;
    return (is_beside || file->content.size > 0) &&
                   (!facts.row_is_there || has_exact_time_of(file, row))
               ? RANK_COMPRESSED
               : 0;
}

/* logback and Zeek give the copy another name, and remove the original as soon as it is written.
 * Two dates of one log are two days. */
static bool went_with_copy(const struct file_row *plain, const struct file_row *packed)
{
    const char *name = path_name(plain->path);
    const char *packed_name = path_name(packed->path);
    const int64_t went = plain->state > ROW_COMPLETED ? plain->since : packed->since;
    return plain->content.size > 0 && went - floor_div(packed->modified_ns, NS_PER_MS) < MINUTE &&
           !(rotation_of(name).kind == ROTATION_DATE &&
             rotation_of(packed_name).kind == ROTATION_DATE && is_same_log(name, packed_name));
}

/* Loggers do not, but keep its name, and remove the original only when the copy is written. */
static int rank_by_name(const struct file_row *file, const struct file_row *row,
                        struct match_facts facts)
{
    const struct file_row *plain = file->content.packing ? row : file;
    const struct file_row *packed = file->content.packing ? file : row;
    const char *name = path_name(packed->path);
    bool had_gone = plain->state > ROW_COMPLETED && !facts.is_rehearsal &&
                    plain->since < floor_div(packed->modified_ns, NS_PER_MS);
    if (plain->content.packing || had_gone || row->has_copy ||
        packed->modified_ns < plain->modified_ns)
        return 0;
    bool is_beside = path_is_beside(file->path, row->path);
    if (is_beside && has_plain_name_of(file, row))
        return RANK_COMPRESSED_LATER_IN_PLACE;
    if (plain == file || facts.row_is_there)
        return 0;
    bool was_renumbered = is_beside && rotation_of(name).kind == ROTATION_NUMBER &&
                          is_same_log(path_name(plain->path), name);
    if (was_renumbered || (has_plain_name_of(file, row) && file->content.size > 0))
        return RANK_COMPRESSED_LATER;
    return went_with_copy(plain, packed) ? RANK_COMPRESSED_ELSEWHERE : 0;
}

/* From an archive, perhaps with another time or packing. It has the name that it was shipped under,
 * which has settlefs's own time in it, or else has a date and comes with its directory. */
static bool was_fetched(const struct file_row *file, const struct file_row *row)
{
    const char *name = path_name(file->path);
    if (!row->shown || file->content.size == 0 || rotation_of(name).kind != ROTATION_DATE ||
        !slice_equals((struct slice){name, rotation_of(name).plain},
                      (struct slice){row->shown, rotation_of(row->shown).plain}))
        return false;
    AUTO_FREE char *own = path_directory(file->path);
    AUTO_FREE char *theirs = path_directory(row->path);
    AUTO_FREE char *ending = xasprintf("/%s", theirs);
    return !text_equals(row->shown, path_name(row->path)) || text_ends_with(own, ending) ||
           (row->state == ROW_GONE &&
            (!*theirs || text_equals(own, theirs) || has_time_of(file, row)));
}

static struct match match_changed(const struct file_row *file, const struct file_row *row,
                                  struct match_facts facts)
{
    if (file->content.packing == row->content.packing ||
        (match_is_old(row) && file->content.packing && row->content.packing))
        return match_restored(file, row, facts);
    int rank = rank_by_time(file, row, facts);
    rank = rank ? rank : rank_by_name(file, row, facts);
    return rank ? (struct match){RELATION_COPY, rank} : no_match;
}

struct match match_origin(const struct file_row *file, const struct file_row *row,
                          struct match_facts facts)
{
    if (file->file == row->file && row->is_rewritten && file->modified_ns != row->modified_ns)
        return no_match;
    if (file->file == row->file && file->size == row->size &&
        (facts.knows_births || file->modified_ns == row->modified_ns))
        return (struct match){facts.row_is_there ? RELATION_COPY : RELATION_SELF, RANK_SAME_INODE};
    const struct match match = match_changed(file, row, facts);
    return match.rank == 0 && was_fetched(file, row) ? (struct match){RELATION_COPY, RANK_FETCHED}
                                                     : match;
}
