/* Records and counters in a region of the shared state, changed several at a time: whenever the
 * process dies, the next finds all of a transaction or none of it. Any thread may call. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "state/shared_layouts.h"
#include "state/shared_state.h"

enum { SHARED_RECORD_TEXTS = 6 };

/* What one commit is to do. Starts zeroed, belongs to one thread, and may be used again. */
struct transaction {
    struct buffer steps; /* cutting it back to an earlier size undoes the steps since */
};

/* `fixed` is plain data that only ever grows at its end. `texts` are up to SHARED_RECORD_TEXTS
 * slices. */
void transaction_put_texts(struct transaction *transaction, struct shared_key key,
                           const void *fixed, size_t size, const struct slice *texts, size_t count);
#define TRANSACTION_PUT(transaction, key, fixed)                                                   \
    transaction_put_texts(transaction, key, fixed, sizeof *(fixed), NULL, 0)
#define TRANSACTION_PUT_WITH(transaction, key, fixed, ...)                                         \
    transaction_put_texts(transaction, key, fixed, sizeof *(fixed),                                \
                          (const struct slice[]){__VA_ARGS__},                                     \
                          COUNT_OF(((const struct slice[]){__VA_ARGS__})))
/* There need be no such record. */
void transaction_delete(struct transaction *transaction, struct shared_key key);
void transaction_count(struct transaction *transaction, unsigned counter, int64_t amount);
void transaction_free(struct transaction *transaction);
#define AUTO_TRANSACTION __attribute__((cleanup(transaction_free)))

struct shared_store;

/* With what the last server left. */
NEVER_NULL struct shared_store *shared_store_open(enum region region);
/* Leaves the region as it is. */
void shared_store_close(struct shared_store *store);
/* Empties `transaction`. */
void shared_store_commit(struct shared_store *store, struct transaction *transaction);
/* Transactions of one step. */
void shared_store_delete(struct shared_store *store, struct shared_key key);
void shared_store_add(struct shared_store *store, unsigned counter, int64_t amount);
int64_t shared_store_count(struct shared_store *store, unsigned counter);

/* Valid until that record is changed. A text is followed by a NUL; one that had no data has none.
 */
struct shared_record {
    struct slice texts[SHARED_RECORD_TEXTS];
};

/* Copies the fixed part, with zeros for what an older writer did not have. `record` may be NULL. */
bool shared_store_read(struct shared_store *store, struct shared_key key, void *fixed, size_t size,
                       struct shared_record *record);
#define SHARED_STORE_READ(store, key, fixed, record)                                               \
    shared_store_read(store, key, fixed, sizeof *(fixed), record)

struct shared_keys {
    struct shared_key *items; /* the caller's to free */
    size_t count, capacity;
};

/* In the order of their ids. */
struct shared_keys shared_store_list(struct shared_store *store, uint64_t kind);
void shared_keys_free(struct shared_keys *keys);
#define AUTO_SHARED_KEYS __attribute__((cleanup(shared_keys_free)))
