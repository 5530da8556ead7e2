/* Who may list a directory of the sink's in which names show the values of fields: only those who
 * may read every file that has named something there. The rest can still pass through it.
 *
 * The directory remembers the owner and mode that it would else have, for those made below it. Any
 * thread may call, with a descriptor that is open for reading. */
#pragma once

#include "state/sink_rows.h"

/* Comes before a file with that owner and mode names something in it. */
int listers_narrow(int directory, struct owner file);
/* The owner and mode that it would have if it had never been narrowed. */
int listers_plain_owner(int directory, struct owner *plain);
/* Changes those, as rights_give_directory does. */
int listers_set_plain_owner(int directory, struct owner rights);
