#include "sink/stream/whole.h"

#include "sink/route/parcel.h"
#include "sink/stream/contents.h"
#include "util/text.h"

struct whole {
    const struct streams *streams;
    struct parcel *parcel;
    bool as_records;
    char *condemned;
    int64_t failed_at; /* the offset of a write that failed and has not been repeated; or -1 */
};

bool is_staging_name(const char *name)
{
    return name[0] == '.' || text_ends_with(name, ".part") || text_ends_with(name, ".partial") ||
           text_ends_with(name, ".filepart") || text_ends_with(name, ".tmp");
}

int whole_new(const struct streams *streams, const struct origin *origin, bool as_records,
              struct whole **whole)
{
    struct parcel *parcel = NULL;
    int result = parcel_new(streams->routes, origin, !as_records,
                            is_staging_name(path_name(origin->path)), &parcel);
    if (result < 0)
        return result;
    *whole = NEW(struct whole);
    **whole = (struct whole){
        .streams = streams, .parcel = parcel, .as_records = as_records, .failed_at = -1};
    return 0;
}

/* With the cause that condemned it. */
struct whole_note {
    int64_t failed_at;
    bool as_records;
};

uint64_t whole_key(const struct whole *whole)
{
    return parcel_key(whole->parcel);
}

void whole_note(const struct whole *whole, struct change *change)
{
    CHANGE_PUT_WITH(change, note_of(NOTE_WHOLE, whole_key(whole)),
                    (&(struct whole_note){whole->failed_at, whole->as_records}),
                    text_or_none(whole->condemned));
    parcel_note(whole->parcel, change);
}

struct whole *whole_resume(const struct streams *streams, const struct origin *origin, uint64_t key)
{
    struct ledger *ledger = routes_parts(streams->routes)->ledger;
    struct whole_note own;
    struct note note;
    LEDGER_READ(ledger, note_of(NOTE_WHOLE, key), &own, &note);
    struct parcel *parcel = parcel_resume(streams->routes, origin, !own.as_records, key);
    if (!parcel) {
        ledger_delete(ledger, note_of(NOTE_WHOLE, key));
        return NULL;
    }
    struct whole *whole = NEW(struct whole);
    *whole = (struct whole){streams, parcel, own.as_records, NULL, own.failed_at};
    replace_string(&whole->condemned, note.texts[0].data);
    return whole;
}

int64_t whole_size(const struct whole *whole)
{
    return parcel_size(whole->parcel);
}

int whole_write(struct whole *whole, uid_t user, struct slice bytes, int64_t offset,
                struct change *change)
{
    int result = parcel_write(whole->parcel, user, bytes, offset);
    if (result < 0) {
        whole->failed_at = whole->failed_at < 0 ? offset : MIN(whole->failed_at, offset);
        return result;
    }
    if (offset <= whole->failed_at && whole->failed_at < offset + (int64_t)bytes.size)
        whole->failed_at = -1;
    tally_note((struct tally){.bytes = (int64_t)bytes.size}, change);
    return 0;
}

ssize_t whole_read(struct whole *whole, char *bytes, size_t size, int64_t offset)
{
    return parcel_read(whole->parcel, bytes, size, offset);
}

int whole_truncate(struct whole *whole, int64_t size)
{
    return parcel_truncate(whole->parcel, size);
}

int whole_set_times(struct whole *whole, const struct timespec times[2])
{
    return parcel_set_times(whole->parcel, times);
}

int whole_sync(struct whole *whole)
{
    return parcel_sync(whole->parcel);
}

void whole_condemn(struct whole *whole, const char *cause)
{
    if (!whole->condemned)
        whole->condemned = xstrdup(cause);
}

bool whole_is_condemned(const struct whole *whole)
{
    return whole->condemned || whole->failed_at >= 0;
}

struct handover {
    struct parcel *parcel;
    struct writer *writer;
};

static int swap_rows(void *context)
{
    const struct handover *handover = context;
    int result = parcel_disown(handover->parcel);
    return result < 0 ? result
                      : writer_adopt_backlog(handover->writer, parcel_name(handover->parcel),
                                             parcel_size(handover->parcel));
}

/* From the commit on, the file is a writer's backlog and no output. */
static int make_backlog(struct whole *whole, const struct origin *origin)
{
    const struct streams *streams = whole->streams;

    struct handover handover = {whole->parcel, writer_new(streams->writers, origin)};
    int result = database_transact(routes_parts(streams->routes)->database, swap_rows, &handover);
    if (result < 0) {
        writer_release(handover.writer);
        return result;
    }
    backlogs_add(streams->backlogs, handover.writer);
    parcel_free(whole->parcel);
    return 0;
}

enum fate { FATE_SENT, FATE_CUT, FATE_DROPPED };

static enum fate fate_of(struct whole *whole, const char *path)
{
    struct profiles *profiles = routes_hold_profiles(whole->streams->routes);
    const struct profile *profile = profiles_find(profiles, path, &(const char *){0});
    bool needs_fields = profile_needs_fields(profile);
    bool is_kept = whole->condemned || profile->format == FORMAT_WHOLE_FILE;
    profiles_release(profiles);
    if (is_kept || whole->as_records)
        return is_kept ? FATE_SENT : FATE_CUT;
    AUTO_CLOSE int fd = parcel_open(whole->parcel);
    if (fd >= 0 && is_empty_archive(fd, path))
        return FATE_DROPPED;
    return fd >= 0 && needs_fields && parcel_is_spooled(whole->parcel, whole->streams->spool) &&
                   !is_plainly_binary(fd, path)
               ? FATE_CUT
               : FATE_SENT;
}

void whole_finish(struct whole *whole, const struct origin *origin)
{
    AUTO_CHANGE struct change change = {0};
    change_delete(&change, note_of(NOTE_WHOLE, whole_key(whole)));
    if (whole->failed_at >= 0)
        whole_condemn(whole, "a write to it failed");
    enum fate fate = fate_of(whole, origin->path);
    if (fate == FATE_DROPPED)
        parcel_discard(whole->parcel);
    else if (fate == FATE_SENT)
        parcel_send(whole->parcel, origin, whole->condemned, &change);
    else if (make_backlog(whole, origin) < 0)
        parcel_send(whole->parcel, origin, "the state database could not be written", &change);
    ledger_commit(routes_parts(whole->streams->routes)->ledger, &change);
    free(whole->condemned);
    free(whole);
}
