/* The database's format. A released step is never edited: a change is a new step at the end. */
#pragma once

/* Step n, from 0, turns format n into format n + 1. */
extern const char *const schema_steps[];
extern const int schema_version;

enum { SCHEMA_APPLICATION_ID = 0x53544c46 }; /* "STLF" */
