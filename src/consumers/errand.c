#include "consumers/errand.h"

#include <inttypes.h>
#include <limits.h>
#include <unistd.h>

#include "delivery/upload.h"
#include "os/process.h"
#include "os/wakeup.h"
#include "util/text.h"

enum { GRACE_MS = 1000 };

static int find_file(const struct errand *errand, struct source_file *file, struct error *error)
{
    AUTO_OFFER struct offer now = {0};
    int result = source_file_find(errand->source, errand->offer->path, file);
    if (result == 0)
        result = book_find_file(errand->book, errand->number, file, &now);
    if (is_not_there(result) || (result == 0 && now.id != errand->offer->id))
        return -ESTALE;
    return result < 0 ? FAIL_CODE(error, result, "cannot look at it") : 0;
}

/* False if it is still running at `deadline`, or a moment after `stop`. */
static bool await_end(const struct process *process, int stop, int64_t deadline)
{
    struct pollfd watches[] = {{.fd = process->exited, .events = POLLIN},
                               {.fd = stop, .events = POLLIN}};
    while (!watches[0].revents && !watches[1].revents && monotonic_ms() < deadline)
        poll_until(watches, COUNT_OF(watches), deadline);
    return process_has_ended(process, watches[1].revents ? GRACE_MS : 0);
}

int errand_run_command(const struct errand *errand, int stop, struct error *error)
{
    const struct consumer *consumer = errand->consumer;
    AUTO_SOURCE_FILE struct source_file file;
    int result = find_file(errand, &file, error);
    if (result < 0)
        return result;
    AUTO_FREE char *shown = offer_shown_path(errand->offer);
    AUTO_FREE char *argument = path_join(errand->outbox, shown);
    struct process process;
    result = process_start_command(&consumer->command, argument, &process, error);
    if (result < 0)
        return result;
    if (await_end(&process, stop,
                  consumer->command_timeout ? monotonic_ms() + consumer->command_timeout : NEVER))
        return process_finish(&process, error);
    process_kill(&process);
    return FAIL(error, -ETIMEDOUT, "it ran past on.completed.timeout");
}

/* A crash may have come between an upload and its acknowledgement, and a rotation after it. 1 if
 * so, else 0. */
static int was_sent_before(const struct errand *errand, const struct upload *upload,
                           struct error *error)
{
    AUTO_FREE char *earlier = NULL;
    int64_t size = 0;
    int result =
        book_note_attempt(errand->book, errand->number, errand->offer, false, &earlier, &size);
    if (result == 0 && earlier) {
        if ((result = upload_is_there(upload, earlier, size, error)) != 0)
            return result;
        result =
            book_note_attempt(errand->book, errand->number, errand->offer, true, &earlier, &size);
    }
    return result < 0 ? FAIL_CODE(error, result, "cannot write the state") : 0;
}

static int send_cargo(const struct errand *errand, struct contact *contact, struct cargo cargo,
                      struct error *error)
{
    const struct offer *offer = errand->offer;
    AUTO_FREE char *directory = path_directory(offer->path);
    const char *extension = path_extension(offer->shown);
    size_t stem =
        utf8_fit((struct slice){offer->shown, (size_t)(extension - offer->shown)}, NAME_MAX / 2);
    AUTO_FREE char *other =
        xasprintf("%.*s_%016" PRIx64 "%.32s", (int)stem, offer->shown, offer->id, extension);
    /* Its own name counts as claimed: what is there under it is compared, and never overwritten. */
    struct output_row row = {.stage =
                                 offer->marker && offer->size == 0 ? STAGE_MARKER : STAGE_QUEUED,
                             .final_directory = directory,
                             .name = offer->shown,
                             .other_name = other,
                             .claimed_name = offer->shown};
    const struct upload upload = {.contact = contact, .row = &row, .cargo = cargo};
    AUTO_FREE char *path = NULL;
    int result = was_sent_before(errand, &upload, error);
    return result != 0 ? MIN(result, 0) : upload_run(&upload, &path, error);
}

int errand_send(const struct errand *errand, struct carrier *carrier, int64_t patience,
                struct error *error)
{
    struct contact *contact = NULL;
    AUTO_SOURCE_FILE struct source_file file;
    int result = find_file(errand, &file, error);
    if (result < 0)
        return result;
    AUTO_CLOSE int fd = source_file_open(&file);
    if (fd < 0)
        return FAIL_CODE(error, fd, "cannot open it");
    if ((result = carrier_borrow(carrier, patience, &contact, error)) < 0)
        return result;
    result = send_cargo(errand, contact, (struct cargo){fd, file.status.stat, false}, error);
    carrier_return(carrier, contact, result < 0);
    return result;
}
