/* A writer as its own files see it, and no other. They call in this order: revival.c, sources.c,
 * writer.c, round.c, holding.c. All but writer_allocate need its lock, once another thread can know
 * of it. */
#pragma once

#include "os/allowance.h"
#include "os/thread.h"
#include "sink/route/courier.h"
#include "sink/stream/backlog_file.h"
#include "sink/stream/pending.h"
#include "sink/stream/reminders.h"
#include "sink/stream/splitter.h"
#include "sink/stream/writer.h"

#define QUOTED_CELL_PATIENCE MINUTE

struct writers {
    struct routes *routes;
    struct database *database;
    struct ledger *ledger;
    struct clock *clock;
    struct reminders *reminders;
    struct allowance *unfinished;
    _Atomic int64_t spare_memory;
};

/* With its path, attributes, header and backlog. */
struct writer_note {
    uint64_t file;
    int64_t backlog_size;
    struct owner owner;
    uid_t user;
    bool appends;
};

struct progress_note {
    struct pending_pieces pieces;
    uint64_t stored, durable;
    int64_t position;
    uint64_t flags;     /* of a held row */
    int64_t held_since; /* the last write, while it holds whole lines */
    int64_t seen;
};

struct writer {
    struct writers *writers;
    uint64_t number;
    atomic_uint references; /* a reminder that is set has one */
    struct reminder reminder;
    pthread_mutex_t lock; /* for what follows */
    struct courier *courier;
    struct splitter splitter;
    bool closed, waits;
    bool cut_short;        /* its program did not close it, so an unfinished line is no record */
    struct buffer pending; /* accepted, and not a whole record yet */
    /* The start of `pending` is in the database too: its whole lines, and what was fsynced. */
    size_t stored;
    size_t durable; /* how many of those bytes must outlast a power cut */
    /* Or `pending` is what has been read of this file in the spool, from `position`. */
    char *backlog;
    int64_t position, backlog_size;
    /* Or that file is a journal, which has been looked at up to `seen`, and `pending` is empty. */
    bool journaled;
    struct journal_file *journal;
    int64_t seen;
    bool owes_sync; /* of the database, before the journal may let go of what was durable in it */
    int64_t charged, spare; /* bytes of memory: that it cannot do without, and that it can */
    /* What the ledger has. */
    struct progress_note progress;
    uint64_t noted_header;
    bool noted;
};

/* What the database is to hold for a writer. */
struct holding {
    const struct writer *writer;
    const struct splitter *splitter;
    struct slice bytes;
    size_t stored; /* how many of them it has already */
    int64_t position;
    bool durable;
};

/* holding.c */
unsigned holding_flags(const struct holding *holding);
void writer_note_origin(const struct writer *writer, struct change *change);
/* Notes all of it, between writes. */
void writer_note_all(struct writer *writer);
/* Inside a transaction. */
int holding_save(void *context);
/* A staged file is synced before it is routed, and is the only durable copy until then. */
bool writer_is_staged(const struct writer *writer);
/* The database may be a write ahead of the ledger. */
int writer_rewrite_row(void *context);
int writer_store_pending(struct writer *writer);
/* A journal may be routed by the next mount, which has only the row. */
int writer_save_origin(struct writer *writer);
int writer_set_routed(struct writer *writer, int64_t routed);

/* round.c */
void writer_wait_until(struct writer *writer, int64_t when);
void writer_await_rest(struct writer *writer, int64_t now, bool same_record);
int writer_process_with(struct writer *writer, struct slice bytes, enum stream_end end, int64_t now,
                        struct change *change);
int writer_process_journal(struct writer *writer, int64_t until, enum stream_end end, int64_t now);
int writer_process(struct writer *writer, struct slice bytes, enum stream_end end);

/* writer.c */
struct writer *writer_allocate(struct writers *writers, const struct origin *origin,
                               uint64_t number);
