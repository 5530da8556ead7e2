#include "sink/stream/dry_run.h"

#include "sink/stream/contents.h"
#include "sink/stream/unpacker.h"

enum { PIECE = 1 << 20 };

void dry_run_cut(struct dry_run *dry_run, struct buffer *input, enum stream_end end)
{
    struct router *router = &dry_run->router;
    struct splitter *splitter = &dry_run->splitter;
    size_t used = 0;
    struct cut cut;
    for (bool continues = splitter->oversized;
         splitter_next(splitter, router->profile, &router->fields.layout,
                       slice_from(buffer_slice(input), used), end, &cut);
         continues = splitter->oversized) {
        router_route(router, &cut, dry_run->now);
        if (router->route.outcome != OUTCOME_SKIPPED && !continues)
            dry_run->show(dry_run);
        for (size_t i = 0; i < cut.bytes.size; i++)
            dry_run->lines += cut.bytes.data[i] == '\n';
        used += cut.bytes.size;
    }
    buffer_drop_front(input, used);
}

int dry_run_file(struct dry_run *dry_run, int fd, const char *name, bool was_whole)
{
    struct error cause;
    int result = stays_whole(dry_run->router.profile, fd, name, was_whole, &cause);
    if (result > 0) {
        if (*cause.message)
            router_set_aside(&dry_run->router, cause.message, dry_run->now);
        else
            router_route_whole(&dry_run->router, dry_run->now);
        dry_run->show(dry_run);
    }
    AUTO_UNPACKER struct unpacker *unpacker = unpacker_new(fd, name);
    AUTO_BUFFER struct buffer input = {0};
    for (int64_t offset = 0; result == 0; offset += PIECE) {
        ssize_t size =
            unpacker_read(unpacker, buffer_reserve(&input, PIECE), PIECE, offset, &cause);
        if (size < 0)
            return (int)size;
        input.size += (size_t)size;
        result = size < PIECE;
        dry_run_cut(dry_run, &input, result ? STREAM_CLOSED : STREAM_OPEN);
    }
    return MIN(result, 0);
}

const char *dry_run_reason(const struct dry_run *dry_run)
{
    const struct route *route = &dry_run->router.route;
    return route->outcome == OUTCOME_ERROR ? route->cause.message
           : route->outcome == OUTCOME_OK  ? "its window is open"
           : route->diverted               ? LATE_CAUSE
                                           : LATE_CAUSE ", and late records are accepted";
}

const char *dry_run_outcome(const struct dry_run *dry_run)
{
    static const char *const outcomes[] = {"ok", "late", "error"};
    return outcomes[dry_run->router.route.outcome];
}
