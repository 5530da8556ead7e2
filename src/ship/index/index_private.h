/* The index as its own files see it, and no other. They call in this order: index.c, archived.c,
 * outboxes.c, passes.c, holding.c, intake.c, debts.c, session.c. All of these need its lock. */
#pragma once

#include "base/hash.h"
#include "base/os/jobs.h"
#include "base/os/log.h"
#include "base/os/thread.h"
#include "base/time/timed_job.h"
#include "files/matching/digester.h"
#include "files/matching/matcher.h"
#include "ship/index/held_folder.h"
#include "ship/index/index.h"
#include "ship/index/pins.h"

enum { MOST_FORMER_PATHS = 8 };
enum { MOST_ACCOUNTS = 64 }; /* the bits of `owed` */

/* A consumer of the settings in force, or one that has left them while it was owed files. */
struct account {
    char name[LONGEST_CONSUMER_NAME + 1];
    int number;
    uint64_t bit;
    bool has_new_scope; /* its match has changed since the last whole pass */
};

struct holding {
    struct held_folder folder;
    struct pins *pins;
    struct jobs *jobs;
    struct job job;
    struct file_rows released; /* as from held_folder_list */
    struct serials uncopied;
    char *noted;      /* a file whose directory has been noted in this pass */
    int64_t prune_at; /* monotonic */
    bool is_queued, has_unread;
    atomic_bool is_stopping;
};

enum { OPENS_REMEMBERED = 1024 };

struct opening {
    int consumer;
    int64_t serial;
};

enum { CONTENTS_REMEMBERED = 256 };

/* A row that has lately been read, or has left. A copy under an unrelated name has another key. */
struct recent_content {
    uint64_t digest; /* a hash of it */
    int64_t serial;
    bool is_packed;
};

struct listener {
    void (*call)(void *context);
    void *context;
};

struct index {
    struct index_options options;
    struct source_observer observer;
    struct timed_job *retry;
    struct digester *digester;
    struct log_limit failures, misses;
    struct mutex lock; /* for what follows, but the last */
    ARRAY(struct listener) listeners;
    struct consumer_config *consumer_config;
    struct database *database;
    struct account accounts[MOST_ACCOUNTS]; /* as in the settings, and then those that have left */
    size_t account_count;
    int64_t first_departure; /* of the consumers that may yet come back; or NEVER */
    struct holding holding;
    /* Told of each row that is stored. */
    void (*follow)(struct index *index, const struct file_row *before, const struct file_row *row);
    uint64_t changes;
    int64_t last_serial, completed_bytes;
    int64_t looked; /* the rows up to this one may have been seen by a consumer */
    struct opening opens[OPENS_REMEMBERED];
    struct recent_content contents[CONTENTS_REMEMBERED];
    size_t open_count, content_count, uncommitted;
    ARRAY(int64_t) markers; /* seen in this pass; they are offered at its end, after their files */
    struct strings unswept; /* directories that have lost their names in this pass */
    int64_t reading_budget, serial_before_pass;
    struct hash replayed;          /* files that no one will miss, by their lasting hash */
    bool usable;                   /* the database has `accounts` */
    bool has_packed, has_old_rows; /* or has had such a row; see match_is_old */
    bool is_in_pass, is_renaming, has_more_to_forget;
    bool awaits_copies;  /* before it counts what has vanished as missed */
    bool named;          /* a name has been given since `named_mark` */
    uint64_t named_mark; /* of the database */
    /* A whole pass has begun under these settings and lost nothing; and it has ended. */
    bool is_completing, is_complete;
    bool has_failed;                 /* since the last whole pass */
    bool has_vanished, had_vanished; /* in this pass, and in the one before */
    atomic_bool has_consumers, keeps_debts, is_needed;
};

/* session.c. Changes gather in one transaction, which whoever needs them to last commits. */
int index_load_totals(struct index *index);
int index_set_cache(struct index *index, bool for_scan);
int index_change(struct index *index);
int index_commit(struct index *index);
/* After a failure, drops what is not committed and has all looked at again later. Returns `result`.
 */
int index_check(struct index *index, int result);
void index_notify(const struct index *index);
/* Its index in the settings; negative if it has none. */
int index_slot_of(const struct index *index, int consumer);
int64_t index_now(const struct index *index);
/* After a failure, the rest of a pass is left to the next whole one. */
bool index_takes_news(const struct index *index);
/* Lets others have the lock. False if the pass is of no use any more. */
bool index_pause_for_others(struct index *index);

/* debts.c */
int debts_load_departures(struct index *index);
/* After a whole pass. Until then, a consumer that is back is not owed what completed without it, so
 * if it leaves again, its first departure must still count. */
int debts_note_returns(struct index *index);
/* Saves a row that was `before`, which may be blank, with what its consumers are owed now; and
 * likewise its copies. The consumer in slot `silent`, unless that is negative, is not told. */
int debts_settle(struct index *index, const struct file_row *before, struct file_row *row,
                 int silent);
/* 1 if it is a marker that waits for its directory, else 0. */
int debts_hold_back(struct index *index, const struct file_row *row, uint64_t bit);
/* Takes its name in outboxes away, and frees that for another if no one can have seen it. */
int debts_drop_name(struct index *index, struct file_row *row);
/* Notes a path that it has had, if a consumer's match covers only that one. */
void debts_remember_path(const struct index *index, struct file_row *row, const char *earlier);
/* For a row with such a name, whose directory has been renamed. */
int debts_move_name(struct index *index, const struct file_row *before);

/* Counts a row that is not in the source as missed by those who are owed it. `why` follows its path
 * in the log. */
int debts_give_up(struct index *index, const struct file_row *before, const char *why);
int debts_list_owners(struct index *index, struct serials *owners);

/* holding.c. The first three are called without the lock. */
void holding_init(struct index *index);
void holding_stop(struct index *index);
void holding_free(struct index *index);
void holding_follow(struct index *index, const struct file_row *before, const struct file_row *row);
/* For a row that has vanished: 1 if it is held from now on, and 0 if its bytes are gone. */
int holding_begin(struct index *index, const struct file_row *before);
/* As source_file_find, for a held row. */
int holding_open(struct index *index, const struct file_row *row, struct source_file *file);
int holding_list(struct index *index, struct serials *held);
/* These two may let go of the lock meanwhile. */
int holding_pin_all(struct index *index);
int holding_end_pass(struct index *index);
/* Brings pins and the held folder in line with the rows, after a crash, a failure or a reload. */
int holding_reconcile(struct index *index);
/* Keeps the last tenth of the disk free while the database cannot be written. What goes is counted
 * as missed later. */
void holding_make_room(struct index *index);

/* archived.c. A new archive is owed again what its consumer had and is still here, so that its
 * manifests list that too. */
int archived_open(struct index *index, uint64_t archive, int consumer);

/* passes.c */
struct source_observer passes_observer(struct index *index);

/* intake.c */
/* With `lives_on`, its content is still there, and no one misses it. */
int intake_retire(struct index *index, const struct file_row *before, bool lives_on);
/* For a held row that was unread. */
int intake_identify_held(struct index *index, const struct file_row *before,
                         const struct source_file *file, const struct content *content);
/* 1 if a file of the same log waits for its digest, else 0. */
int intake_is_reading_beside(struct index *index, const char *path);
/* May let go of the lock meanwhile. */
int intake_take(struct index *index, const struct source_file *file,
                const struct judgement *judgement, enum activity activity,
                struct sighting *sighting);
