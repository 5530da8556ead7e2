#include "sink/output/contributions.h"

#include "base/hash.h"
#include "base/os/thread.h"

enum { MANY = 16 };

/* A contributor, which exists while it has contributions; or an output, until it is forgotten. */
struct end {
    struct hash_link link; /* by the contributor's number, or the output's key */
    struct list items;
    unsigned writers, writers_ever; /* of an output */
};

struct contribution {
    struct hash_link link; /* by both ends */
    struct list_link in_contributor, in_output;
    struct end *contributor, *of_output;
    struct output *output;
    bool of_writer;
};

struct contributions {
    struct mutex lock;
    struct hash items, contributors, outputs;
};

void output_list_free(struct output_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        output_release(list->items[i]);
    free(list->items);
}

struct contributions *contributions_new(void)
{
    struct contributions *contributions = NEW(struct contributions);
    mutex_init(&contributions->lock, LOCK_CONTRIBUTIONS);
    return contributions;
}

static void drop_if_unused(struct hash *table, struct end *end)
{
    if (end->items.count > 0)
        return;
    hash_remove(table, &end->link);
    free(end);
}

static struct shared_key key_of(const struct contribution *contribution)
{
    return (struct shared_key){SHARED_CONTRIBUTION, contribution->contributor->link.hash,
                               contribution->of_output->link.hash};
}

static void drop(struct contributions *contributions, struct contribution *contribution)
{
    hash_remove(&contributions->items, &contribution->link);
    list_remove(&contribution->contributor->items, &contribution->in_contributor);
    list_remove(&contribution->of_output->items, &contribution->in_output);
    contribution->of_output->writers -= contribution->of_writer;
    drop_if_unused(&contributions->contributors, contribution->contributor);
    free(contribution);
}

void contributions_free(struct contributions *contributions)
{
    HASH_EACH (struct contribution, contribution, &contributions->items)
        drop(contributions, contribution);

    hash_free(&contributions->items);
    hash_free(&contributions->contributors);
    hash_free_items(&contributions->outputs);
    free(contributions);
}

static struct end *end_of(struct hash *table, uint64_t key)
{
    struct end *end = hash_first(table, key);
    if (!end) {
        end = NEW(struct end);
        hash_insert(table, &end->link, key);
    }
    return end;
}

/* NULL if there is one already. */
static struct contribution *add_contribution(struct contributions *contributions,
                                             uint64_t contributor, struct output *output,
                                             bool of_writer)
{
    uint64_t hash = hash_mix(contributor, output_key(output));
    for (struct contribution *contribution = hash_first(&contributions->items, hash); contribution;
         contribution = hash_next(&contribution->link))
        if (contribution->output == output && contribution->contributor->link.hash == contributor)
            return NULL;
    struct contribution *contribution = NEW(struct contribution);
    *contribution =
        (struct contribution){.contributor = end_of(&contributions->contributors, contributor),
                              .of_output = end_of(&contributions->outputs, output_key(output)),
                              .output = output,
                              .of_writer = of_writer};
    hash_insert(&contributions->items, &contribution->link, hash);
    list_append(&contribution->contributor->items, &contribution->in_contributor);
    list_append(&contribution->of_output->items, &contribution->in_output);
    contribution->of_output->writers += of_writer;
    contribution->of_output->writers_ever += of_writer;
    return contribution;
}

static void note_contribution(const struct contribution *contribution,
                              struct transaction *transaction)
{
    if (contribution)
        TRANSACTION_PUT(transaction, key_of(contribution),
                        (&(struct shared_contribution){contribution->of_writer,
                                                       contribution->of_output->writers_ever}));
}

void contributions_resume(struct contributions *contributions, struct shared_store *shared_store,
                          struct shared_key key, struct output *output)
{
    struct shared_contribution shared;
    SHARED_STORE_READ(shared_store, key, &shared, NULL);
    GUARD(&contributions->lock);
    const struct contribution *contribution =
        add_contribution(contributions, key.id, output, shared.of_writer);
    if (contribution)
        contribution->of_output->writers_ever =
            MAX(contribution->of_output->writers_ever, shared.writers_ever);
}

void contributions_note_write(struct contributions *contributions, struct output *output,
                              uint64_t writer, uint64_t file, struct transaction *transaction)
{
    GUARD(&contributions->lock);
    if (writer)
        note_contribution(add_contribution(contributions, writer, output, true), transaction);
    if (file)
        note_contribution(add_contribution(contributions, file, output, false), transaction);
}

static const struct list *items_of(const struct hash *table, uint64_t key)
{
    static const struct list none;
    const struct end *end = hash_first(table, key);
    return end ? &end->items : &none;
}

struct output_list contributions_list(struct contributions *contributions, uint64_t contributor)
{
    struct output_list list = {0};
    GUARD(&contributions->lock);
    LIST_EACH (struct contribution, contribution,
               items_of(&contributions->contributors, contributor), in_contributor)
        ARRAY_PUSH(&list, output_hold(contribution->output));
    return list;
}

enum contributor_condition contributions_condition(struct contributions *contributions,
                                                   uint64_t contributor)
{
    GUARD(&contributions->lock);
    size_t closing = 0;
    LIST_EACH (struct contribution, contribution,
               items_of(&contributions->contributors, contributor), in_contributor)
        if (output_state(contribution->output) != OUTPUT_OPEN && ++closing == MANY)
            return CONTRIBUTOR_MANY_CLOSING;
    return hash_first(&contributions->contributors, contributor) ? CONTRIBUTOR_FEW_CLOSING
                                                                 : CONTRIBUTOR_EMPTY;
}

bool contributions_has_one_writer(struct contributions *contributions, const struct output *output)
{
    GUARD(&contributions->lock);
    const struct end *end = hash_first(&contributions->outputs, output_key(output));
    return !end || end->writers_ever <= 1;
}

static struct output_list end_contributor(struct contributions *contributions, uint64_t contributor,
                                          bool gives_all, struct transaction *transaction)
{
    struct output_list deserted = {0};
    GUARD(&contributions->lock);
    LIST_EACH (struct contribution, contribution,
               items_of(&contributions->contributors, contributor), in_contributor) {
        if (gives_all || (contribution->of_writer && contribution->of_output->writers == 1))
            ARRAY_PUSH(&deserted, output_hold(contribution->output));
        transaction_delete(transaction, key_of(contribution));
        drop(contributions, contribution);
    }
    return deserted;
}

struct output_list contributions_end(struct contributions *contributions, uint64_t contributor,
                                     struct transaction *transaction)
{
    return end_contributor(contributions, contributor, false, transaction);
}

struct output_list contributions_take(struct contributions *contributions, uint64_t contributor,
                                      struct transaction *transaction)
{
    return end_contributor(contributions, contributor, true, transaction);
}

void contributions_forget_output(struct contributions *contributions, const struct output *output,
                                 struct transaction *transaction)
{
    GUARD(&contributions->lock);
    struct end *end = hash_first(&contributions->outputs, output_key(output));
    if (!end)
        return;
    LIST_EACH (struct contribution, contribution, &end->items, in_output) {
        transaction_delete(transaction, key_of(contribution));
        drop(contributions, contribution);
    }
    drop_if_unused(&contributions->outputs, end);
}
