#include "mount/mirror/append.h"

#include <sys/uio.h>
#include <unistd.h>

#include "base/os/now.h"
#include "mount/fuse/requests.h"
#include "state/shared_layouts.h"

/* The note is an append_note. A write moves its description's position to the end of what it wrote,
 * in the same call, and the description outlives the server. Nothing else moves it meanwhile: the
 * kernel holds the file's lock during an append, and takes it for a seek too. */

/* Others may append underneath, and the older a position is, the less it tells of a write. */
enum { FRESH_NS = 100000 };

/* The calling thread's last append. Only another request can move the position. */
static _Thread_local struct last_append {
    int fd;
    uint64_t turn;
    bool in_a_run; /* it came straight after another */
    int64_t position, asked_at;
} last = {.fd = -1};

/* The position of `fd`, at or near the file's end. */
static int64_t find_start(int fd)
{
    const struct last_append before = last;
    last = (struct last_append){.fd = fd, .turn = request_turn()};
    last.in_a_run = before.fd == fd && before.turn + 1 == last.turn;
    if (last.in_a_run && before.position > 0 && monotonic_ns() - before.asked_at < FRESH_NS)
        return before.position;
    return lseek(fd, 0, SEEK_END);
}

void append_look_ahead(void)
{
    if (!last.in_a_run || last.turn != request_turn())
        return;
    last.asked_at = monotonic_ns();
    /* If the descriptor has been closed since the reply, the run has ended, and this goes unused.
     */
    last.position = lseek(last.fd, 0, SEEK_CUR);
}

/* A kill can cut a write short, and others may have appended between the seek and the write. So the
 * length is that of the longest beginning of `bytes` that ends at the position. */
static ssize_t count_written(int fd, struct slice bytes, int64_t start)
{
    off_t end = lseek(fd, 0, SEEK_CUR);
    if (end < 0 || end == start)
        return end < 0 ? last_error() : 0;
    size_t most = MIN(bytes.size, (size_t)(end > start ? end - start : end));
    AUTO_CLOSE int reader = reopen(fd, O_RDONLY | O_NONBLOCK);
    AUTO_FREE char *tail = xcalloc(most + 1, 1);
    if (reader < 0 || pread_all(reader, tail, most, end - (off_t)most) != (ssize_t)most)
        return (ssize_t)most;
    for (size_t length = most; length > 0; length--)
        if (memcmp(tail + most - length, bytes.data, length) == 0)
            return (ssize_t)length;
    return (ssize_t)most; /* it has been overwritten since */
}

static struct slice rest_of(struct slice bytes, const struct append_note *note)
{
    return (struct slice){bytes.data + note->done, bytes.size - note->done};
}

ssize_t append_once(int fd, struct slice bytes, int sync_flags)
{
    struct append_note note = {.start = -1};
    if (request_recall(&note, sizeof note) && note.start >= 0) {
        ssize_t written = count_written(fd, rest_of(bytes, &note), note.start);
        if (written < 0)
            return written;
        note = (struct append_note){note.done + (size_t)written, -1};
        request_note(&note, sizeof note);
    }
    if (note.done > 0 && sync_flags && fsync(fd) < 0)
        return last_error();
    struct slice rest = rest_of(bytes, &note);
    if (rest.size == 0)
        return (ssize_t)note.done;
    note.start = find_start(fd);
    if (note.start < 0)
        return last_error();
    request_note(&note, sizeof note);
    ssize_t written =
        pwritev2(fd, &(struct iovec){(void *)rest.data, rest.size}, 1, -1, RWF_APPEND | sync_flags);
    return written < 0 && note.done == 0 ? last_error() : (ssize_t)note.done + MAX(written, 0);
}
