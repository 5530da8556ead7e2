#include "delivery/carrier.h"

#include "delivery/destination.h"
#include "os/files.h"
#include "os/lease.h"
#include "os/now.h"
#include "os/thread.h"
#include "util/duration.h"
#include "util/heap.h"
#include "util/list.h"
#include "util/text.h"

#define IDLE_LIFE MINUTE

struct loan {
    struct contact contact;
    struct list_link link;
    unsigned borrowers;
};

struct carrier {
    char *destination;
    atomic_bool stopping;
    pthread_mutex_t lock; /* for what follows */
    pthread_cond_t opened;
    struct list loans;
    struct loan *current; /* the others are only waiting for their borrowers */
    bool opening;
    unsigned refusals; /* a count of the openings that failed, and the last one's cause */
    struct error refusal;
    int64_t idle_since;
};

struct carrier *carrier_new(const char *destination)
{
    struct carrier *carrier = NEW(struct carrier);
    carrier->destination = xstrdup(destination);
    mutex_init(&carrier->lock);
    condition_init(&carrier->opened);
    return carrier;
}

void carrier_stop(struct carrier *carrier)
{
    GUARD(&carrier->lock);
    carrier->stopping = true;
    LIST_EACH (struct loan, loan, &carrier->loans, link)
        rclone_interrupt(loan->contact.rclone);
}

static void end_loan(struct carrier *carrier, struct loan *loan)
{
    if (carrier->current == loan)
        carrier->current = NULL;
    if (loan->borrowers > 0)
        return;
    list_remove(&carrier->loans, &loan->link);
    rclone_free(loan->contact.rclone);
    free(loan->contact.remote);
    free(loan->contact.checksum);
    free(loan->contact.directory);
    free(loan);
}

void carrier_free(struct carrier *carrier)
{
    if (carrier->current)
        end_loan(carrier, carrier->current);
    ASSERT(carrier->loans.count == 0);
    free(carrier->destination);
    free(carrier);
}

/* A file server can hang, and this mount would wait for itself. rclone can be killed meanwhile. */
static bool is_on_own_disk(const char *directory)
{
    AUTO_CLOSE int fd = open_nearest(directory);
    return fd >= 0 && !has_unseen_writers(fd);
}

static int survey(struct contact *contact, struct error *error)
{
    json_auto_t *answer = NULL;
    int result = rclone_call(contact->rclone, "operations/fsinfo",
                             json_pack("{so}", "fs", json_text(contact->remote)), &answer, error);
    const json_t *features = json_object_get(answer, "Features");
    const char *root = json_get_text(answer, "Root", "");
    contact->renames = json_is_true(json_object_get(features, "Move"));
    replace_string(&contact->checksum,
                   json_string_value(json_array_get(json_object_get(answer, "Hashes"), 0)));
    if (json_is_true(json_object_get(features, "IsLocal")) && *root == '/')
        contact->directory = xstrdup(root);
    contact->calls =
        contact->directory && is_on_own_disk(root) ? &disk_store_calls : &rclone_store_calls;
    return result;
}

/* Or rclone asks whether it is a file, which S3 may refuse to say. */
static char *as_directory(const char *remote)
{
    return xasprintf("%s%s", remote,
                     text_ends_with(remote, ":") || text_ends_with(remote, "/") ? "" : "/");
}

/* Lets go of the lock meanwhile. */
static int open_loan(struct carrier *carrier, int64_t patience, struct error *error)
{
    AUTO_REMOTE struct remote remote = {0};
    struct rclone *rclone = NULL;
    mutex_unlock(&carrier->lock);
    int result = destination_remote(carrier->destination, &remote, error);
    if (result == 0)
        result = rclone_start(remote.text, &rclone, error);
    mutex_lock(&carrier->lock);
    if (result < 0)
        return result;
    struct loan *loan = NEW(struct loan);
    loan->contact = (struct contact){
        .rclone = rclone, .remote = as_directory(remote.text), .stopping = &carrier->stopping};
    mutex_init(&loan->contact.lock);
    for (size_t i = 0; i < DIRECTORIES_REMEMBERED; i++)
        shared_sync_init(&loan->contact.known[i].names);
    list_append(&carrier->loans, &loan->link);
    rclone_set_patience(rclone, patience);
    if (carrier->stopping)
        rclone_interrupt(rclone);
    mutex_unlock(&carrier->lock);
    result = survey(&loan->contact, error);
    mutex_lock(&carrier->lock);
    carrier->current = loan;
    if (result < 0)
        end_loan(carrier, loan);
    return result;
}

int carrier_borrow(struct carrier *carrier, int64_t patience, struct contact **contact,
                   struct error *error)
{
    GUARD(&carrier->lock);
    const unsigned refusals = carrier->refusals;
    while (carrier->opening)
        condition_wait(&carrier->opened, &carrier->lock);
    if (carrier->stopping)
        return FAIL(error, -ECANCELED, "unmounting");
    if (carrier->current && !rclone_is_running(carrier->current->contact.rclone))
        end_loan(carrier, carrier->current);
    if (!carrier->current && carrier->refusals == refusals) {
        carrier->opening = true;
        carrier->refusals += open_loan(carrier, patience, &carrier->refusal) < 0;
        carrier->opening = false;
        condition_broadcast(&carrier->opened);
    }
    if (!carrier->current)
        return FAIL(error, -EIO, "%s", carrier->refusal.message);
    carrier->current->borrowers++;
    *contact = &carrier->current->contact;
    rclone_set_patience((*contact)->rclone, patience);
    return 0;
}

void carrier_return(struct carrier *carrier, struct contact *contact, bool failed)
{
    struct loan *loan = CONTAINER_OF(contact, struct loan, contact);
    GUARD(&carrier->lock);
    loan->borrowers--;
    carrier->idle_since = monotonic_ms();
    if (failed || loan != carrier->current)
        end_loan(carrier, loan);
}

int64_t carrier_retire(struct carrier *carrier)
{
    GUARD(&carrier->lock);
    if (!carrier->current || carrier->current->borrowers > 0)
        return NEVER;
    if (monotonic_ms() < carrier->idle_since + IDLE_LIFE)
        return carrier->idle_since + IDLE_LIFE;
    end_loan(carrier, carrier->current);
    return NEVER;
}
