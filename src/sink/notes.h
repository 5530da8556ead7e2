/* All that the sink keeps in shared memory, so that the next server can go on where this one died.
 * Where the ledger and the disk differ, the ledger is right: a write counts once its change is
 * committed. The next release reads these, so lists and structs only ever grow at their ends. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* With the id of its key, its fixed part, and its texts. One with no fixed part has one zero byte.
 */
enum note_kind {
    NOTE_OUTPUT = 1,       /* an output; output_note. From before its row until after it */
    NOTE_EXTENT = 2,       /* an output; extent_note */
    NOTE_PARTITION = 3,    /* an open output; partition_note; its key. A whole file has neither */
    NOTE_AIM = 4,          /* a whole file that has been sent; aim_note; as that says */
    NOTE_CONTRIBUTION = 5, /* a contributor, with an output as its part; contribution_note */
    NOTE_WRITER = 6,       /* a writer; writer_note; path, attributes, header, name of its input */
    NOTE_PROGRESS = 7,     /* a writer; progress_note */
    NOTE_PENDING = 8,      /* a writer, with a piece's index as its part; none; that piece */
    NOTE_WHOLE = 9,        /* a whole file; whole_note; the cause for setting it aside */
    NOTE_NAME = 10,        /* an entry; name_note; its name */
    NOTE_ATTRIBUTES = 11,  /* an entry; none; its attributes, packed */
    NOTE_CONTENT = 12,     /* an entry; content_note */
    NOTE_HANDLE = 13,      /* a handle; handle_note; its path */
    NOTE_JOURNAL_END = 14, /* a writer; journal_end_note; the cause for setting the rest aside */
};

enum sink_counter {
    COUNT_RECORDS = 0,
    COUNT_BYTES = 1,
    COUNT_LATE = 2,
    COUNT_ERRORS = 3,
    COUNT_PUBLISHED = 4,
    COUNT_LOST = 5,
    COUNT_CLOSED_EARLY = 6,
    COUNT_STRANDED = 7,
    COUNT_NUMBERS = 8, /* the highest that may have been given out */
    COUNT_SKIPPED = 9,
};

struct owner_note {
    uint32_t uid, gid, mode;
};

struct output_note {
    struct owner_note owner;
    uint32_t spender;
};

/* An output's committed bytes. */
struct extent_note {
    int64_t size, records;
    uint8_t mid_line;
    int64_t deadline, closes; /* while it is open; for a whole file, the first is when it began */
};

struct partition_note {
    uint64_t hash;
    struct owner_note owner;
};

enum aim_compression { AIM_PLAIN = 0, AIM_GZIP = 1, AIM_ZSTD = 2 };

/* With its destination, final directory, name, other name and label. */
struct aim_note {
    int32_t compression;
};

struct contribution_note {
    uint32_t of_writer;
    uint32_t writers_ever; /* of its output, then */
};

struct writer_note {
    uint64_t file;
    int64_t input_size; /* as in struct stored_input */
    struct owner_note owner;
    uint32_t user;
    uint8_t appends;
};

/* Of a writer's unfinished record. */
struct pending_pieces {
    uint64_t count, last_start, size;
};

/* The same as the flags of a held row. */
enum progress_flags {
    PROGRESS_DURABLE = 1,
    PROGRESS_OVERSIZED = 2,
    PROGRESS_MID_LINE = 4,
    PROGRESS_HEADER_UNUSED = 8,
    PROGRESS_JOURNAL = 16,
    PROGRESS_IN_ARRAY = 32,
};

struct progress_note {
    struct pending_pieces pieces;
    uint64_t stored, durable;
    int64_t position; /* in its input */
    uint64_t flags;
    int64_t held_since; /* the last write, while it holds whole lines */
    int64_t seen;
};

struct whole_note {
    int64_t failed_at;
    uint8_t staged;
};

struct name_note {
    uint64_t parent; /* 0 for the root, and once removed */
    uint64_t made_by;
    struct owner_note owner;
    uint32_t maker, last_writer;
    uint32_t concealed;
    uint8_t removed;
};

struct last_write {
    uint64_t request, handle;
};

/* What an entry's own lock guards. */
struct content_note {
    int64_t size, accessed_ns, modified_ns, changed_ns;
    uint64_t whole; /* the key of its whole file, or 0 */
    struct last_write last_write;
    int64_t expires; /* INT64_MAX while it is open */
    uint8_t streaming;
};

enum { MOST_PROCESSES_NOTED = 16 };

struct handle_note {
    uint64_t entry, writer, whole; /* their numbers, or 0; filled in for noting */
    int64_t position;              /* with a journal: how much of that the entry's size has */
    uint64_t written_by;           /* its last request, once another handle has written since */
    uint64_t processes[MOST_PROCESSES_NOTED]; /* the latest that wrote through it */
    uint32_t next_process;
    uint32_t user;
    int32_t opener;
    uint8_t writes, appends;
    uint8_t fresh;          /* it made or emptied the file, and nothing has been written since */
    uint8_t closed;         /* the last thing it saw was a close */
    uint8_t unknown_writer; /* a write came from no process in particular */
    uint8_t opener_killed;  /* and nothing has been written since */
    uint8_t writer_killed;  /* with a journal: it is a whole file, and will be set aside */
    uint8_t unused[5];      /* so that two can be compared as bytes */
    /* For each of `processes`, its id if it has closed a descriptor since it last wrote. */
    int32_t closed_as[MOST_PROCESSES_NOTED];
};

/* From a journal's close on, since its handle's note goes then. */
struct journal_end_note {
    uint64_t copy; /* the key of the whole file that gets its rest, or 0 */
};

enum { MOST_RECORD_COUNTS = 4096, LONGEST_SINK_NAME = 256, LONGEST_CAUSE = 200 };

/* These two are no notes, and are changed in place. */
struct record_count {
    char sink[LONGEST_SINK_NAME]; /* empty for the top level */
    char cause[LONGEST_CAUSE];    /* empty for the sink as a whole */
    _Atomic int64_t records, late;
};

/* Starts zeroed. */
struct scores {
    _Atomic uint32_t count;
    struct record_count items[MOST_RECORD_COUNTS];
};

#define SINK_SIZE(type, size) _Static_assert(sizeof(struct type) == (size), #type)
#define SINK_OFFSET(type, member, offset)                                                          \
    _Static_assert(offsetof(struct type, member) == (offset), #type "." #member)

SINK_SIZE(owner_note, 12);
SINK_OFFSET(owner_note, uid, 0);
SINK_OFFSET(owner_note, gid, 4);
SINK_OFFSET(owner_note, mode, 8);

SINK_SIZE(output_note, 16);
SINK_OFFSET(output_note, owner, 0);
SINK_OFFSET(output_note, spender, 12);

SINK_SIZE(extent_note, 40);
SINK_OFFSET(extent_note, size, 0);
SINK_OFFSET(extent_note, records, 8);
SINK_OFFSET(extent_note, mid_line, 16);
SINK_OFFSET(extent_note, deadline, 24);
SINK_OFFSET(extent_note, closes, 32);

SINK_SIZE(partition_note, 24);
SINK_OFFSET(partition_note, hash, 0);
SINK_OFFSET(partition_note, owner, 8);

SINK_SIZE(aim_note, 4);
SINK_OFFSET(aim_note, compression, 0);

SINK_SIZE(contribution_note, 8);
SINK_OFFSET(contribution_note, of_writer, 0);
SINK_OFFSET(contribution_note, writers_ever, 4);

SINK_SIZE(writer_note, 40);
SINK_OFFSET(writer_note, file, 0);
SINK_OFFSET(writer_note, input_size, 8);
SINK_OFFSET(writer_note, owner, 16);
SINK_OFFSET(writer_note, user, 28);
SINK_OFFSET(writer_note, appends, 32);

SINK_SIZE(pending_pieces, 24);
SINK_OFFSET(pending_pieces, count, 0);
SINK_OFFSET(pending_pieces, last_start, 8);
SINK_OFFSET(pending_pieces, size, 16);

SINK_SIZE(progress_note, 72);
SINK_OFFSET(progress_note, pieces, 0);
SINK_OFFSET(progress_note, stored, 24);
SINK_OFFSET(progress_note, durable, 32);
SINK_OFFSET(progress_note, position, 40);
SINK_OFFSET(progress_note, flags, 48);
SINK_OFFSET(progress_note, held_since, 56);
SINK_OFFSET(progress_note, seen, 64);

SINK_SIZE(whole_note, 16);
SINK_OFFSET(whole_note, failed_at, 0);
SINK_OFFSET(whole_note, staged, 8);

SINK_SIZE(name_note, 48);
SINK_OFFSET(name_note, parent, 0);
SINK_OFFSET(name_note, made_by, 8);
SINK_OFFSET(name_note, owner, 16);
SINK_OFFSET(name_note, maker, 28);
SINK_OFFSET(name_note, last_writer, 32);
SINK_OFFSET(name_note, concealed, 36);
SINK_OFFSET(name_note, removed, 40);

SINK_SIZE(last_write, 16);
SINK_OFFSET(last_write, request, 0);
SINK_OFFSET(last_write, handle, 8);

SINK_SIZE(content_note, 72);
SINK_OFFSET(content_note, size, 0);
SINK_OFFSET(content_note, accessed_ns, 8);
SINK_OFFSET(content_note, modified_ns, 16);
SINK_OFFSET(content_note, changed_ns, 24);
SINK_OFFSET(content_note, whole, 32);
SINK_OFFSET(content_note, last_write, 40);
SINK_OFFSET(content_note, expires, 56);
SINK_OFFSET(content_note, streaming, 64);

SINK_SIZE(handle_note, 256);
SINK_OFFSET(handle_note, entry, 0);
SINK_OFFSET(handle_note, writer, 8);
SINK_OFFSET(handle_note, whole, 16);
SINK_OFFSET(handle_note, position, 24);
SINK_OFFSET(handle_note, written_by, 32);
SINK_OFFSET(handle_note, processes, 40);
SINK_OFFSET(handle_note, next_process, 168);
SINK_OFFSET(handle_note, user, 172);
SINK_OFFSET(handle_note, opener, 176);
SINK_OFFSET(handle_note, writes, 180);
SINK_OFFSET(handle_note, appends, 181);
SINK_OFFSET(handle_note, fresh, 182);
SINK_OFFSET(handle_note, closed, 183);
SINK_OFFSET(handle_note, unknown_writer, 184);
SINK_OFFSET(handle_note, opener_killed, 185);
SINK_OFFSET(handle_note, writer_killed, 186);
SINK_OFFSET(handle_note, unused, 187);
SINK_OFFSET(handle_note, closed_as, 192);

SINK_SIZE(journal_end_note, 8);
SINK_OFFSET(journal_end_note, copy, 0);

SINK_SIZE(record_count, 472);
SINK_OFFSET(record_count, sink, 0);
SINK_OFFSET(record_count, cause, 256);
SINK_OFFSET(record_count, records, 456);
SINK_OFFSET(record_count, late, 464);

SINK_SIZE(scores, 1933320);
SINK_OFFSET(scores, count, 0);
SINK_OFFSET(scores, items, 8);
