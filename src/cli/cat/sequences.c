/* Which outputs of a log are printed, and which are gone. The mount knows those that it has yet to
 * finish, so one that it had finished before a search, and that the search misses, is gone. */
#include "cli/cat/marks.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/os/log.h"
#include "mount/common/attribute_names.h"
#include "state/sequence_rows.h"

void sequence_free(struct sequence *sequence)
{
    free(sequence->missing.items);
    free(sequence->open.items);
}

NEVER_NULL static struct sequence *sequence_of(struct log_marks *all, int64_t id, uint64_t log,
                                               int64_t began)
{
    for (size_t i = all->sequences.count; i-- > 0;)
        if (all->sequences.items[i].id == id)
            return &all->sequences.items[i];
    ARRAY_PUSH(&all->sequences, ((struct sequence){.id = id, .log = log, .is_old = id < began}));
    return &all->sequences.items[all->sequences.count - 1];
}

static void extend(struct sequence *sequence, int64_t last)
{
    if (last > sequence->last)
        ARRAY_PUSH(&sequence->missing, ((struct number_range){sequence->last + 1, last}));
    sequence->last = MAX(sequence->last, last);
}

/* False unless it was missing. */
static bool take_number(struct sequence *sequence, int64_t number)
{
    for (size_t i = sequence->missing.count; i-- > 0;) {
        const struct number_range range = sequence->missing.items[i];
        if (number < range.first || number > range.last)
            continue;
        sequence->missing.items[i] = sequence->missing.items[--sequence->missing.count];
        if (range.first < number)
            ARRAY_PUSH(&sequence->missing, ((struct number_range){range.first, number - 1}));
        if (number < range.last)
            ARRAY_PUSH(&sequence->missing, ((struct number_range){number + 1, range.last}));
        return true;
    }
    return false;
}

void sequences_match(struct log *log, int64_t began, bool waits)
{
    struct log_marks *all = log->marks;
    struct hash known = {0};
    for (size_t i = 0; i < all->marks.count; i++)
        if (all->marks.items[i]->place.output)
            hash_put(&known, (uint64_t)all->marks.items[i]->place.output, all->marks.items[i]);
    for (size_t i = 0; i < log->files.count; i++) {
        struct log_file *file = &log->files.items[i];
        if (!file->place.output)
            continue;
        struct sequence *sequence =
            sequence_of(all, file->place.sequence, file->stamped_log, began);
        struct mark *mark = hash_get(&known, (uint64_t)file->place.output);
        extend(sequence, file->place.number);
        if (!mark && take_number(sequence, file->place.number)) {
            mark = mark_new();
            ARRAY_PUSH(&all->marks, mark);
        }
        if (mark)
            mark_adopt(mark, file, waits && file->may_grow);
        /* After a crash it is cut back, and gets the same bytes again. */
        if (mark && file->may_grow && mark->size <= mark->read.position.offset)
            file->mark = NULL;
    }
    hash_free_items(&known);
}

static bool is_newly_missing(const struct log_marks *all, struct output_place place)
{
    for (size_t i = 0; i < all->sequences.count; i++) {
        const struct sequence *sequence = &all->sequences.items[i];
        for (size_t at = 0; sequence->id == place.sequence && at < sequence->missing.count; at++)
            if (sequence->missing.items[at].last == place.number)
                return place.number > sequence->searched_last;
    }
    return false;
}

bool sequences_are_in_order(const struct log *log, struct strings *paths)
{
    const struct log_marks *all = log->marks;
    bool is_in_order = true;
    for (size_t i = 0; i < log->files.count; i++) {
        const struct log_file *file = &log->files.items[i];
        struct output_place before = file->place;
        if (!file->mark || file->mark->read.is_at_end || --before.number <= 0)
            continue;
        is_in_order &= !is_newly_missing(all, before);
        for (size_t at = 0; at < all->marks.count; at++) {
            const struct mark *mark = all->marks.items[at];
            if (mark->is_found || mark->place.sequence != before.sequence ||
                mark->place.number != before.number || !mark->path)
                continue;
            strings_intern(paths, mark->path);
            is_in_order = false;
        }
    }
    return is_in_order;
}

static bool is_open(const struct sequence *sequence, int64_t number)
{
    for (size_t i = 0; i < sequence->open.count; i++)
        if (sequence->open.items[i] == number)
            return true;
    return number > sequence->answered_last;
}

static bool is_lost(const struct sequence *sequence, const struct mark *mark)
{
    return mark->place.sequence == sequence->id && !mark->is_found && !mark_is_done(mark);
}

static int64_t first_unprinted(const struct log_marks *all, const struct sequence *sequence)
{
    int64_t first = sequence->last + 1;
    for (size_t i = 0; i < sequence->missing.count; i++)
        first = MIN(first, sequence->missing.items[i].first);
    for (size_t i = 0; i < all->marks.count; i++)
        if (is_lost(sequence, all->marks.items[i]))
            first = MIN(first, all->marks.items[i]->place.number);
    return first;
}

static char *ask(const struct log *log, uint64_t hash, int64_t id, int64_t after)
{
    AUTO_FREE char *name = xasprintf(SEQUENCE_PREFIX "%" PRIx64 ".%" PRIx64 ".%" PRIx64, hash,
                                     (uint64_t)id, (uint64_t)after);
    AUTO_STRINGS struct strings answer = {0};
    origin_ask_list(log->origin, "", name, &answer);
    return answer.count > 0 ? xstrdup(answer.items[0]) : NULL;
}

static void drop_marks(struct log_marks *all, const struct sequence *sequence, int64_t unused,
                       int64_t *count)
{
    size_t kept = 0;
    for (size_t i = 0; i < all->marks.count; i++) {
        struct mark *mark = all->marks.items[i];
        if (is_lost(sequence, mark) &&
            (unused ? mark->place.number == unused : !is_open(sequence, mark->place.number))) {
            mark_free(mark);
            ++*count;
        } else {
            all->marks.items[kept++] = mark;
        }
    }
    all->marks.count = kept;
}

/* A mount that knows another sequence, or none, has ended this one. */
static void take_answer(struct log_marks *all, struct sequence *sequence, const char *answer)
{
    char *rest = NULL;
    const bool is_same = strtoll(answer, &rest, 10) == sequence->id;
    const int64_t last = strtoll(rest, &rest, 10);
    extend(sequence, is_same ? last : 0);
    sequence->has_answer = true;
    sequence->answered_last = sequence->last;
    sequence->open.count = 0;
    while (is_same && rest[0] && rest[1]) {
        const char kind = rest[1];
        const int64_t number = strtoll(rest + 2, &rest, 10);
        if (kind == SEQUENCE_OPEN)
            ARRAY_PUSH(&sequence->open, number);
        else if (!take_number(sequence, number))
            drop_marks(all, sequence, number, &(int64_t){0});
    }
}

/* Missing numbers that the mount had finished. */
static int64_t count_gone(const struct sequence *sequence)
{
    int64_t count = 0;
    for (size_t i = 0; i < sequence->missing.count; i++) {
        const struct number_range range = sequence->missing.items[i];
        const int64_t last = MIN(range.last, sequence->answered_last);
        count += MAX(0, last - range.first + 1);
        for (size_t at = 0; at < sequence->open.count; at++)
            count -= sequence->open.items[at] >= range.first && sequence->open.items[at] <= last;
    }
    return count;
}

static bool lacks_any(const struct log_marks *all, const struct sequence *sequence)
{
    for (size_t i = 0; i < all->marks.count; i++)
        if (is_lost(sequence, all->marks.items[i]) &&
            !is_open(sequence, all->marks.items[i]->place.number))
            return true;
    return count_gone(sequence) > 0;
}

bool sequences_ask(struct log *log, int64_t began)
{
    struct log_marks *all = log->marks;
    bool is_sure = true;
    /* It may have had outputs of which none is left. */
    AUTO_FREE char *own =
        origin_is_in_sink(log->origin, log->path) ? ask(log, hash_text(log->path), 0, NEVER) : NULL;
    const int64_t id = own ? strtoll(own, NULL, 10) : 0;
    if (id > 0)
        (void)sequence_of(all, id, hash_text(log->path), began);
    for (size_t i = 0; i < all->sequences.count; i++) {
        struct sequence *sequence = &all->sequences.items[i];
        /* A search can miss one that is being renamed, and the next must not be printed first. */
        for (size_t at = 0; at < sequence->missing.count; at++)
            is_sure &= sequence->missing.items[at].last <= sequence->searched_last;
        sequence->searched_last = sequence->last;
        AUTO_FREE char *answer = sequence->has_answer ? NULL
                                                      : ask(log, sequence->log, sequence->id,
                                                            first_unprinted(all, sequence) - 1);
        if (!answer)
            continue;
        take_answer(all, sequence, answer);
        is_sure &= !lacks_any(all, sequence);
    }
    return is_sure;
}

static int64_t give_up_missing(struct sequence *sequence)
{
    const int64_t count = count_gone(sequence);
    struct sequence before = {.missing = sequence->missing};
    memset(&sequence->missing, 0, sizeof sequence->missing);
    for (size_t i = 0; i < sequence->open.count; i++)
        if (take_number(&before, sequence->open.items[i]))
            ARRAY_PUSH(&sequence->missing,
                       ((struct number_range){sequence->open.items[i], sequence->open.items[i]}));
    for (size_t i = 0; i < before.missing.count; i++) {
        struct number_range range = before.missing.items[i];
        range.first = MAX(range.first, sequence->answered_last + 1);
        if (range.first <= range.last)
            ARRAY_PUSH(&sequence->missing, range);
    }
    sequence_free(&before);
    return count;
}

bool sequences_conclude(struct log *log)
{
    int64_t count = 0;
    for (size_t i = 0; i < log->marks->sequences.count; i++) {
        struct sequence *sequence = &log->marks->sequences.items[i];
        if (!sequence->has_answer)
            continue;
        int64_t own = give_up_missing(sequence);
        drop_marks(log->marks, sequence, 0, &own);
        count += sequence->is_old ? 0 : own;
        sequence->is_old = sequence->has_answer = false;
    }
    if (count > 0)
        log_error("%s: records are gone: %" PRId64 " of its files had not been read to the end%s",
                  log->name, count, geteuid() == 0 ? "" : ", or you may not read them");
    return count == 0;
}
