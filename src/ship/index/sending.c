#include "ship/index/sending.h"

#include "ship/index/index_private.h"

/* Owed to the consumer whose bit is ?2, and in its outbox or on the way there. */
#define IS_DUE "owed AND owed & ?2 AND +state IN (1, 2, 4)"
/* Under the ticket ?1. A debt may have passed to a later copy. */
#define IS_EARLY                                                                                   \
    "(serial <= ?1 OR (has_copy AND EXISTS (SELECT 1 FROM files AS other INDEXED BY by_id WHERE "  \
    "other.id = files.id AND other.has_copy AND other.serial <= ?1)))"

int64_t index_ticket(struct index *index)
{
    GUARD(&index->lock);
    return index->is_complete ? index->last_serial : INT64_MAX;
}

int index_check_sent(struct index *index, int64_t ticket)
{
    GUARD(&index->lock);
    for (size_t slot = 0; slot < index->consumer_config->consumers.count; slot++) {
        if (index->consumer_config->consumers.items[slot].kind == CONSUMER_OUTBOX)
            continue;
        if (!index->is_complete)
            return -EAGAIN;
        int64_t waits = 0;
        int result =
            query_value(index->database,
                        "SELECT 1 AS value FROM files INDEXED BY debts WHERE " IS_DUE
                        " AND " IS_EARLY " LIMIT 1",
                        PARAMETERS(INTEGER(ticket), INTEGER(index->accounts[slot].bit)), &waits);
        if (result < 0 || waits)
            return result < 0 ? result : -EAGAIN;
    }
    return 0;
}
