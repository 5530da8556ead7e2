/* Who has written to which output. A trail is the outputs, not final yet, that one writer or one
 * sink file has written to, and goes by a number. Any thread may call. */
#pragma once

#include "sink/output/output.h"

/* Holds a reference to each. */
struct output_list {
    struct output **items;
    size_t count, capacity;
};

void output_list_free(struct output_list *list);
#define AUTO_OUTPUT_LIST __attribute__((cleanup(output_list_free)))

struct trails;

NEVER_NULL struct trails *trails_new(void);
void trails_free(struct trails *trails);

/* Each that changes a trail adds that to `change`. */
void trails_note_write(struct trails *trails, struct output *output, uint64_t writer, uint64_t file,
                       struct change *change);
/* Brings back a tie that the last server noted under this key, whose part is the output's key. */
void trails_resume(struct trails *trails, struct ledger *ledger, struct note_key key,
                   struct output *output);
struct output_list trails_list(struct trails *trails, uint64_t trail);
enum trail_condition { TRAIL_EMPTY, TRAIL_FEW_CLOSING, TRAIL_MANY_CLOSING };
enum trail_condition trails_condition(struct trails *trails, uint64_t trail);
/* Whether no more than one writer has ever written to it. */
bool trails_has_one_writer(struct trails *trails, const struct output *output);
/* Gives the outputs that this has left with no writer. */
struct output_list trails_end(struct trails *trails, uint64_t trail, struct change *change);
void trails_forget_output(struct trails *trails, const struct output *output,
                          struct change *change);
