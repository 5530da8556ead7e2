/* A transaction around one function. */
#pragma once

#include "state/database.h"

static inline int database_transact(struct database *database, int (*run)(void *context),
                                    void *context)
{
    int result = database_begin(database);
    return database_end(database, result < 0 ? result : run(context));
}
