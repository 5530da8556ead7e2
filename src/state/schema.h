/* The database's format. A released step is never edited: a change is a new step at the end. */
#pragma once

struct schema {
    const char *const *steps; /* step n, from 0, turns format n into format n + 1 */
    int version;
};

/* Of state.db, and of consumers.db. */
extern const struct schema state_schema, index_schema;

enum { SCHEMA_APPLICATION_ID = 0x53544c46 }; /* "STLF" */
