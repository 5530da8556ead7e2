#include "files/strategies/counted_series.h"

#include "base/duration.h"
#include "base/os/paths.h"
#include "base/text.h"
#include "files/completion/rotation.h"
#include "files/strategies/builtin.h"
#include "files/strategies/series_order.h"

#define OVERLAP_NS NS_PER_SECOND /* a logger may flush its old file after it has made the next */

enum { SLOWEST_NS_PER_BYTE = 100 }; /* of a copy */
enum { SMALLEST_FULL = 512 };       /* bytes */
enum { MOST_SKIPPED = 3 };          /* numbers that are missing in between */

static char *numbered(const char *name, struct counter counter, int number)
{
    return xasprintf("%.*s%0*d%.*s", (int)counter.start, name, counter.width, number,
                     (int)(counter.plain - counter.end), name + counter.end);
}

static char *unnumbered(const char *name, struct counter counter)
{
    return xasprintf("%.*s%.*s", (int)(counter.start - counter.has_separator), name,
                     (int)(counter.plain - counter.end), name + counter.end);
}

static bool find(const struct settlefs_file *file, const char *name, struct series_member *member)
{
    AUTO_FREE char *packed = xasprintf("%s.gz", name);
    bool is_there = series_member_find(file->directory, name, member) ||
                    series_member_find(file->directory, packed, member);
    member->name = NULL;
    return is_there && counts_for(member->owner, file);
}

static bool follows(const struct series_member *later, const struct series_member *earlier)
{
    return later->modified_ns > earlier->modified_ns &&
           later->begun_ns >= earlier->modified_ns - OVERLAP_NS;
}

/* For two numbers. Both may have had their last line in one instant. Workers that start together
 * write a line or two each, whereas a file that is rotated so soon is full. */
static bool is_next(const struct series_member *later, const struct series_member *earlier,
                    bool may_be_workers)
{
    if (may_be_workers && earlier->size < SMALLEST_FULL &&
        later->begun_ns - earlier->begun_ns < OVERLAP_NS)
        return false;
    return follows(later, earlier) || (later->begun_ns > earlier->begun_ns &&
                                       later->begun_ns >= earlier->modified_ns - OVERLAP_NS);
}

static bool find_neighbour(const struct settlefs_file *file, struct counter counter, int step,
                           struct series_member *member)
{
    for (int far = 1; far <= MOST_SKIPPED + 1 && counter.number + far * step >= 0; far++) {
        AUTO_FREE char *name = numbered(file->name, counter, counter.number + far * step);
        if (find(file, name, member))
            return true;
    }
    return false;
}

/* Beside the first file of a series, which has no number. A copy of a live log looks like its
 * successor, so without a date in the name it takes two. */
static bool is_first_followed(const struct settlefs_file *file, const struct series_member *own)
{
    const struct rotation rotation = rotation_of(file->name);
    AUTO_FREE char *plain = xmemdup(file->name, rotation.plain);
    const char *extension = path_extension(plain);
    const int stem = (int)(extension - plain);
    static const char *const marks[] = {".", "_00", "-", ""};
    for (size_t i = 0; i <= COUNT_OF(marks); i++) {
        struct series_member next[2];
        bool holds = true;
        for (int n = 0; holds && n < (rotation.kind == ROTATION_DATE ? 1 : 2); n++) {
            AUTO_FREE char *name = i == COUNT_OF(marks) ? xasprintf("%s.%d", plain, n + 1)
                                                        : xasprintf("%.*s%s%d%s", stem, plain,
                                                                    marks[i], n + 1, extension);
            holds = counter_of(name).start > 0 && find(file, name, &next[n]) &&
                    follows(&next[n], n ? &next[0] : own);
        }
        if (holds)
            return true;
    }
    return false;
}

enum counted counted_series_place(const struct settlefs_file *file, bool is_known)
{
    const struct counter counter = counter_of(file->name);
    struct series_member own;
    struct series_member other;
    if (!series_member_find(file->directory, file->name, &own))
        return COUNTED_NOT;
    if (counter.start == 0)
        return own.size > 0 && is_first_followed(file, &own) ? COUNTED_FOLLOWED : COUNTED_NOT;
    AUTO_FREE char *first_name = unnumbered(file->name, counter);
    struct series_member first;
    const bool has_first = find(file, first_name, &first);
    if (has_first && !follows(&own, &first)) /* that is the live log, and numbers count down */
        return COUNTED_NOT;
    const bool is_dated = rotation_of(first_name).kind == ROTATION_DATE;
    const bool may_be_workers = !is_dated && !is_known && counter.end < counter.plain;
    if (find_neighbour(file, counter, 1, &other))
        return is_next(&other, &own, may_be_workers) ? COUNTED_FOLLOWED
               : is_known                            ? COUNTED_NEWEST
                                                     : COUNTED_NOT;
    if (!find_neighbour(file, counter, -1, &other))
        return is_known || (has_first && is_dated && first.size > 0) ? COUNTED_NEWEST : COUNTED_NOT;
    /* Files that were copied here one after the other have times in the order of their names. */
    const bool is_apart = is_dated || own.modified_ns - other.modified_ns > OVERLAP_NS ||
                          own.begun_ns < own.modified_ns;
    return is_known || (is_next(&own, &other, may_be_workers) && is_apart) ? COUNTED_NEWEST
                                                                           : COUNTED_NOT;
}

bool counted_series_is_of_copies(const struct settlefs_file *file, const struct series_member *live)
{
    const struct counter counter = counter_of(file->name);
    struct series_member own;
    struct series_member other;
    if (counter.start == 0 || !series_member_find(file->directory, file->name, &own) ||
        live->modified_ns < own.modified_ns ||
        own.modified_ns - own.begun_ns > OVERLAP_NS + own.size * SLOWEST_NS_PER_BYTE)
        return false;
    return (find_neighbour(file, counter, 1, &other) &&
            other.modified_ns < own.begun_ns - OVERLAP_NS) ||
           (find_neighbour(file, counter, -1, &other) &&
            other.begun_ns > own.modified_ns + OVERLAP_NS);
}
