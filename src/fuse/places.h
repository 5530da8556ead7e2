/* Where nodes are: a parent and a name, in slots. A place never changes, so a node moves with one
 * store. The caller locks. */
#pragma once

#include <stdbool.h>

#include "fuse/slots.h"

NEVER_NULL struct slots *place_table_new(void);
uint32_t place_add(struct slots *places, uint32_t parent, const char *name);
void place_remove(struct slots *places, uint32_t place);
/* After a takeover, for what a kill has left with no node. `kept` has a flag for each slot. */
void place_keep(const struct slots *places, uint32_t place, bool *kept);
void place_remove_others(struct slots *places, const bool *kept);
uint32_t place_parent(const struct slots *places, uint32_t place);
bool place_has_name(const struct slots *places, uint32_t place, const char *name);
size_t place_name_length(const struct slots *places, uint32_t place);
/* With no terminator. */
void place_copy_name(const struct slots *places, uint32_t place, char *to);
