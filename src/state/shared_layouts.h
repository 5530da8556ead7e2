/* Every layout that passes from one server to the next through shared memory. The next may be of a
 * later release, so each is made of fixed-width types from this file alone, and its size and
 * offsets are asserted below it.
 *
 * A number here never changes its meaning, and a list only grows at its end. So does a struct that
 * is alone in its region or is a note, if zero is right for the new member. For any other change,
 * raise ESTATE_VERSION: running mounts then have to be unmounted. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SIZE_IS(type, size) (sizeof(struct type) == (size))
#define AT(type, member, offset) (offsetof(struct type, member) == (offset))
#define ASSERT_LAYOUT(condition) _Static_assert(condition, "a running mount would be misread")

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

struct pact {
    _Atomic int32_t phase, upgrade, status;
    _Atomic bool ending;       /* the mount is to end */
    _Atomic bool reload_asked; /* and no server has begun to */
    _Atomic bool serving;      /* the present server is, or has been */
    bool in_background;
    int32_t estate, keeper;
    int32_t old_program; /* to go back to from a trial; or -1 */
    int32_t oom_score;   /* the adjustment that the mount was started with */
    int64_t restarts, restart_time;
    char restart_cause[1280];
    bool upgrade_failed; /* the last one did, for `upgrade_failure` */
    char upgrade_failure[1280];
    char failure[1024]; /* why the present server gave up, if it has said */
    char program[SHARED_PATH_SIZE];
    char mountpoint[SHARED_PATH_SIZE];
    bool server_quit; /* the last one exited, and did not say why */
};
ASSERT_LAYOUT(SIZE_IS(pact, 11832) && AT(pact, upgrade, 4) && AT(pact, status, 8) &&
              AT(pact, ending, 12) && AT(pact, reload_asked, 13) && AT(pact, serving, 14) &&
              AT(pact, in_background, 15) && AT(pact, estate, 16) && AT(pact, keeper, 20) &&
              AT(pact, old_program, 24) && AT(pact, oom_score, 28) && AT(pact, restarts, 32) &&
              AT(pact, restart_time, 40) && AT(pact, restart_cause, 48) &&
              AT(pact, upgrade_failed, 1328) && AT(pact, upgrade_failure, 1329) &&
              AT(pact, failure, 2609) && AT(pact, program, 3633) && AT(pact, mountpoint, 7729) &&
              AT(pact, server_quit, 11825));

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

struct docket {
    struct in_flight_file files[MOST_IN_FLIGHT];
};
ASSERT_LAYOUT(SIZE_IS(docket, 131072));

/* A descriptor is 0 until there is one. */
struct state_legacy {
    _Atomic int32_t directory, lock;
    _Atomic int32_t facts_saved;
};
ASSERT_LAYOUT(SIZE_IS(state_legacy, 12) && AT(state_legacy, lock, 4) &&
              AT(state_legacy, facts_saved, 8));

struct control_legacy {
    int32_t is_spare;
    _Atomic int32_t listener; /* 0 until there is one */
};
ASSERT_LAYOUT(SIZE_IS(control_legacy, 8) && AT(control_legacy, listener, 4));

enum { MOST_CONNECTIONS = 128, EVENT_RING_SIZE = 32 * 1024 * 1024 };

struct follower_slot {
    _Atomic int32_t fd;        /* 0 if it is free */
    _Atomic uint64_t position; /* of the next line to send */
};
ASSERT_LAYOUT(SIZE_IS(follower_slot, 16) && AT(follower_slot, position, 8));

/* Positions count the bytes ever written to the ring. */
struct followers_legacy {
    struct follower_slot seats[MOST_CONNECTIONS];
    _Atomic uint64_t end;
    char ring[EVENT_RING_SIZE];
};
ASSERT_LAYOUT(SIZE_IS(followers_legacy, 33556488) && AT(followers_legacy, end, 2048) &&
              AT(followers_legacy, ring, 2056));

/* As JSON on one line, a file grows by six times at most. */
enum { KEPT_DOCUMENT_SIZE = 8 * 1024 * 1024 };

struct kept_config {
    char folder[SHARED_PATH_SIZE];
    char document[KEPT_DOCUMENT_SIZE];
};
ASSERT_LAYOUT(SIZE_IS(kept_config, 8392704) && AT(kept_config, document, 4096));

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

/* REGION_CATALOG: a ledger. */

enum catalog_note {
    NOTE_UNSAVED_ROW,      /* by the file's inode number, and a hash of the rest of its id */
    NOTE_FILE_CRASHES = 3, /* by a hash of the file's id */
};

enum catalog_counter { COUNTER_COMMANDS_SUCCEEDED, COUNTER_COMMANDS_FAILED };

/* A row of state/file_rows.h that the database does not have yet. */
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

/* REGION_ROSTER: an array of what the watcher has last said of each path. */

/* Free while its value is 0. The first has the highest index so far as its value. */
struct roster_slot {
    _Atomic uint64_t key, value;
};
ASSERT_LAYOUT(SIZE_IS(roster_slot, 16) && AT(roster_slot, value, 8));

/* REGION_NOTIFICATIONS: a ledger of the inotify events that are yet to be raised. */

/* The kinds of its notes, whose ids count up. Directories go first. */
enum { NOTIFY_DIRECTORIES, NOTIFY_FILES, NOTIFY_QUEUES };

enum notify_scope { IN_THE_MIRROR, IN_COMPLETED, IN_AN_OUTBOX, IN_EVERY_VIEW };

/* Its texts are the path and the consumer. */
struct notification_note {
    int64_t due;
    uint32_t scope, departs;
};
ASSERT_LAYOUT(SIZE_IS(notification_note, 16) && AT(notification_note, scope, 8) &&
              AT(notification_note, departs, 12));
