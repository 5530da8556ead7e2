/* Who has written to which output. A contributor is a writer or a sink file, and goes by a number.
 * It has a contribution to each output that it has written to and that is not final yet. Any thread
 * may call. */
#pragma once

#include "sink/output/output.h"

/* Holds a reference to each. */
struct output_list {
    struct output **items;
    size_t count, capacity;
};

void output_list_free(struct output_list *list);
#define AUTO_OUTPUT_LIST __attribute__((cleanup(output_list_free)))

/* Stands for sink.sync.interval, and has the outputs that wait for it. */
enum { SYNC_CONTRIBUTOR = 1 };

struct contributions;

NEVER_NULL struct contributions *contributions_new(void);
void contributions_free(struct contributions *contributions);

/* Each that changes something adds that to `transaction`. */
void contributions_note_write(struct contributions *contributions, struct output *output,
                              uint64_t writer, uint64_t file, struct transaction *transaction);
/* Brings back a contribution that the last server noted under this key, whose part is the output's
 * key. */
void contributions_resume(struct contributions *contributions, struct shared_store *shared_store,
                          struct shared_key key, struct output *output);
struct output_list contributions_list(struct contributions *contributions, uint64_t contributor);
enum contributor_condition { CONTRIBUTOR_EMPTY, CONTRIBUTOR_FEW_CLOSING, CONTRIBUTOR_MANY_CLOSING };
enum contributor_condition contributions_condition(struct contributions *contributions,
                                                   uint64_t contributor);
/* Whether no more than one writer has ever written to it. */
bool contributions_has_one_writer(struct contributions *contributions, const struct output *output);
/* Gives the outputs that this has left with no writer. */
struct output_list contributions_end(struct contributions *contributions, uint64_t contributor,
                                     struct transaction *transaction);
/* The same, but gives all of its outputs. */
struct output_list contributions_take(struct contributions *contributions, uint64_t contributor,
                                      struct transaction *transaction);
void contributions_forget_output(struct contributions *contributions, const struct output *output,
                                 struct transaction *transaction);
