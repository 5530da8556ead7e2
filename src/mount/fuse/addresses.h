/* Where nodes are: a parent and a name, in slots. An address never changes, so a node moves with
 * one store. The caller locks. */
#pragma once

#include <stdbool.h>

#include "mount/fuse/slots.h"

NEVER_NULL struct slots *address_table_new(void);
uint32_t address_add(struct slots *addresses, uint32_t parent, const char *name);
void address_remove(struct slots *addresses, uint32_t address);
/* After a takeover, for what a kill has left with no node. `kept` has a flag for each slot. */
void address_keep(const struct slots *addresses, uint32_t address, bool *kept);
void address_remove_others(struct slots *addresses, const bool *kept);
uint32_t address_parent(const struct slots *addresses, uint32_t address);
bool address_has_name(const struct slots *addresses, uint32_t address, const char *name);
size_t address_name_length(const struct slots *addresses, uint32_t address);
/* With no terminator. */
void address_copy_name(const struct slots *addresses, uint32_t address, char *to);
