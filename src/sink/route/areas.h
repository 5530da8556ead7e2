/* A template's area is the directory that its fixed start names. What a writer decides lies below
 * it, and must stay out of the areas of other sinks. */
#pragma once

#include "sink/output/output_dirs.h"
#include "sink/route/profile.h"

/* Fills in the areas of every profile, once the starts of their templates are final. */
void areas_find(struct profiles *profiles, const struct output_dirs *dirs);
