/* The book as its own files see it, and no other. They call in this order: book.c, outboxes.c,
 * passes.c, intake.c, debts.c, session.c. All of these need its lock. */
#pragma once

#include "consumers/book.h"
#include "consumers/digester.h"
#include "consumers/matcher.h"
#include "os/log.h"
#include "os/thread.h"
#include "time/chore.h"
#include "util/hash.h"

/* A consumer of the terms in force. */
struct account {
    int number;
    uint64_t bit;
    bool has_new_scope; /* its match has changed since the last whole pass */
};

enum { OPENS_REMEMBERED = 1024 };

struct opening {
    int consumer;
    int64_t serial;
};

struct listener {
    void (*call)(void *context);
    void *context;
};

struct book {
    struct book_options options;
    struct source_observer observer;
    struct chore *retry;
    struct digester *digester;
    struct log_limit failures, misses;
    pthread_mutex_t lock; /* for what follows, but the last */
    ARRAY(struct listener) listeners;
    struct terms *terms;
    struct database *database;
    struct account accounts[MOST_CONSUMERS]; /* as in the terms */
    int64_t last_serial, completed_bytes;
    int64_t looked; /* the rows up to this one may have been seen by a consumer */
    struct opening opens[OPENS_REMEMBERED];
    size_t open_count, uncommitted;
    ARRAY(int64_t) markers; /* seen in this pass; they are offered at its end, after their files */
    struct strings unswept; /* directories that have lost their names in this pass */
    int64_t reading_budget, serial_before_pass;
    struct hash replayed;          /* files that no one will miss, by their lasting hash */
    bool usable;                   /* the database has `accounts` */
    bool has_packed, has_old_rows; /* or has had such a row; see match_is_old */
    bool is_renaming, has_more_to_forget;
    bool awaits_copies;  /* before it counts what has vanished as missed */
    bool named;          /* a name has been given since `named_mark` */
    uint64_t named_mark; /* of the database */
    /* A whole pass has begun under these terms and lost nothing; and it has ended. */
    bool is_completing, is_complete;
    bool has_failed;                 /* since the last whole pass */
    bool has_vanished, had_vanished; /* in this pass, and in the one before */
    atomic_bool has_consumers, is_needed;
};

/* session.c. Changes gather in one transaction, which whoever needs them to last commits. */
int book_load_totals(struct book *book);
int book_set_cache(struct book *book, bool for_scan);
int book_change(struct book *book);
int book_commit(struct book *book);
/* After a failure, drops what is not committed and has all looked at again later. Returns `result`.
 */
int book_check(struct book *book, int result);
void book_notify(const struct book *book);
/* Its index in the terms; negative if it has none. */
int book_slot_of(const struct book *book, int consumer);
int64_t book_now(const struct book *book);
/* After a failure, the rest of a pass is left to the next whole one. */
bool book_takes_news(const struct book *book);

/* debts.c */
/* Saves a row that was `before`, which may be blank, with what its consumers are owed now; and
 * likewise its copies. The consumer in slot `silent`, unless that is negative, is not told. */
int debts_settle(struct book *book, const struct offer *before, struct offer *offer, int silent);
/* 1 if it is a marker that waits for its directory, else 0. */
int debts_hold_back(struct book *book, const struct offer *offer, uint64_t bit);
/* Takes its name in outboxes away, and frees that for another if no one can have seen it. */
int debts_drop_name(struct book *book, struct offer *offer);
/* For a row with such a name, whose directory has been renamed. */
int debts_move_name(struct book *book, const struct offer *before);

/* passes.c */
struct source_observer passes_observer(struct book *book);

/* intake.c */
/* With `lives_on`, its content is still there, and no one misses it. */
int intake_retire(struct book *book, const struct offer *before, bool lives_on);
void intake_stop_reading(struct book *book, struct offer *offer);
/* 1 if a file of the same log waits for its digest, else 0. */
int intake_is_reading_beside(struct book *book, const char *path);
/* May let go of the lock meanwhile. */
int intake_take(struct book *book, const struct source_file *file, bool completed,
                enum activity activity, struct sighting *sighting);
