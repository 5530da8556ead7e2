/* Every layout that passes from one server to the next through shared memory. The next may be of a
 * later release, so each is made of fixed-width types from this file alone, and its size and
 * offsets are asserted below it.
 *
 * A number here never changes its meaning, and a list only grows at its end. So does a struct that
 * is alone in its region or is a record of a shared store, if zero is right for the new member. For
 * any other change, raise SHARED_STATE_VERSION: running mounts then have to be unmounted. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SIZE_IS(type, size) (sizeof(struct type) == (size))
#define AT(type, member, offset) (offsetof(struct type, member) == (offset))
#define ASSERT_LAYOUT(condition) _Static_assert(condition, "a running mount would be misread")

/* Raised when a server could misread what one of the last version left. */
enum { SHARED_STATE_VERSION = 1 };

/* Each starts at a multiple of REGION_SPACING. */
#define REGION_SPACING (INT64_C(64) << 30)
enum region {
    REGION_KEEPER,
    REGION_DAEMON,
    REGION_CONNECTION,
    REGION_REQUESTS,
    REGION_NODES,
    REGION_NAMES,
    REGION_HANDLES,
    REGION_LOCKS,
    REGION_SINK,
    REGION_CATALOG,
    REGION_ANNOUNCED,
    REGION_NOTIFICATIONS,
    REGION_PINS,
    REGION_UNDERNEATH,
};

enum { SHARED_PATH_SIZE = 4096 };

/* REGION_KEEPER: what the keeper and its server both know. */

enum phase {
    PHASE_STARTING,   /* nothing is mounted, and a server that ends is the last */
    PHASE_MOUNTED,    /* a new server takes over */
    PHASE_UNMOUNTING, /* a new server only finishes the sink's files */
    PHASE_FINISHED,   /* `status` is the outcome */
};

enum upgrade {
    UPGRADE_NONE,
    UPGRADE_ASKED, /* once the server has gone, the keeper turns into `program` */
    UPGRADE_TRIAL, /* it has, and no server of that program has served yet */
};

struct keeper_state {
    _Atomic int32_t phase, upgrade, status;
    _Atomic bool ending;       /* the mount is to end */
    _Atomic bool reload_asked; /* and no server has begun to */
    _Atomic bool serving;      /* the present server is, or has been */
    bool in_background;
    int32_t shared_fd, keeper;
    int32_t old_program; /* to go back to from a trial; or -1 */
    int32_t oom_score;   /* the adjustment that the mount was started with */
    int64_t restarts, restart_time;
    char restart_cause[1280];
    bool upgrade_failed; /* the last one did, for `upgrade_failure` */
    char upgrade_failure[1280];
    char failure[1024]; /* why the present server gave up, if it has said */
    char program[SHARED_PATH_SIZE];
    char mountpoint[SHARED_PATH_SIZE];
    bool server_quit;           /* the last one exited, and did not say why */
    _Atomic bool outlives_unit; /* systemd has restarted its unit, whose next run may adopt it */
    int32_t environment; /* for UPGRADE_ASKED: a file of settings that each end in NUL; or 0 */
};
ASSERT_LAYOUT(SIZE_IS(keeper_state, 11832) && AT(keeper_state, upgrade, 4) &&
              AT(keeper_state, status, 8) && AT(keeper_state, ending, 12) &&
              AT(keeper_state, reload_asked, 13) && AT(keeper_state, serving, 14) &&
              AT(keeper_state, in_background, 15) && AT(keeper_state, shared_fd, 16) &&
              AT(keeper_state, keeper, 20) && AT(keeper_state, old_program, 24) &&
              AT(keeper_state, oom_score, 28) && AT(keeper_state, restarts, 32) &&
              AT(keeper_state, restart_time, 40) && AT(keeper_state, restart_cause, 48) &&
              AT(keeper_state, upgrade_failed, 1328) && AT(keeper_state, upgrade_failure, 1329) &&
              AT(keeper_state, failure, 2609) && AT(keeper_state, program, 3633) &&
              AT(keeper_state, mountpoint, 7729) && AT(keeper_state, server_quit, 11825) &&
              AT(keeper_state, outlives_unit, 11826) && AT(keeper_state, environment, 11828));

/* REGION_DAEMON: what the server's wiring leaves to the next. */

enum { MOST_IN_FLIGHT = 2048 }; /* more than there can be threads */

/* A file that a thread is judging. */
struct in_flight_file {
    _Alignas(64) _Atomic uint64_t version; /* 0 if the slot is free */
    uint64_t file;
    _Atomic uint32_t crashes;
};
ASSERT_LAYOUT(SIZE_IS(in_flight_file, 64) && AT(in_flight_file, file, 8) &&
              AT(in_flight_file, crashes, 16));

struct in_flight {
    struct in_flight_file files[MOST_IN_FLIGHT];
};
ASSERT_LAYOUT(SIZE_IS(in_flight, 131072));

/* A descriptor is 0 until there is one. */
struct shared_state_folder {
    _Atomic int32_t directory, lock;
    _Atomic int32_t facts_saved;
};
ASSERT_LAYOUT(SIZE_IS(shared_state_folder, 12) && AT(shared_state_folder, lock, 4) &&
              AT(shared_state_folder, facts_saved, 8));

struct shared_control {
    int32_t is_spare;
    _Atomic int32_t listener; /* 0 until there is one */
};
ASSERT_LAYOUT(SIZE_IS(shared_control, 8) && AT(shared_control, listener, 4));

enum { MOST_CONNECTIONS = 128, EVENT_RING_SIZE = 32 * 1024 * 1024 };

struct follower_slot {
    _Atomic int32_t fd;        /* 0 if it is free */
    _Atomic uint64_t position; /* of the next line to send */
};
ASSERT_LAYOUT(SIZE_IS(follower_slot, 16) && AT(follower_slot, position, 8));

/* Positions count the bytes ever written to the ring. */
struct shared_followers {
    struct follower_slot slots[MOST_CONNECTIONS];
    _Atomic uint64_t end;
    char ring[EVENT_RING_SIZE];
};
ASSERT_LAYOUT(SIZE_IS(shared_followers, 33556488) && AT(shared_followers, end, 2048) &&
              AT(shared_followers, ring, 2056));

/* As JSON on one line, a file grows by six times at most. */
enum { KEPT_DOCUMENT_SIZE = 8 * 1024 * 1024 };

struct kept_config {
    char folder[SHARED_PATH_SIZE];
    char document[KEPT_DOCUMENT_SIZE];
};
ASSERT_LAYOUT(SIZE_IS(kept_config, 8392704) && AT(kept_config, document, 4096));

struct delivery_totals {
    int64_t delivered, failed;
};
ASSERT_LAYOUT(SIZE_IS(delivery_totals, 16) && AT(delivery_totals, failed, 8));

struct retention_totals {
    int64_t files, bytes, failures;
};
ASSERT_LAYOUT(SIZE_IS(retention_totals, 24) && AT(retention_totals, bytes, 8) &&
              AT(retention_totals, failures, 16));

enum { MOST_RECORD_COUNTS = 4096, LONGEST_SINK_NAME = 256, LONGEST_CAUSE = 200 };

/* What each sink has taken, and set aside for which cause. */
struct record_count {
    char sink[LONGEST_SINK_NAME]; /* empty for the top level */
    char cause[LONGEST_CAUSE];    /* empty for the sink as a whole */
    _Atomic int64_t records, late;
};
ASSERT_LAYOUT(SIZE_IS(record_count, 472) && AT(record_count, cause, 256) &&
              AT(record_count, records, 456) && AT(record_count, late, 464));

/* Starts zeroed. */
struct record_counts {
    _Atomic uint32_t count;
    struct record_count items[MOST_RECORD_COUNTS];
};
ASSERT_LAYOUT(SIZE_IS(record_counts, 1933320) && AT(record_counts, items, 8));

struct server_state {
    struct in_flight in_flight;
    int32_t source, state_format;
    char source_path[SHARED_PATH_SIZE], state_path[SHARED_PATH_SIZE];
    char config_path[SHARED_PATH_SIZE]; /* empty if there is no file */
    char zone[SHARED_PATH_SIZE];
    _Atomic int64_t rehearsal; /* the clock's time, or NEVER */
    _Atomic int64_t reloads, failed_reloads;
    struct shared_state_folder state;
    struct shared_control control;
    struct delivery_totals deliveries;
    struct shared_followers followers;
    /* One is in force, and the other is where the next is written. */
    _Atomic uint32_t in_force;
    struct kept_config configs[2];
    char reload_failure[1024]; /* the first mistake; empty after a good reload */
    struct record_counts record_counts;
    struct retention_totals retained;
};
ASSERT_LAYOUT(SIZE_IS(server_state, 52423808) && AT(server_state, source, 131072) &&
              AT(server_state, state_format, 131076) && AT(server_state, source_path, 131080) &&
              AT(server_state, state_path, 135176) && AT(server_state, config_path, 139272) &&
              AT(server_state, zone, 143368) && AT(server_state, rehearsal, 147464) &&
              AT(server_state, reloads, 147472) && AT(server_state, failed_reloads, 147480) &&
              AT(server_state, state, 147488) && AT(server_state, control, 147500) &&
              AT(server_state, deliveries, 147512) && AT(server_state, followers, 147528) &&
              AT(server_state, in_force, 33704016) && AT(server_state, configs, 33704020) &&
              AT(server_state, reload_failure, 50489428) &&
              AT(server_state, record_counts, 50490456) && AT(server_state, retained, 52423776));

/* REGION_CONNECTION: the link to the kernel. */

struct connection_slot {
    int32_t device;
    int32_t tether; /* for -o auto_unmount: fusermount3 acts once it is closed; else negative */
    _Atomic bool mounted;
    _Atomic bool closed; /* by an unmount, so `device` is no longer one */
    _Atomic bool agreed; /* the handshake is over, and what follows is valid */
    _Atomic bool passthrough;
    _Atomic int32_t last_backing_id;
    uint64_t greeting[64]; /* the kernel's first request */
    uint64_t mount_number;
};
ASSERT_LAYOUT(SIZE_IS(connection_slot, 536) && AT(connection_slot, tether, 4) &&
              AT(connection_slot, mounted, 8) && AT(connection_slot, closed, 9) &&
              AT(connection_slot, agreed, 10) && AT(connection_slot, passthrough, 11) &&
              AT(connection_slot, last_backing_id, 12) && AT(connection_slot, greeting, 16) &&
              AT(connection_slot, mount_number, 528));

/* REGION_REQUESTS: cells of CELL_SIZE. The first holds the head, and each other a request_slot and
 * then a request as the kernel gave it. */

enum { CELL_SIZE = 1024 * 1024 + 65536, OPCODES = 64, LARGEST_NOTE = 64, FATAL_FILES = 8 };

struct requests_head {
    _Atomic uint32_t last; /* the highest index so far */
    uint64_t turns;
    _Atomic uint64_t counts[OPCODES];
};
ASSERT_LAYOUT(SIZE_IS(requests_head, 528) && AT(requests_head, turns, 8) &&
              AT(requests_head, counts, 16));

struct fatal_file {
    uint32_t file, deaths; /* of servers that were judging it */
};
ASSERT_LAYOUT(SIZE_IS(fatal_file, 8) && AT(fatal_file, deaths, 4));

struct request_slot {
    uint64_t turn;            /* its place in the order of reading */
    _Atomic uint32_t crashes; /* of its own thread: a kill from outside counts against no request */
    _Atomic uint32_t excused_crashes; /* among those */
    _Atomic uint32_t note; /* 0 for none, else one more than its index; a new one takes the other */
    uint32_t trimmed;      /* some of its pages are absent */
    _Atomic uint32_t judging; /* stands for a file, or is 0 */
    struct fatal_file fatal_files[FATAL_FILES];
    _Atomic int32_t backing_id; /* the last that was registered for it, or 0 */
    uint32_t spare[8];
    uint64_t notes[2][LARGEST_NOTE / sizeof(uint64_t)];
};
ASSERT_LAYOUT(SIZE_IS(request_slot, 256) && AT(request_slot, crashes, 8) &&
              AT(request_slot, excused_crashes, 12) && AT(request_slot, note, 16) &&
              AT(request_slot, trimmed, 20) && AT(request_slot, judging, 24) &&
              AT(request_slot, fatal_files, 28) && AT(request_slot, backing_id, 92) &&
              AT(request_slot, spare, 96) && AT(request_slot, notes, 128));

/* A request's note is one of the next two, a bool, or for copy_file_range a uint64_t size. */

/* Of a request that takes a name from a file. */
struct removal_note {
    uint64_t device, inode; /* of the file that is removed or replaced, as are the next four */
    int64_t birth_ns;
    uint64_t node; /* 0 if there is none */
    uint32_t mode, links;
    uint64_t version; /* of the file that is removed or moved */
    uint64_t moved;   /* its node, in a rename */
};
ASSERT_LAYOUT(SIZE_IS(removal_note, 56) && AT(removal_note, inode, 8) &&
              AT(removal_note, birth_ns, 16) && AT(removal_note, node, 24) &&
              AT(removal_note, mode, 32) && AT(removal_note, links, 36) &&
              AT(removal_note, version, 40) && AT(removal_note, moved, 48));

/* Of an append in the mirror. */
struct append_note {
    uint64_t done;
    int64_t start; /* the position before the rest was tried; negative if it has not been */
};
ASSERT_LAYOUT(SIZE_IS(append_note, 16) && AT(append_note, start, 8));

/* REGION_NODES, REGION_NAMES, REGION_HANDLES and REGION_LOCKS: tables of slots. In place of slot 0
 * is the highest index so far. */

/* The first member of every slot. Odd while the slot is in use. */
typedef _Atomic uint32_t slot_generation;

/* An area is a part of the mount with operations of its own. Outboxes count up from the last. */
enum { AREA_MIRROR, AREA_SINK, AREA_FIRST_VIEW, AREA_OUTBOXES, AREA_FIRST_OUTBOX };

/* There are millions, so it is kept small. */
struct node_slot {
    slot_generation generation;
    _Atomic uint32_t address; /* 0 for a root, and in the sink */
    /* A hash of its device and inode number, or the number of a sink entry. */
    uint64_t file __attribute__((packed));
    uint32_t lookups; /* that the kernel has not forgotten */
    uint32_t birth;   /* a hash of its type and birth time */
    int32_t backing_id;
    _Atomic uint32_t reported; /* a stamp */
    _Atomic uint16_t area;
    _Atomic bool unlinked;
    bool decided; /* whether its opens use passthrough */
};
ASSERT_LAYOUT(SIZE_IS(node_slot, 36) && AT(node_slot, address, 4) && AT(node_slot, file, 8) &&
              AT(node_slot, lookups, 16) && AT(node_slot, birth, 20) &&
              AT(node_slot, backing_id, 24) && AT(node_slot, reported, 28) &&
              AT(node_slot, area, 32) && AT(node_slot, unlinked, 34) && AT(node_slot, decided, 35));

enum { NAME_PIECE_SIZE = 26 };

/* A long name goes on in further pieces. */
struct name_piece {
    slot_generation generation;
    uint32_t parent, next;
    uint16_t length; /* from here to the name's end */
    char text[NAME_PIECE_SIZE];
};
ASSERT_LAYOUT(SIZE_IS(name_piece, 40) && AT(name_piece, parent, 4) && AT(name_piece, next, 8) &&
              AT(name_piece, length, 12) && AT(name_piece, text, 14));

enum handle_kind { HANDLE_FILE = 1, HANDLE_DIRECTORY, HANDLE_SINK_FILE };

struct handle_slot {
    slot_generation generation;
    uint32_t kind; /* a handle_kind */
    uint64_t node; /* its id */
    uint64_t file; /* the same for all handles whose locks meet; in the sink, the entry's number */
    uint64_t opened_by; /* the request */
    uint64_t stream;    /* in the sink, the number of its handle there */
    int32_t fd;         /* in the sink, negative until it has been used for a lock */
    uint32_t uid, gid;  /* who opened it */
    bool writes, counts_reads;
};
ASSERT_LAYOUT(SIZE_IS(handle_slot, 56) && AT(handle_slot, kind, 4) && AT(handle_slot, node, 8) &&
              AT(handle_slot, file, 16) && AT(handle_slot, opened_by, 24) &&
              AT(handle_slot, stream, 32) && AT(handle_slot, fd, 40) && AT(handle_slot, uid, 44) &&
              AT(handle_slot, gid, 48) && AT(handle_slot, writes, 52) &&
              AT(handle_slot, counts_reads, 53));

/* One owner of record locks on one file. */
struct holder_slot {
    slot_generation generation;
    int32_t pid;
    uint64_t owner;
    uint64_t handle; /* the id of the one that it first locked through */
    uint64_t file;
    int32_t fd;
    uint32_t uid;
    bool writes;
};
ASSERT_LAYOUT(SIZE_IS(holder_slot, 48) && AT(holder_slot, pid, 4) && AT(holder_slot, owner, 8) &&
              AT(holder_slot, handle, 16) && AT(holder_slot, file, 24) && AT(holder_slot, fd, 32) &&
              AT(holder_slot, uid, 36) && AT(holder_slot, writes, 40));

/* A region that is a shared store holds a head, and then blocks. */

enum { SHARED_STORE_HEAD_SIZE = 4096, SHARED_STORE_COUNTERS = 16 };
/* In place of the size of a piece that is absent. */
#define NO_DATA UINT32_MAX

struct shared_key {
    uint64_t kind, id, part;
};
ASSERT_LAYOUT(SIZE_IS(shared_key, 24) && AT(shared_key, id, 8) && AT(shared_key, part, 16));

struct shared_store_balance {
    uint64_t serial; /* of the last block committed */
    int64_t counters[SHARED_STORE_COUNTERS];
};
ASSERT_LAYOUT(SIZE_IS(shared_store_balance, 136) && AT(shared_store_balance, counters, 8));

struct shared_store_head {
    _Atomic uint64_t used;    /* bytes of blocks */
    _Atomic uint64_t current; /* which balance */
    struct shared_store_balance balances[2];
};
ASSERT_LAYOUT(SIZE_IS(shared_store_head, 288) && AT(shared_store_head, current, 8) &&
              AT(shared_store_head, balances, 16));

enum step_action { STEP_PUT, STEP_DELETE, STEP_COUNT };

/* Followed by `size` bytes: pieces, each a 32-bit size, its bytes and a NUL. The first is fixed. */
struct shared_store_step {
    struct shared_key key;
    uint32_t action, size;
};
ASSERT_LAYOUT(SIZE_IS(shared_store_step, 32) && AT(shared_store_step, action, 24) &&
              AT(shared_store_step, size, 28));

struct shared_store_block {
    _Atomic uint64_t serial; /* 0 while it is free */
    uint64_t order;          /* of its size */
    struct shared_store_step step;
};
ASSERT_LAYOUT(SIZE_IS(shared_store_block, 48) && AT(shared_store_block, order, 8) &&
              AT(shared_store_block, step, 16));

/* REGION_SINK: a shared store, from which the next server goes on where this one died. Where it and
 * the disk differ, it is right: a write counts once its transaction is committed. */

/* With the id of its key, its fixed part, and its texts. One with no fixed part has one zero byte.
 */
enum sink_record_kind {
    SHARED_OUTPUT = 1,    /* an output; shared_output. From before its row until after it */
    SHARED_EXTENT = 2,    /* an output; shared_extent */
    SHARED_PARTITION = 3, /* an open output; shared_partition; its key. A whole file has neither */
    SHARED_AIM = 4,       /* a whole file that has been sent; shared_aim; as that says */
    SHARED_CONTRIBUTION = 5, /* a contributor, with an output as its part; shared_contribution */
    SHARED_WRITER = 6,   /* a writer; shared_writer; path, attributes, header, name of its input */
    SHARED_PROGRESS = 7, /* a writer; shared_progress */
    SHARED_PENDING = 8,  /* a writer, with a piece's index as its part; none; that piece */
    SHARED_WHOLE = 9,    /* a whole file; shared_whole; the cause for setting it aside */
    SHARED_NAME = 10,    /* an entry; shared_name; its name, a link's target */
    SHARED_ATTRIBUTES = 11, /* an entry; none; its attributes, packed */
    SHARED_CONTENT = 12,    /* an entry; shared_content */
    SHARED_HANDLE = 13,     /* a handle; shared_handle; its path */
    SHARED_JOURNAL_END =
        14, /* a writer; shared_journal_end; the cause for setting the rest aside */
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

struct shared_owner {
    uint32_t uid, gid, mode;
};
ASSERT_LAYOUT(SIZE_IS(shared_owner, 12) && AT(shared_owner, gid, 4) && AT(shared_owner, mode, 8));

struct shared_output {
    struct shared_owner owner;
    uint32_t spender;
};
ASSERT_LAYOUT(SIZE_IS(shared_output, 16) && AT(shared_output, spender, 12));

/* An output's committed bytes. */
struct shared_extent {
    int64_t size, records;
    uint8_t mid_line;
    int64_t deadline, closes; /* while it is open; for a whole file, the first is when it began */
    int64_t began;            /* when it got its first record; 0 if that is not known */
};
ASSERT_LAYOUT(SIZE_IS(shared_extent, 48) && AT(shared_extent, records, 8) &&
              AT(shared_extent, mid_line, 16) && AT(shared_extent, deadline, 24) &&
              AT(shared_extent, closes, 32) && AT(shared_extent, began, 40));

struct shared_partition {
    uint64_t hash;
    struct shared_owner owner;
};
ASSERT_LAYOUT(SIZE_IS(shared_partition, 24) && AT(shared_partition, owner, 8));

enum aim_compression { AIM_PLAIN = 0, AIM_GZIP = 1, AIM_ZSTD = 2 };

/* With its destination, final directory, name, other name and label. */
struct shared_aim {
    int32_t compression;
};
ASSERT_LAYOUT(SIZE_IS(shared_aim, 4));

struct shared_contribution {
    uint32_t of_writer;
    uint32_t writers_ever; /* of its output, then */
};
ASSERT_LAYOUT(SIZE_IS(shared_contribution, 8) && AT(shared_contribution, writers_ever, 4));

struct shared_writer {
    uint64_t file;
    int64_t input_size; /* as in struct stored_input */
    struct shared_owner owner;
    uint32_t user;
    uint8_t appends;
};
ASSERT_LAYOUT(SIZE_IS(shared_writer, 40) && AT(shared_writer, input_size, 8) &&
              AT(shared_writer, owner, 16) && AT(shared_writer, user, 28) &&
              AT(shared_writer, appends, 32));

/* Of a writer's unfinished record. */
struct pending_pieces {
    uint64_t count, last_start, size;
};
ASSERT_LAYOUT(SIZE_IS(pending_pieces, 24) && AT(pending_pieces, last_start, 8) &&
              AT(pending_pieces, size, 16));

/* The same as the flags of a held row. */
enum progress_flags {
    PROGRESS_DURABLE = 1,
    PROGRESS_OVERSIZED = 2,
    PROGRESS_MID_LINE = 4,
    PROGRESS_HEADER_UNUSED = 8,
    PROGRESS_JOURNAL = 16,
    PROGRESS_IN_ARRAY = 32,
    PROGRESS_PACKED = 64,
};

struct shared_progress {
    struct pending_pieces pieces;
    uint64_t stored, durable;
    int64_t position; /* in its input */
    uint64_t flags;
    int64_t held_since; /* the last write, while it holds whole lines */
    int64_t seen;
    uint64_t routed_text; /* as in a held row */
};
ASSERT_LAYOUT(SIZE_IS(shared_progress, 80) && AT(shared_progress, stored, 24) &&
              AT(shared_progress, durable, 32) && AT(shared_progress, position, 40) &&
              AT(shared_progress, flags, 48) && AT(shared_progress, held_since, 56) &&
              AT(shared_progress, seen, 64) && AT(shared_progress, routed_text, 72));

struct shared_whole {
    int64_t failed_at;
    uint8_t staged;
    int64_t start, filled; /* these four as in struct whole_file */
    uint8_t is_grown, is_mapped;
};
ASSERT_LAYOUT(SIZE_IS(shared_whole, 40) && AT(shared_whole, staged, 8) &&
              AT(shared_whole, start, 16) && AT(shared_whole, filled, 24) &&
              AT(shared_whole, is_grown, 32) && AT(shared_whole, is_mapped, 33));

struct shared_name {
    uint64_t parent; /* 0 for the root, and once removed */
    uint64_t made_by;
    struct shared_owner owner;
    uint32_t maker, last_writer;
    uint32_t concealed;
    uint8_t removed;
    uint64_t file;    /* the entry that it is a further name of, or 0 */
    int64_t birth_ns; /* 0 if it is not known */
};
ASSERT_LAYOUT(SIZE_IS(shared_name, 64) && AT(shared_name, made_by, 8) &&
              AT(shared_name, owner, 16) && AT(shared_name, maker, 28) &&
              AT(shared_name, last_writer, 32) && AT(shared_name, concealed, 36) &&
              AT(shared_name, removed, 40) && AT(shared_name, file, 48) &&
              AT(shared_name, birth_ns, 56));

struct last_write {
    uint64_t request, handle;
};
ASSERT_LAYOUT(SIZE_IS(last_write, 16) && AT(last_write, handle, 8));

/* Whether a file is one that a logger keeps for itself. */
enum bookkeeping { BOOKKEEPING_NO = 0, BOOKKEEPING_MAYBE = 1, BOOKKEEPING_YES = 2 };

/* What an entry's own lock guards. */
struct shared_content {
    int64_t size, accessed_ns, modified_ns, changed_ns;
    uint64_t whole; /* the key of its whole file, or 0 */
    struct last_write last_write;
    int64_t expires; /* INT64_MAX while it is open */
    uint8_t streaming;
    uint64_t bookkeeping;
};
ASSERT_LAYOUT(SIZE_IS(shared_content, 80) && AT(shared_content, accessed_ns, 8) &&
              AT(shared_content, modified_ns, 16) && AT(shared_content, changed_ns, 24) &&
              AT(shared_content, whole, 32) && AT(shared_content, last_write, 40) &&
              AT(shared_content, expires, 56) && AT(shared_content, streaming, 64) &&
              AT(shared_content, bookkeeping, 72));

enum { MOST_PROCESSES_NOTED = 16 };

struct shared_handle {
    uint64_t entry, writer, whole; /* their numbers, or 0; filled in before it is committed */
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
    uint8_t continues; /* it neither replaces the file nor has O_APPEND, and began at the end */
    uint8_t exclusive; /* it was opened with O_EXCL */
    uint8_t sized;     /* it continued, and then the file was truncated to the size that it had */
    uint8_t unused[2]; /* so that two can be compared as bytes */
    /* For each of `processes`, its id if it has closed a descriptor since it last wrote. */
    int32_t closed_as[MOST_PROCESSES_NOTED];
};
ASSERT_LAYOUT(SIZE_IS(shared_handle, 256) && AT(shared_handle, writer, 8) &&
              AT(shared_handle, whole, 16) && AT(shared_handle, position, 24) &&
              AT(shared_handle, written_by, 32) && AT(shared_handle, processes, 40) &&
              AT(shared_handle, next_process, 168) && AT(shared_handle, user, 172) &&
              AT(shared_handle, opener, 176) && AT(shared_handle, writes, 180) &&
              AT(shared_handle, appends, 181) && AT(shared_handle, fresh, 182) &&
              AT(shared_handle, closed, 183) && AT(shared_handle, unknown_writer, 184) &&
              AT(shared_handle, opener_killed, 185) && AT(shared_handle, writer_killed, 186) &&
              AT(shared_handle, continues, 187) && AT(shared_handle, exclusive, 188) &&
              AT(shared_handle, sized, 189) && AT(shared_handle, unused, 190) &&
              AT(shared_handle, closed_as, 192));

/* From a journal's close on, since its handle's record goes then. */
struct shared_journal_end {
    uint64_t copy; /* the key of the whole file that gets its rest, or 0 */
};
ASSERT_LAYOUT(SIZE_IS(shared_journal_end, 8));

/* REGION_CATALOG: a shared store. */

enum catalog_record_kind {
    SHARED_UNSAVED_ROW,      /* by the file's inode number, and a hash of the rest of its id */
    SHARED_FILE_CRASHES = 3, /* by a hash of the file's id */
};

enum catalog_counter { COUNTER_COMMANDS_SUCCEEDED, COUNTER_COMMANDS_FAILED };

/* A row of state/catalog_rows.h that the database does not have yet. */
struct unsaved_row {
    uint64_t gone;
    uint64_t device, inode;
    int64_t birth_ns;
    uint64_t generation;
    int64_t offset;
    uint32_t samples, tail;
    int64_t read_at, size, modified_ns, changed_ns, published_size;
    uint64_t handled, place;
    uint32_t stamp, content, override;
};
ASSERT_LAYOUT(SIZE_IS(unsaved_row, 128) && AT(unsaved_row, device, 8) &&
              AT(unsaved_row, inode, 16) && AT(unsaved_row, birth_ns, 24) &&
              AT(unsaved_row, generation, 32) && AT(unsaved_row, offset, 40) &&
              AT(unsaved_row, samples, 48) && AT(unsaved_row, tail, 52) &&
              AT(unsaved_row, read_at, 56) && AT(unsaved_row, size, 64) &&
              AT(unsaved_row, modified_ns, 72) && AT(unsaved_row, changed_ns, 80) &&
              AT(unsaved_row, published_size, 88) && AT(unsaved_row, handled, 96) &&
              AT(unsaved_row, place, 104) && AT(unsaved_row, stamp, 112) &&
              AT(unsaved_row, content, 116) && AT(unsaved_row, override, 120));

/* How many servers a file has crashed while it was judged. */
struct file_crashes {
    uint64_t count, version; /* the one that crashed last */
    int64_t crashed_at;      /* monotonic */
};
ASSERT_LAYOUT(SIZE_IS(file_crashes, 24) && AT(file_crashes, version, 8) &&
              AT(file_crashes, crashed_at, 16));

/* REGION_ANNOUNCED: an array of what the watcher has last said of each path. */

/* Free while its value is 0. The first has the highest index so far as its value. */
struct announced_slot {
    _Atomic uint64_t key, value;
};
ASSERT_LAYOUT(SIZE_IS(announced_slot, 16) && AT(announced_slot, value, 8));

/* REGION_NOTIFICATIONS: a shared store of the inotify events that are yet to be raised. */

/* The kinds of its records, whose ids count up. Directories go first. */
enum { NOTIFY_DIRECTORIES, NOTIFY_FILES, NOTIFY_QUEUES };

enum notify_scope { IN_THE_MIRROR, IN_COMPLETED, IN_AN_OUTBOX, IN_EVERY_VIEW };

/* Its texts are the path and the consumer. */
struct shared_notification {
    int64_t due;
    uint32_t scope, departs;
};
ASSERT_LAYOUT(SIZE_IS(shared_notification, 16) && AT(shared_notification, scope, 8) &&
              AT(shared_notification, departs, 12));

/* REGION_PINS: the descriptors that keep owed files within reach, by their numbers. */

enum { SHARED_PINS = 1 << 20 };

struct shared_pin {
    _Atomic int64_t serial; /* of its row; 0 if this descriptor is no pin */
    uint64_t file;
    int32_t directory; /* a descriptor, or -1 */
};
ASSERT_LAYOUT(SIZE_IS(shared_pin, 24) && AT(shared_pin, file, 8) && AT(shared_pin, directory, 16));

struct shared_pins {
    int32_t end; /* no pin has had this number, or a higher one */
    struct shared_pin of[SHARED_PINS];
};
ASSERT_LAYOUT(AT(shared_pins, of, 8));

/* REGION_UNDERNEATH: the descriptors of files in the sink underneath, by their numbers. */

enum { SHARED_FOLLOWED = 1 << 20 };

struct shared_followed {
    _Atomic int32_t end;                          /* none has had this number, or a higher one */
    _Atomic uint64_t identities[SHARED_FOLLOWED]; /* 0 for any other descriptor */
};
ASSERT_LAYOUT(AT(shared_followed, identities, 8));
