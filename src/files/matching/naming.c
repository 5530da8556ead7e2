#include "files/matching/naming.h"

#include <limits.h>
#include <time.h>

#include "base/duration.h"
#include "base/os/paths.h"
#include "base/text.h"
#include "base/time/calendar.h"

char *shown_name(const char *name, enum numbering numbering, int64_t modified, unsigned try)
{
    const struct rotation rotation =
        numbering == NUMBER_SHIFTS ? rotation_suspected(name) : rotation_of(name);
    /* The number of web-1.log.gz may be a host's. */
    bool numbered = rotation.kind == ROTATION_NUMBER && numbering != NUMBER_COUNTS_UP &&
                    (numbering == NUMBER_SHIFTS || name[rotation.start] == '.');
    if (!numbered && try == 0)
        return xstrdup(name);
    char mark[64] = "-";
    const time_t seconds = floor_div(modified, SECOND);
    struct tm utc;
    size_t length =
        gmtime_r(&seconds, &utc) ? strftime(mark, sizeof mark, "-%Y%m%dT%H%M%SZ", &utc) : 0;
    unsigned turn = try + numbered;
    if (turn > 1)
        text_format(mark + length, sizeof mark - length, "-%u", turn);
    const char *rest = name + (numbered ? rotation.end : rotation.plain);
    const struct slice stem = {name, numbered ? rotation.start : rotation.plain};
    size_t room = NAME_MAX - MIN(strlen(mark) + strlen(rest), (size_t)NAME_MAX);
    return xasprintf("%.*s%s%s", (int)utf8_fit(stem, room), name, mark, rest);
}

void earlier_paths(const char *path, struct strings *paths)
{
    const char *name = path_name(path);
    const int directory = (int)(name - path);
    const struct rotation rotation = rotation_suspected(name);
    AUTO_FREE char *live = rotation_live_name(name, rotation);
    if (name[rotation.plain])
        ARRAY_PUSH(paths, xmemdup(path, (size_t)directory + rotation.plain));
    if (rotation.kind != ROTATION_NONE)
        ARRAY_PUSH(paths, xasprintf("%.*s%s", directory, path, live));
}
