#include "sink/stream/trial.h"

#include "sink/stream/contents.h"
#include "sink/stream/unpacker.h"

enum { PIECE = 1 << 20 };

void trial_cut(struct trial *trial, struct buffer *input, enum stream_end end)
{
    struct router *router = &trial->router;
    struct splitter *splitter = &trial->splitter;
    size_t used = 0;
    struct cut cut;
    for (bool continues = splitter->oversized;
         splitter_next(splitter, router->profile, &router->fields.layout,
                       slice_from(buffer_slice(input), used), end, &cut);
         continues = splitter->oversized) {
        router_route(router, &cut, trial->now);
        if (router->route.outcome != OUTCOME_SKIPPED && !continues)
            trial->show(trial);
        for (size_t i = 0; i < cut.bytes.size; i++)
            trial->lines += cut.bytes.data[i] == '\n';
        used += cut.bytes.size;
    }
    buffer_drop_front(input, used);
}

int trial_file(struct trial *trial, int fd, const char *name, bool was_whole)
{
    struct error cause;
    int result = stays_whole(trial->router.profile, fd, name, was_whole, &cause);
    if (result > 0) {
        if (*cause.message)
            router_set_aside(&trial->router, cause.message, trial->now);
        else
            router_route_whole(&trial->router, trial->now);
        trial->show(trial);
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
        trial_cut(trial, &input, result ? STREAM_CLOSED : STREAM_OPEN);
    }
    return MIN(result, 0);
}

const char *trial_reason(const struct trial *trial)
{
    const struct route *route = &trial->router.route;
    return route->outcome == OUTCOME_ERROR ? route->cause.message
           : route->outcome == OUTCOME_OK  ? "its window is open"
           : route->diverted               ? LATE_CAUSE
                                           : LATE_CAUSE ", and late records are accepted";
}

const char *trial_outcome(const struct trial *trial)
{
    static const char *const outcomes[] = {"ok", "late", "error"};
    return outcomes[trial->router.route.outcome];
}
