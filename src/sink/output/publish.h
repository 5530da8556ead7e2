/* The steps that give a closed output its final name. Each may be repeated after a failure or a
 * crash, and none loses or doubles anything. */
#pragma once

#include "sink/output/output.h"

/* What became of it. Starts zeroed, and lasts from step to step. */
struct publication {
    int64_t records; /* given; 0 if it is not known */
    char *path;      /* once it has been renamed; the caller's to free */
    int64_t size;
    bool lost; /* it was removed underneath */
};

/* Takes it to its next state, or fails and leaves it in this one. */
int publish_step(struct output *output, struct publication *publication);
