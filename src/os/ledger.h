/* Notes and counters in a region of the estate, changed several at a time: whenever the process
 * dies, the next finds all of a change or none of it. Any thread may call. */
#pragma once

#include <stdint.h>

#include "os/estate.h"
#include "util/buffer.h"

enum { LEDGER_COUNTERS = 16, NOTE_TEXTS = 6 };

struct note_key {
    uint64_t kind, id, part;
};

/* What one commit is to do. Starts zeroed, belongs to one thread, and may be used again. */
struct change {
    struct buffer steps; /* cutting it back to an earlier size undoes the steps since */
};

/* `fixed` is plain data that only ever grows at its end. `texts` are up to NOTE_TEXTS slices. */
void change_put_texts(struct change *change, struct note_key key, const void *fixed, size_t size,
                      const struct slice *texts, size_t count);
#define CHANGE_PUT(change, key, fixed)                                                             \
    change_put_texts(change, key, fixed, sizeof *(fixed), NULL, 0)
#define CHANGE_PUT_WITH(change, key, fixed, ...)                                                   \
    change_put_texts(change, key, fixed, sizeof *(fixed), (const struct slice[]){__VA_ARGS__},     \
                     COUNT_OF(((const struct slice[]){__VA_ARGS__})))
/* There need be no such note. */
void change_delete(struct change *change, struct note_key key);
void change_count(struct change *change, unsigned counter, int64_t amount);
void change_free(struct change *change);
#define AUTO_CHANGE __attribute__((cleanup(change_free)))

struct ledger;

/* With what the last server left. */
NEVER_NULL struct ledger *ledger_open(enum region region);
/* Leaves the region as it is. */
void ledger_close(struct ledger *ledger);
/* Empties `change`. */
void ledger_commit(struct ledger *ledger, struct change *change);
/* Changes of one step. */
void ledger_delete(struct ledger *ledger, struct note_key key);
void ledger_add(struct ledger *ledger, unsigned counter, int64_t amount);
int64_t ledger_count(struct ledger *ledger, unsigned counter);

/* Valid until that note is changed. A text is followed by a NUL; one that had no data has none. */
struct note {
    struct slice texts[NOTE_TEXTS];
};

/* Copies the fixed part, with zeros for what an older writer did not have. `note` may be NULL. */
bool ledger_read(struct ledger *ledger, struct note_key key, void *fixed, size_t size,
                 struct note *note);
#define LEDGER_READ(ledger, key, fixed, note) ledger_read(ledger, key, fixed, sizeof *(fixed), note)

struct note_keys {
    struct note_key *items; /* the caller's to free */
    size_t count, capacity;
};

/* In the order of their ids. */
struct note_keys ledger_list(struct ledger *ledger, uint64_t kind);
void note_keys_free(struct note_keys *keys);
#define AUTO_NOTE_KEYS __attribute__((cleanup(note_keys_free)))
