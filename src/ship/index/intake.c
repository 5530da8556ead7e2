/* Follows the source's files through renames, growth and compression, as the watcher reports them.
 *
 * A file whose version and change time the index knows is not read. Any other that matters is: at
 * once if it is small, and else by the digester, while an unread row stands for it and holds its
 * debts. With its digest, the matcher says which row it came from, if any. */
#include "ship/index/index_private.h"

#include "base/os/rights.h"
#include "base/text.h"
#include "base/time/calendar.h"
#include "base/time/timespec.h"
#include "files/completion/rotation.h"
#include "files/matching/content.h"
#include "files/matching/naming.h"

/* What the watcher reads of any file without drawing on its pass's budget. */
enum { ALWAYS_READ = 64 * 1024 };

#define LONGEST_UNSEEN_RENAME (10 * SECOND)

/* One file on its way into the index. */
struct arrival {
    const struct source_file *file;
    bool completed, is_nearly_completed;
    enum numbering numbering;
    enum activity activity;
    struct file_row at;     /* the row at its path */
    struct file_row latest; /* the last row of its inode */
    struct file_row row;    /* what it becomes */
    struct file_row origin; /* the row that it came from */
    enum relation relation;
};

static void arrival_free(struct arrival *arrival)
{
    file_row_free(&arrival->at);
    file_row_free(&arrival->latest);
    file_row_free(&arrival->row);
    file_row_free(&arrival->origin);
}

static struct recent_content recent_content_of(const struct file_row *row)
{
    return (struct recent_content){hash_bytes(&row->content.digest, sizeof row->content.digest),
                                   row->serial, row->content.packing != PACKING_NONE};
}

static void remember_content(struct index *index, const struct file_row *row)
{
    if (row->content.size > 0)
        index->contents[index->content_count++ % CONTENTS_REMEMBERED] = recent_content_of(row);
}

int intake_retire(struct index *index, const struct file_row *before, bool lives_on)
{
    AUTO_FILE_ROW struct file_row row = file_row_copy(before);
    row.state = lives_on || !(row.owed || row.unread) ? ROW_GONE : ROW_VANISHED;
    row.since = index_now(index);
    index->has_vanished |= row.state == ROW_VANISHED;
    remember_content(index, &row);
    int result = row.serial > index->looked ? debts_drop_name(index, &row) : 0;
    return result < 0 ? result : debts_settle(index, before, &row, -1);
}

int intake_is_reading_beside(struct index *index, const char *path)
{
    int64_t found = 0;
    int result = query_value(
        index->database,
        "SELECT 1 AS value FROM files INDEXED BY by_key WHERE key = ? AND key AND unread AND "
        "+state < 2 LIMIT 1",
        PARAMETERS(INTEGER(match_key(path, &(struct digest){{0}}))), &found);
    return result < 0 ? result : (int)found;
}

/* Whether the row's file has its name still, and that is not the arrival's. */
static bool is_elsewhere(const struct index *index, const struct arrival *arrival,
                         const struct file_row *row)
{
    if (row->state > ROW_COMPLETED || text_equals(row->path, arrival->file->path))
        return false;
    AUTO_SOURCE_FILE struct source_file file;
    int result = source_file_find(index->options.source, row->path, &file);
    return result < 0 ? !is_not_there(result) : file_id_lasting_hash(file.status.id) == row->file;
}

static bool has_content(const struct file_row *row)
{
    return row->key && !row->unread;
}

#define OF_INODE SELECT_FILE_ROWS "INDEXED BY by_inode WHERE inode = ? AND file = ? AND "

static int load_latest(struct index *index, struct arrival *arrival)
{
    const struct file_id id = arrival->file->status.id;
    file_row_free(&arrival->latest);
    return file_row_find(
        index->database,
        OF_INODE "(key OR state <> 3) ORDER BY changed DESC, state, unread DESC LIMIT 1",
        PARAMETERS(INTEGER(id.inode), INTEGER(file_id_lasting_hash(id))), &arrival->latest);
}

/* The row that has the file's version; blank if there is none. */
static const struct file_row *own_row(const struct arrival *arrival)
{
    static const struct file_row none;
    const struct file_status *status = &arrival->file->status;
    return match_is_version(&arrival->at, status)       ? &arrival->at
           : match_is_version(&arrival->latest, status) ? &arrival->latest
                                                        : &none;
}

static void describe(const struct index *index, struct arrival *arrival, uint64_t stamp)
{
    const struct source_file *file = arrival->file;
    const struct stat *status = &file->status.stat;
    const uint64_t version = source_file_version(&file->status);
    const int64_t changed = timespec_ns(status->st_ctim);
    arrival->row = (struct file_row){
        .path = xstrdup(file->path),
        /* A file that is rewritten can have a version that it has had before. */
        .id = arrival->latest.serial
                  ? hash_mix(version, (uint64_t)index->last_serial ^ (uint64_t)changed) | 1
                  : version,
        .file = file_id_lasting_hash(file->status.id),
        .inode = file->status.id.inode,
        .owner = status->st_uid,
        .size = status->st_size,
        .modified_ns = timespec_ns(status->st_mtim),
        .changed_ns = changed,
        .trust = trusted_ctime(&file->status) ? TRUST_EXACT : TRUST_LIKELY,
        .state = arrival->completed ? ROW_COMPLETED : ROW_PENDING,
        .marker = strings_contain(&index->consumer_config->markers, path_name(file->path)),
        .is_nearly_completed = arrival->is_nearly_completed,
        .numbering = (int)arrival->numbering,
        .stamp = stamp,
        .since = index_now(index),
        .disk_size = (int64_t)status->st_blocks * 512,
        .aged_from = MIN(timespec_ms(status->st_mtim), index_now(index))};
}

/* 1 for an archive that may be taking the place of an owed file, and so its debts. */
static int may_inherit_debt(struct index *index, const struct source_file *file)
{
    const char *name = path_name(file->path);
    int64_t found = 0;
    if (packing_of_name(name) == PACKING_NONE || index->consumer_config->consumers.count == 0)
        return 0;
    AUTO_FREE char *directory = path_directory(file->path);
    int result = query_value(
        index->database,
        "SELECT 1 AS value FROM files INDEXED BY by_name WHERE folder = " FOLDER(?1) " AND name = ?2 AND owed "
        "UNION ALL SELECT 1 FROM files INDEXED BY vanished WHERE folder = " FOLDER(?1) " AND state = 2 LIMIT 1",
        PARAMETERS(TEXT(directory), BYTES((struct slice){name, rotation_of(name).plain})), &found);
    return result < 0 ? result : found && !source_file_has_writer(file);
}

static int needs_digest(struct index *index, const struct arrival *arrival)
{
    const struct file_row *latest = &arrival->latest;
    if (own_row(arrival)->key ||
        (arrival->completed &&
         (consumer_config_concern(index->consumer_config, arrival->file->path) ||
          arrival->row.former.count > 0 || (latest->serial && latest->owed))))
        return 1;
    return may_inherit_debt(index, arrival->file);
}

/* Lets go of the lock meanwhile. False if it is too large, or fails: the digester then says why. */
static bool read_at_once(struct index *index, const struct source_file *file,
                         struct content *content)
{
    const struct stat *status = &file->status.stat;
    int64_t budget = ALWAYS_READ + index->reading_budget;
    struct file_status after = file->status;
    if (status->st_size > budget)
        return false;
    mutex_unlock(&index->lock);
    int fd = status->st_size > 0 ? source_file_open(file) : -1;
    struct content_reader *reader =
        content_reader_new(fd, status->st_size, timespec_ms(status->st_mtim), true);
    bool is_read = content_reader_step(reader, &budget, content) > 0 &&
                   (fd < 0 || file_status_at(fd, "", &after) == 0) &&
                   timespec_ns(after.stat.st_ctim) == timespec_ns(status->st_ctim);
    content_reader_free(&reader);
    close_fd(&fd);
    mutex_lock(&index->lock);
    index->reading_budget = MAX(0, MIN(budget, index->reading_budget));
    return is_read;
}

/* The rows that the file could have come from, or that from it. Each query stops at the nearest in
 * time, since a quiet log has the same bytes for years. */
static int find_candidates(struct index *index, const struct arrival *arrival,
                           struct file_rows *found)
{
    const struct file_row *row = &arrival->row;
    const int64_t second = floor_div(row->modified_ns, NS_PER_SECOND) * NS_PER_SECOND;
    const uint64_t keys[] = {row->key, row->content.old_hash};
    int result = 0;
    if (arrival->at.serial)
        ARRAY_PUSH(found, file_row_copy(&arrival->at));
    if (arrival->latest.serial)
        result = file_rows_find(index->database,
                                OF_INODE "key AND NOT unread ORDER BY changed DESC, state LIMIT 1",
                                PARAMETERS(INTEGER(row->inode), INTEGER(row->file)), found);
    index->has_packed |= row->content.packing != PACKING_NONE;
    if (row->content.size == 0 && !index->has_packed)
        return result;
    for (size_t i = 0; result == 0 && i < 1U + index->has_old_rows; i++)
        result =
            row->content.packing
                ? file_rows_find(index->database,
                                 SELECT_FILE_ROWS
                                 "INDEXED BY by_key WHERE key = ? AND key AND modified < ? "
                                 "AND file <> ? ORDER BY modified DESC LIMIT 16",
                                 PARAMETERS(INTEGER(keys[i]), INTEGER(second + NS_PER_SECOND),
                                            INTEGER(row->file)),
                                 found)
                : file_rows_find(
                      index->database,
                      SELECT_FILE_ROWS "INDEXED BY by_key WHERE key = ? AND key AND modified >= ? "
                                       "AND modified < ? AND file <> ? ORDER BY modified LIMIT 4",
                      PARAMETERS(INTEGER(keys[i]), INTEGER(second),
                                 INTEGER(index->has_packed ? INT64_MAX : second + NS_PER_SECOND),
                                 INTEGER(row->file)),
                      found);
    if (result == 0 &&
        rotation_of(path_name(row->path)).kind == ROTATION_DATE) /* it may have been fetched back */
        result = file_rows_find(
            index->database,
            SELECT_FILE_ROWS "INDEXED BY by_key WHERE key = ? AND key AND modified < ? AND file <> "
                             "? ORDER BY modified DESC LIMIT 4",
            PARAMETERS(INTEGER(row->key), INTEGER(second + NS_PER_SECOND), INTEGER(row->file)),
            found);
    if (result < 0 || !index->has_packed)
        return result;
    AUTO_FREE char *directory = path_directory(row->path);
    AUTO_FREE char *plain = xmemdup(path_name(row->path), rotation_of(path_name(row->path)).plain);
    AUTO_FREE char *last = xasprintf("%s.zz", plain);
    return file_rows_find(index->database,
                       SELECT_FILE_ROWS "WHERE serial IN (SELECT serial FROM files INDEXED BY by_name WHERE folder = " FOLDER(?) " AND name BETWEEN ? AND ? LIMIT 8) AND packing <> ? AND file <> ?",
                       PARAMETERS(TEXT(directory), TEXT(plain), TEXT(last), INTEGER(row->content.packing), INTEGER(row->file)), found);
}

static int find_recent_candidates(struct index *index, const struct file_row *row,
                                  struct file_rows *found)
{
    const struct recent_content own = recent_content_of(row);
    const size_t most = found->count + 8;
    int result = 0;
    for (size_t age = 1; result == 0 && index->has_packed && found->count < most &&
                         age <= MIN(index->content_count, (size_t)CONTENTS_REMEMBERED);
         age++) {
        const struct recent_content *other =
            &index->contents[(index->content_count - age) % CONTENTS_REMEMBERED];
        if (other->digest == own.digest && other->is_packed != own.is_packed)
            result = file_rows_find(index->database, SELECT_FILE_ROWS "WHERE serial = ?",
                                    PARAMETERS(INTEGER(other->serial)), found);
    }
    return result;
}

/* Two files that are the same share acknowledgements, so each owner must speak for the other. */
static bool may_be_same(const struct arrival *arrival, const struct file_row *row)
{
    const struct file_row *own = &arrival->row;
    const int directory = arrival->file->directory;
    return own->owner == row->owner || own->file == row->file ||
           (path_is_beside(own->path, row->path) &&
            rights_speaks_for(own->owner, row->owner, directory) &&
            rights_speaks_for(row->owner, own->owner, directory));
}

/* A row whose file is still there matches less, and that takes system calls to find out. */
static struct match match_with(const struct index *index, const struct arrival *arrival,
                               const struct file_row *row)
{
    struct match_facts facts = {.knows_births = arrival->file->status.id.birth_ns != 0,
                                .is_rehearsal = clock_is_rehearsal(index->options.clock)};
    /* A held file is read after it has gone, so what is still there can only have come from it. */
    if (arrival->row.state == ROW_HELD && row->state <= ROW_COMPLETED)
        return match_origin(row, &arrival->row, facts);
    facts.row_is_there =
        match_origin(&arrival->row, row, facts).rank > 0 && is_elsewhere(index, arrival, row);
    return match_origin(&arrival->row, row, facts);
}

static int find_origin(struct index *index, struct arrival *arrival)
{
    AUTO_FILE_ROWS struct file_rows found = {0};
    int result = find_candidates(index, arrival, &found);
    if (result == 0)
        result = find_recent_candidates(index, &arrival->row, &found);
    int best = 0;
    for (size_t i = 0; result == 0 && i < found.count; i++) {
        const struct file_row *row = &found.items[i];
        if (!match_has_bytes_of(&arrival->row, row) || !may_be_same(arrival, row))
            continue;
        const struct match match = match_with(index, arrival, row);
        if (match.rank <= best)
            continue;
        best = match.rank;
        arrival->relation = match.relation;
        file_row_free(&arrival->origin);
        arrival->origin = file_row_copy(row);
    }
    return result;
}

/* An original that was compressed before its turn to be read is not missed. Nothing was
 * acknowledged, so nothing is risked by going on its size. */
static int excuse_unread_original(struct index *index, struct arrival *arrival)
{
    struct file_row *copy = &arrival->row;
    AUTO_FILE_ROWS struct file_rows found = {0};
    int result = file_rows_find(
        index->database,
        SELECT_FILE_ROWS
        "INDEXED BY by_key WHERE key = ? AND key AND unread AND +state = 2 AND size = ?",
        PARAMETERS(INTEGER(match_key(copy->path, &(struct digest){{0}})),
                   INTEGER(copy->content.size)),
        &found);
    for (size_t i = 0; result == 0 && i < found.count; i++) {
        const struct file_row *original = &found.items[i];
        if (may_be_same(arrival, original) &&
            match_with(index, arrival, original).relation == RELATION_COPY) {
            copy->owed |= original->owed;
            return intake_retire(index, original, true);
        }
    }
    return result;
}

/* A file that is rotated keeps the name under which a consumer may be copying it. */
static bool keeps_shown_name(const struct index *index, const struct file_row *before,
                             const struct file_row *row)
{
    if (before->serial > index->looked)
        return before->modified_ns == row->modified_ns && text_equals(before->path, row->path);
    const char *name = path_name(row->path);
    return text_equals(before->path, row->path) ||
           (path_is_beside(before->path, row->path) &&
            rotation_suspected(name).kind != ROTATION_NONE &&
            is_same_log(path_name(before->path), name));
}

static void remember_paths(const struct index *index, struct file_row *row,
                           const struct file_row *earlier)
{
    for (size_t i = 0; i < earlier->former.count && row->former.count < MOST_FORMER_PATHS; i++)
        strings_intern(&row->former, earlier->former.items[i]);
    if (earlier->serial)
        debts_remember_path(index, row, earlier->path);
}

static int take_over(struct index *index, const struct file_row *before, struct file_row *row)
{
    row->serial = before->serial;
    row->id = before->id;
    row->has_copy = before->has_copy;
    row->owed |= before->owed;
    if (before->state == row->state || before->state == ROW_VANISHED)
        row->since = before->since;
    if (before->modified_ns == row->modified_ns)
        row->aged_from = before->aged_from;
    if (keeps_shown_name(index, before, row)) {
        replace_string(&row->shown, before->shown);
        return 0;
    }
    AUTO_FILE_ROW struct file_row old = file_row_copy(before);
    return debts_drop_name(index, &old);
}

static int join_family(struct index *index, struct file_row *row, const struct file_row *other)
{
    row->id = other->id;
    row->has_copy = true;
    return database_run(index->database, "UPDATE files SET has_copy = 1 WHERE serial = ?",
                        PARAMETERS(INTEGER(other->serial)));
}

/* For a row that the arrival has not taken over, though it has its path or its inode. */
static int supersede(struct index *index, const struct arrival *arrival, int64_t serial)
{
    const struct file_row *row = &arrival->row;
    AUTO_FILE_ROW struct file_row old = {0};
    int result =
        serial && serial != row->serial ? file_row_numbered(index->database, serial, &old) : 0;
    if (result < 0 || !old.serial)
        return result;
    bool is_same_inode = old.file == row->file;
    if (is_same_inode && old.trust != TRUST_NONE && !old.unread &&
        !digest_equals(&old.content.digest, &row->content.digest))
        result = database_run(index->database, "UPDATE files SET trust = 0 WHERE serial = ?",
                              PARAMETERS(INTEGER(serial)));
    if (result < 0 || old.state >= ROW_GONE || is_elsewhere(index, arrival, &old))
        return result;
    old.trust = is_same_inode ? TRUST_NONE : old.trust;
    return intake_retire(index, &old, is_same_inode && row->size >= old.size);
}

/* Unlike a compressed copy, it began after its original had gone; and unlike a file that was
 * renamed unseen, it was away for a while. */
static bool has_come_back(const struct index *index, const struct arrival *arrival)
{
    const struct file_row *origin = &arrival->origin;
    const int64_t born = floor_div(arrival->file->status.id.birth_ns, NS_PER_MS);
    if (origin->state != ROW_GONE || clock_is_rehearsal(index->options.clock))
        return false;
    if (origin->file == arrival->row.file && born)
        return index_now(index) - origin->since > LONGEST_UNSEEN_RENAME;
    return arrival->relation == RELATION_SELF || born > origin->since;
}

/* `blank` is a row of the file's version that no consumer has seen, or NULL. */
static int store(struct index *index, struct arrival *arrival, const struct file_row *blank)
{
    static const struct file_row none;
    struct file_row *row = &arrival->row;
    const struct file_row *before = arrival->relation == RELATION_SELF ? &arrival->origin
                                    : blank                            ? blank
                                                                       : &none;
    /* A change of its bytes cancels no debt, even under a name that a `match` leaves out. */
    const struct file_row *earlier =
        arrival->at.file == row->file ? &arrival->at : &arrival->latest;
    if (earlier->owed && earlier->state != ROW_HELD && !is_elsewhere(index, arrival, earlier)) {
        row->owed |= earlier->owed;
        remember_paths(index, row, earlier);
    }
    remember_paths(index, row, before);
    remember_paths(index, row, &arrival->origin);
    int result = before->serial ? take_over(index, before, row) : 0;
    if (result == 0 && arrival->relation == RELATION_COPY)
        result = join_family(index, row, &arrival->origin);
    if (arrival->relation && has_come_back(index, arrival))
        row->aged_from = index_now(index);
    if (result < 0 || (!arrival->completed && !before->serial && !row->key && !row->owed &&
                       !row->is_nearly_completed))
        return result;
    row->expires = consumer_config_expiry(index->consumer_config, row->path, row->aged_from);
    row->stamp = row->marker && !row->owed ? 0 : row->stamp;
    row->serial = row->serial ? row->serial : ++index->last_serial;
    remember_content(index, row);
    if (!row->stamp)
        ARRAY_PUSH(&index->markers, row->serial);
    return debts_settle(index, before, row, -1);
}

static int reload(struct index *index, struct arrival *arrival)
{
    int result = index_change(index);
    if (result < 0 || (!arrival->at.serial && !arrival->latest.serial))
        return result;
    file_row_free(&arrival->at);
    result = file_row_at(index->database, arrival->file->path, &arrival->at);
    return result < 0 ? result : load_latest(index, arrival);
}

/* Gives the row its content, or marks it as unread. ECANCELED if the pass is of no use any more. */
static int read_content(struct index *index, struct arrival *arrival, bool is_under_way)
{
    struct file_row *row = &arrival->row;
    bool is_read = false;
    if (is_under_way) {
        int64_t changed = 0;
        is_read = digester_ask(index->digester, own_row(arrival)->serial, arrival->file,
                               &row->content, &changed) == DIGEST_READY;
        if (is_read)
            row->trust = changed == row->changed_ns ? TRUST_EXACT : TRUST_LIKELY;
    } else {
        is_read = read_at_once(index, arrival->file, &row->content);
        int result = index_takes_news(index) ? reload(index, arrival) : -ECANCELED;
        if (result < 0)
            return result;
    }
    if (!is_read)
        row->content = (struct content){0};
    row->unread = !is_read;
    row->key = match_key(row->path, &row->content.digest);
    int result = is_read ? find_origin(index, arrival) : 0;
    return result == 0 && is_read && row->content.packing && !arrival->relation
               ? excuse_unread_original(index, arrival)
               : result;
}

/* One row serves a pending file however often it changes. */
static const struct file_row *growing_row(const struct index *index, const struct arrival *arrival)
{
    const struct file_row *row =
        arrival->at.file == arrival->row.file ? &arrival->at : &arrival->latest;
    return row->serial && row->state == ROW_PENDING && !row->key &&
                   !is_elsewhere(index, arrival, row)
               ? row
               : NULL;
}

static int identify(struct index *index, struct arrival *arrival)
{
    const struct file_row *own = own_row(arrival);
    struct file_row *row = &arrival->row;
    enum trust trust =
        own->serial ? match_trust(own, &arrival->file->status, arrival->activity) : TRUST_NONE;
    bool is_link = own->serial && is_elsewhere(index, arrival, own);
    if (trust != TRUST_NONE && has_content(own)) {
        row->content = own->content;
        row->key = match_key(row->path, &row->content.digest);
        row->trust = trust;
        arrival->origin = file_row_copy(own);
        arrival->relation = is_link ? RELATION_COPY : RELATION_SELF;
        return store(index, arrival, NULL);
    }
    bool is_blank = own->serial && !is_link && !has_content(own);
    if (is_blank && own->unread && trust == TRUST_NONE)
        digester_cancel(index->digester, own->serial);
    int result = needs_digest(index, arrival);
    if (result > 0)
        result = read_content(index, arrival, is_blank && own->unread && trust != TRUST_NONE);
    return result < 0
               ? result
               : store(index, arrival, is_blank ? own_row(arrival) : growing_row(index, arrival));
}

/* Its id is final unless it may yet turn out to be another file's. */
static struct sighting have_it_read(struct index *index, const struct arrival *arrival)
{
    const struct file_row *row = &arrival->row;
    bool is_failing =
        digester_ask(index->digester, row->serial, arrival->file, NULL, NULL) == DIGEST_FAILING;
    return (struct sighting){row->id, !is_failing && packing_of_name(row->path) != PACKING_NONE};
}

static int note_rewrite(struct index *index, struct arrival *arrival)
{
    struct file_row *latest = &arrival->latest;
    if (!has_content(latest) || latest->is_rewritten ||
        !match_is_rewrite(latest, &arrival->file->status, arrival->activity))
        return 0;
    latest->is_rewritten = true;
    arrival->at.is_rewritten |= arrival->at.file == latest->file;
    return database_run(index->database,
                        "UPDATE files INDEXED BY by_inode SET is_rewritten = 1 WHERE inode = ? AND "
                        "file = ? AND NOT is_rewritten",
                        PARAMETERS(INTEGER(latest->inode), INTEGER(latest->file)));
}

/* A match that covers a log covers what is in its olddir. */
static void remember_log_above(const struct index *index, struct arrival *arrival,
                               const struct judgement *judgement)
{
    const struct consumer_config *config = index->consumer_config;
    const struct source_file *file = arrival->file;
    AUTO_FREE char *above = log_path_above(file->path);
    if (!above ||
        !(consumer_config_covering(config, above) & ~consumer_config_covering(config, file->path)))
        return;
    AUTO_FREE char *log = completion_log_of(index->options.completion, file, judgement);
    if (text_equals(log, above))
        debts_remember_path(index, &arrival->row, log);
}

int intake_take(struct index *index, const struct source_file *file,
                const struct judgement *judgement, enum activity activity,
                struct sighting *sighting)
{
    const bool completed = judgement->verdict.state == SETTLEFS_COMPLETED;
    const bool is_nearly_completed = !completed && judgement->awaited != NEVER &&
                                     text_equals(judgement->strategy, "rotated") &&
                                     consumer_config_covering(index->consumer_config, file->path);
    __attribute__((cleanup(arrival_free))) struct arrival arrival = {
        .file = file,
        .completed = completed,
        .is_nearly_completed = is_nearly_completed,
        .numbering = judgement->numbering,
        .activity = activity};
    const struct file_row *at = &arrival.at;
    int result =
        index_change(index); /* also for a mere look, which then takes no lock of its own */
    if (result < 0 || (result = file_row_at(index->database, file->path, &arrival.at)) < 0)
        return result;
    const uint64_t stamp = consumer_config_stamp(index->consumer_config, file->path);
    sighting->id = at->id;
    if (match_is_version(at, &file->status) && !at->unread && at->trust != TRUST_NONE &&
        at->changed_ns == timespec_ns(file->status.stat.st_ctim) && activity < ACTIVITY_WRITE &&
        (at->state == ROW_COMPLETED) == completed && at->stamp == stamp &&
        (!is_nearly_completed || at->owed || at->key) &&
        at->disk_size == (int64_t)file->status.stat.st_blocks * 512)
        return 0;
    if ((result = load_latest(index, &arrival)) < 0 || (result = note_rewrite(index, &arrival)) < 0)
        return result;
    describe(index, &arrival, stamp);
    remember_log_above(index, &arrival, judgement);
    if ((result = identify(index, &arrival)) < 0)
        return result == -ECANCELED ? 0 : result;
    /* Only now, so that no marker finds its directory without debts in between. */
    if ((result = supersede(index, &arrival, at->serial)) < 0 ||
        (arrival.latest.serial != at->serial &&
         (result = supersede(index, &arrival, arrival.latest.serial)) < 0))
        return result;
    *sighting = arrival.row.unread ? have_it_read(index, &arrival)
                                   : (struct sighting){arrival.row.id, false};
    return 0;
}

int intake_identify_held(struct index *index, const struct file_row *before,
                         const struct source_file *file, const struct content *content)
{
    __attribute__((cleanup(arrival_free))) struct arrival arrival = {
        .file = file, .latest = file_row_copy(before), .row = file_row_copy(before)};
    struct file_row *row = &arrival.row;
    row->content = *content;
    row->key = match_key(row->path, &content->digest);
    row->unread = false;
    remember_content(index, row);
    int result = index_change(index);
    if (result == 0 && (result = find_origin(index, &arrival)) == 0 && arrival.relation)
        result = join_family(index, row, &arrival.origin);
    return result < 0 ? result : debts_settle(index, before, row, -1);
}
