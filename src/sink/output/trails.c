#include "sink/output/trails.h"

#include "os/thread.h"
#include "util/hash.h"

enum { MANY = 16 };

/* A trail, which exists while it has ties; or an output, until it is forgotten. */
struct end {
    struct hash_link link; /* by the trail's number, or the output's key */
    struct list ties;
    unsigned writers, writers_ever; /* of an output */
};

struct tie {
    struct hash_link link; /* by both ends */
    struct list_link in_trail, in_output;
    struct end *trail, *far;
    struct output *output;
    bool of_writer;
};

struct tie_note {
    uint32_t of_writer;
    uint32_t writers_ever; /* of its output, then */
};

struct trails {
    pthread_mutex_t lock;
    struct hash ties, trails, outputs;
};

void output_list_free(struct output_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        output_release(list->items[i]);
    free(list->items);
}

struct trails *trails_new(void)
{
    struct trails *trails = NEW(struct trails);
    mutex_init(&trails->lock);
    return trails;
}

static void drop_if_unused(struct hash *table, struct end *end)
{
    if (end->ties.count > 0)
        return;
    hash_remove(table, &end->link);
    free(end);
}

static struct note_key key_of(const struct tie *tie)
{
    return (struct note_key){NOTE_TIE, tie->trail->link.hash, tie->far->link.hash};
}

static void untie(struct trails *trails, struct tie *tie)
{
    hash_remove(&trails->ties, &tie->link);
    list_remove(&tie->trail->ties, &tie->in_trail);
    list_remove(&tie->far->ties, &tie->in_output);
    tie->far->writers -= tie->of_writer;
    drop_if_unused(&trails->trails, tie->trail);
    free(tie);
}

void trails_free(struct trails *trails)
{
    HASH_EACH (struct tie, tie, &trails->ties)
        untie(trails, tie);

    hash_free(&trails->ties);
    hash_free(&trails->trails);
    hash_free_items(&trails->outputs);
    free(trails);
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
static struct tie *add_tie(struct trails *trails, uint64_t trail, struct output *output,
                           bool of_writer)
{
    uint64_t hash = hash_mix(trail, output_key(output));
    for (struct tie *tie = hash_first(&trails->ties, hash); tie; tie = hash_next(&tie->link))
        if (tie->output == output && tie->trail->link.hash == trail)
            return NULL;
    struct tie *tie = NEW(struct tie);
    *tie = (struct tie){.trail = end_of(&trails->trails, trail),
                        .far = end_of(&trails->outputs, output_key(output)),
                        .output = output,
                        .of_writer = of_writer};
    hash_insert(&trails->ties, &tie->link, hash);
    list_append(&tie->trail->ties, &tie->in_trail);
    list_append(&tie->far->ties, &tie->in_output);
    tie->far->writers += of_writer;
    tie->far->writers_ever += of_writer;
    return tie;
}

static void note_tie(const struct tie *tie, struct change *change)
{
    if (tie)
        CHANGE_PUT(change, key_of(tie),
                   (&(struct tie_note){tie->of_writer, tie->far->writers_ever}));
}

void trails_resume(struct trails *trails, struct ledger *ledger, struct note_key key,
                   struct output *output)
{
    struct tie_note note;
    LEDGER_READ(ledger, key, &note, NULL);
    GUARD(&trails->lock);
    const struct tie *tie = add_tie(trails, key.id, output, note.of_writer);
    if (tie)
        tie->far->writers_ever = MAX(tie->far->writers_ever, note.writers_ever);
}

void trails_note_write(struct trails *trails, struct output *output, uint64_t writer, uint64_t file,
                       struct change *change)
{
    GUARD(&trails->lock);
    if (writer)
        note_tie(add_tie(trails, writer, output, true), change);
    if (file)
        note_tie(add_tie(trails, file, output, false), change);
}

static const struct list *ties_of(const struct hash *table, uint64_t key)
{
    static const struct list none;
    const struct end *end = hash_first(table, key);
    return end ? &end->ties : &none;
}

struct output_list trails_list(struct trails *trails, uint64_t trail)
{
    struct output_list list = {0};
    GUARD(&trails->lock);
    LIST_EACH (struct tie, tie, ties_of(&trails->trails, trail), in_trail)
        ARRAY_PUSH(&list, output_hold(tie->output));
    return list;
}

enum trail_condition trails_condition(struct trails *trails, uint64_t trail)
{
    GUARD(&trails->lock);
    size_t closing = 0;
    LIST_EACH (struct tie, tie, ties_of(&trails->trails, trail), in_trail)
        if (output_state(tie->output) != OUTPUT_OPEN && ++closing == MANY)
            return TRAIL_MANY_CLOSING;
    return hash_first(&trails->trails, trail) ? TRAIL_FEW_CLOSING : TRAIL_EMPTY;
}

bool trails_has_one_writer(struct trails *trails, const struct output *output)
{
    GUARD(&trails->lock);
    const struct end *end = hash_first(&trails->outputs, output_key(output));
    return !end || end->writers_ever <= 1;
}

struct output_list trails_end(struct trails *trails, uint64_t trail, struct change *change)
{
    struct output_list deserted = {0};
    GUARD(&trails->lock);
    LIST_EACH (struct tie, tie, ties_of(&trails->trails, trail), in_trail) {
        if (tie->of_writer && tie->far->writers == 1)
            ARRAY_PUSH(&deserted, output_hold(tie->output));
        change_delete(change, key_of(tie));
        untie(trails, tie);
    }
    return deserted;
}

void trails_forget_output(struct trails *trails, const struct output *output, struct change *change)
{
    GUARD(&trails->lock);
    struct end *end = hash_first(&trails->outputs, output_key(output));
    if (!end)
        return;
    LIST_EACH (struct tie, tie, &end->ties, in_output) {
        change_delete(change, key_of(tie));
        untie(trails, tie);
    }
    drop_if_unused(&trails->outputs, end);
}
