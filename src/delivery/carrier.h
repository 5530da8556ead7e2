/* One destination's own rclone. It starts when needed, and ends after a minute without work. After
 * any failure a new one starts, which reads passwords, tickets and addresses again. Any thread may
 * call. */
#pragma once

#include "delivery/contact.h"

struct carrier;

NEVER_NULL struct carrier *carrier_new(const char *destination);
/* Makes all that is under way fail, and all that follows. */
void carrier_stop(struct carrier *carrier);
/* Nothing may be borrowed. */
void carrier_free(struct carrier *carrier);

/* `patience` is as for rclone_set_patience. The calling thread must outlive every use of the
 * carrier. */
int carrier_borrow(struct carrier *carrier, int64_t patience, struct contact **contact,
                   struct error *error);
void carrier_return(struct carrier *carrier, struct contact *contact, bool failed);
/* Ends an idle rclone. Returns when to call again, which is monotonic or NEVER. */
int64_t carrier_retire(struct carrier *carrier);
