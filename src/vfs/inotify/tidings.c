#include "vfs/inotify/tidings.h"

#include "os/ledger.h"
#include "os/log.h"
#include "os/now.h"
#include "os/thread.h"

enum {
    MOST_WAITING = 100000, /* six times what the kernel queues for a reader */
    /* A program that hears of a directory has this long to watch it, before it hears of files. */
    GRACE_MS = 250,
};

/* The kinds of notes, whose ids count up. Directories go first. */
enum { DIRECTORIES, FILES, QUEUES };

struct tiding_note {
    int64_t due;
    uint32_t place, departs;
};

struct tidings {
    struct ledger *ledger;
    pthread_mutex_t lock; /* for what follows */
    pthread_cond_t changed;
    uint64_t first[QUEUES], end[QUEUES];
    int64_t grace_ends;
    struct log_limit overflows;
    bool stopped;
};

struct tidings *tidings_open(void)
{
    struct tidings *tidings = NEW(struct tidings);
    tidings->ledger = ledger_open(REGION_TIDINGS);
    mutex_init(&tidings->lock);
    condition_init(&tidings->changed);
    for (unsigned queue = 0; queue < QUEUES; queue++) {
        AUTO_NOTE_KEYS struct note_keys keys = ledger_list(tidings->ledger, queue);
        tidings->first[queue] = keys.count ? keys.items[0].id : 0;
        tidings->end[queue] = tidings->first[queue] + keys.count;
    }
    return tidings;
}

void tidings_close(struct tidings *tidings)
{
    ledger_close(tidings->ledger);
    free(tidings);
}

static unsigned queue_of(const struct tiding *tiding)
{
    return tiding->is_directory ? DIRECTORIES : FILES;
}

void tidings_add(struct tidings *tidings, const struct tiding *tiding)
{
    unsigned queue = queue_of(tiding);
    AUTO_CHANGE struct change change = {0};
    GUARD(&tidings->lock);
    if (tidings->stopped)
        return;
    if (tidings->end[queue] - tidings->first[queue] >= MOST_WAITING) {
        log_limited(&tidings->overflows, "over %d inotify events are waiting, so %s gets none",
                    MOST_WAITING, tiding->path);
        return;
    }
    if (tiding->is_directory && !tiding->departs)
        tidings->grace_ends = monotonic_ms() + GRACE_MS;
    const struct tiding_note note = {tiding->is_directory ? 0 : tidings->grace_ends, tiding->place,
                                     tiding->departs};
    CHANGE_PUT_WITH(&change, ((struct note_key){queue, tidings->end[queue]++, 0}), &note,
                    slice_of(tiding->path), slice_of(tiding->consumer ? tiding->consumer : ""));
    ledger_commit(tidings->ledger, &change);
    condition_signal(&tidings->changed);
}

/* When it is due; NEVER if there is none. */
static int64_t read_first(struct tidings *tidings, struct tiding *tiding)
{
    for (unsigned queue = 0; queue < QUEUES; queue++) {
        struct tiding_note fixed;
        struct note note;
        if (!LEDGER_READ(tidings->ledger, ((struct note_key){queue, tidings->first[queue], 0}),
                         &fixed, &note))
            continue;
        *tiding =
            (struct tiding){fixed.place,        queue == DIRECTORIES,
                            fixed.departs,      note.texts[0].data,
                            note.texts[1].data, tidings->end[queue] - tidings->first[queue] - 1};
        return fixed.due;
    }
    return NEVER;
}

bool tidings_await(struct tidings *tidings, struct tiding *tiding)
{
    GUARD(&tidings->lock);
    for (int64_t due; !tidings->stopped && (due = read_first(tidings, tiding)) > monotonic_ms();)
        (void)condition_wait_until(&tidings->changed, &tidings->lock, due);
    return !tidings->stopped;
}

void tidings_done(struct tidings *tidings, const struct tiding *tiding)
{
    unsigned queue = queue_of(tiding);
    GUARD(&tidings->lock);
    ledger_delete(tidings->ledger, (struct note_key){queue, tidings->first[queue]++, 0});
}

void tidings_stop(struct tidings *tidings)
{
    GUARD(&tidings->lock);
    tidings->stopped = true;
    condition_signal(&tidings->changed);
}
