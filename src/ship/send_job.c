#include "ship/send_job.h"

#include <unistd.h>

#include "base/os/log.h"
#include "base/records/stamp.h"
#include "base/regex.h"
#include "base/time/timespec.h"
#include "ship/archive/archives.h"
#include "ship/conversion.h"
#include "ship/delivery/upload.h"
#include "ship/destination_path.h"
#include "ship/index/sending.h"

struct sending {
    const struct send_job *job;
    int fd;             /* of the file */
    int64_t changed_ns; /* at which it last had the bytes that were offered */
    int made;           /* what is sent in its place; or negative */
    char *name;
    struct attempt attempt, earlier;
    struct upload upload;
};

static void sending_free(struct sending *sending)
{
    close_fd(&sending->made);
    free(sending->name);
    free(sending->attempt.path);
    free(sending->earlier.path);
    free(sending->upload.place);
}

static int find_file(const struct send_job *job, struct source_file *file, struct error *error)
{
    int result = index_open_owed(job->index, job->consumer, job->row, file);
    if (is_not_there(result))
        return -ESTALE;
    return result < 0 ? FAIL_CODE(error, result, "cannot look at it") : 0;
}

static int explain_state(int result, struct error *error)
{
    return result < 0 ? FAIL_CODE(error, result, "cannot write the state") : 0;
}

int send_by_command(const struct send_job *job, const char *outbox, struct error *error)
{
    AUTO_SOURCE_FILE struct source_file file;
    int result = find_file(job, &file, error);
    if (result < 0)
        return result;
    AUTO_FREE char *shown = file_row_shown_path(job->row);
    AUTO_FREE char *argument = path_join(outbox, shown);
    struct user_command command = job->limits;
    command.words = &job->settings->command;
    command.path = argument;
    if ((result = process_run_command(&command, error)) < 0)
        return result;
    return explain_state(index_acknowledge(job->index, job->consumer, job->row, false), error);
}

int send_to_sink(const struct send_job *job, struct following *following, struct error *error)
{
    AUTO_SOURCE_FILE struct source_file file;
    int result = find_file(job, &file, error);
    if (result < 0)
        return result;
    AUTO_FREE char *log = index_log_of(job->index, job->row, &file);
    AUTO_WAY struct way way = {0};
    index_find_way(job->index, job->row, &way);
    file.path = job->row->path;
    const struct completed_file completed = {job->settings->name, log, &file, &way, job->stopping};
    if ((result = following_finish(following, &completed, error)) < 0)
        return result;
    struct stat now;
    if (fstat(file.fd, &now) < 0)
        return FAIL_CODE(error, last_error(), "cannot look at it");
    if (now.st_size != job->row->size || timespec_ns(now.st_mtim) != job->row->modified_ns)
        return -ESTALE;
    return explain_state(index_acknowledge(job->index, job->consumer, job->row, false), error);
}

static int note_attempt(const struct sending *sending, struct error *error)
{
    const struct send_job *job = sending->job;
    return explain_state(index_note_attempt(job->index, job->consumer, job->row, &sending->attempt),
                         error);
}

/* One note stands for all of a file's names. An earlier one has had to stay until now. */
static int note_begun(const struct upload *upload, const char *name UNUSED, struct error *error)
{
    return upload->begun ? note_attempt(upload->context, error) : 0;
}

/* ESTALE unless the open file has the bytes that were offered. They are read only if its change
 * time is another than at the last check: a rewrite can keep the size and the time of modification.
 * A file that was rotated or removed meanwhile has still been sent. */
static int check_unchanged(struct sending *sending, struct error *error)
{
    const struct file_row *row = sending->job->row;
    struct stat now;
    if (fstat(sending->fd, &now) < 0)
        return FAIL_CODE(error, last_error(), "cannot look at it");
    if (now.st_size != row->size || timespec_ns(now.st_mtim) != row->modified_ns)
        return -ESTALE;
    if (timespec_ns(now.st_ctim) == sending->changed_ns)
        return 0;
    sending->changed_ns = timespec_ns(now.st_ctim);
    struct digest digest;
    int result = upload_digest(sending->fd, sending->job->stopping, &digest);
    if (result < 0)
        return FAIL_CODE(error, result, "cannot read it");
    return digest_equals(&digest, &row->content.stored_digest) ? 0 : -ESTALE;
}

static struct conversion conversion_of(const struct sending *sending)
{
    const struct upload_source *source = &sending->upload.source;
    return (struct conversion){sending->job->state_path, source->fd, source->status.st_size,
                               timespec_ms(source->status.st_mtim), sending->job->stopping};
}

/* Takes over `fd`. It goes with the file's times, owner and mode, but has no ACL. */
static int send_instead(struct sending *sending, int fd, struct error *error)
{
    struct upload_source *source = &sending->upload.source;
    struct stat status;
    if (source->fd == sending->fd)
        source->status.st_mode = rights_without_acl(sending->fd, &source->status);
    close_fd(&sending->made);
    source->fd = sending->made = fd;
    if (fstat(fd, &status) < 0 ||
        futimens(fd, (struct timespec[]){source->status.st_atim, source->status.st_mtim}) < 0)
        return FAIL_CODE(error, last_error(), "cannot prepare its copy");
    source->status.st_size = status.st_size;
    return 0;
}

static void extend_name(struct sending *sending, enum packing packing)
{
    AUTO_FREE char *name = sending->name;
    sending->name = name_with_ending(name, packing_extension(packing));
}

static int find_packing(const struct sending *sending, enum packing *packing, struct error *error)
{
    char start[PACKING_MAGIC_SIZE];
    ssize_t got = pread_all(sending->upload.source.fd, start, sizeof start, 0);
    if (got < 0)
        return FAIL_CODE(error, (int)got, "cannot read it");
    *packing = packing_of_start((struct slice){start, (size_t)got});
    return 0;
}

static int convert(struct sending *sending, struct error *error)
{
    const struct send_job *job = sending->job;
    const struct conversion conversion = conversion_of(sending);
    AUTO_FREE char *input = converter_input_name(job->row);
    AUTO_FREE char *output = converter_output_name(job->row, job->settings->suffix);
    struct user_command program = job->limits;
    program.words = &job->settings->convert;
    enum packing packing = PACKING_NONE;
    int result = conversion_run(&conversion, program, input, output, error);
    if (result < 0 || (result = send_instead(sending, result, error)) < 0 ||
        (result = find_packing(sending, &packing, error)) < 0)
        return result;
    sending->attempt.is_converted = true;
    sending->upload.origin = job->row->content.digest;
    free(sending->name);
    sending->name = converted_name(job->row, job->settings->suffix);
    if (!job->settings->suffix)
        extend_name(sending, packing);
    return 0;
}

/* Without the room for that it goes as it is, since only delivery can free a full disk. */
static int compress(struct sending *sending, struct error *error)
{
    static struct log_limit warnings;
    const struct conversion conversion = conversion_of(sending);
    const enum packing wanted = sending->job->settings->packing;
    enum packing packing = PACKING_NONE;
    int result = find_packing(sending, &packing, error);
    if (result < 0 || packing != PACKING_NONE)
        return result;
    int fd = conversion_compress(&conversion, wanted, &sending->attempt.digest);
    if (fd == -ENOSPC) {
        log_limited(&warnings, "there is no room to compress %s, so it is sent as it is",
                    sending->job->row->path);
        return 0;
    }
    if (fd < 0)
        return FAIL_CODE(error, fd, "cannot compress it");
    extend_name(sending, wanted);
    return send_instead(sending, fd, error);
}

/* Settles the bytes to send, and their name. */
static int prepare(struct sending *sending, struct error *error)
{
    const struct send_job *job = sending->job;
    const struct file_row *row = job->row;
    sending->name = xstrdup(row->marker ? path_name(row->path) : row->shown);
    int result = check_unchanged(sending, error);
    if (result == 0 && !row->marker && job->settings->convert.count > 0)
        result = convert(sending, error);
    if (result == 0 && !row->marker && job->settings->packing != PACKING_NONE)
        result = compress(sending, error);
    if (result < 0)
        return result;
    struct attempt *attempt = &sending->attempt;
    attempt->size = sending->upload.source.status.st_size;
    if (sending->made < 0)
        attempt->digest = row->content.stored_digest;
    if (!digest_is_known(&attempt->digest))
        result = upload_digest(sending->upload.source.fd, job->stopping, &attempt->digest);
    return result < 0 ? FAIL_CODE(error, result, "cannot read it") : 0;
}

static int run_upload(struct remote_store *store, void *context, struct error *error)
{
    struct sending *sending = context;
    int result = check_unchanged(sending, error);
    if (result == 0 && !sending->upload.begun)
        result = note_attempt(sending, error);
    if (result < 0 || (result = upload_run(store, &sending->upload, error)) < 0)
        return result;
    return sending->made >= 0 ? 0 : check_unchanged(sending, error);
}

static int send_to(struct sending *sending, const char *directory, struct remote_pool *pool,
                   bool *is_down, struct error *error)
{
    const struct send_job *job = sending->job;
    struct upload *upload = &sending->upload;
    free(sending->earlier.path);
    int result = index_find_attempt(job->index, job->consumer, job->row, &sending->earlier);
    if (result < 0)
        return FAIL_CODE(error, result, "cannot read the state");
    free(sending->attempt.path);
    sending->attempt.path = path_join(directory, sending->name);
    upload->directory = directory;
    upload->name = sending->name;
    upload->begun = sending->earlier.path;
    upload->begun_size = sending->earlier.size;
    upload->begun_digest = sending->earlier.digest;
    return remote_pool_run(pool, run_upload, sending, is_down, error);
}

/* A marker is made later than its files, so its own time could lead it elsewhere. */
static int list_directories(const struct sending *sending, struct strings *directories,
                            struct error *error)
{
    const struct send_job *job = sending->job;
    const struct template *template = job->settings->directory;
    int result = sending->upload.kind == UPLOAD_MARKER && template &&
                         (template_needs(template) & (NEEDS_TIME | NEEDS_ARRIVAL | NEEDS_FILE_NAME))
                     ? index_list_places_beside(job->index, job->consumer, job->row, directories)
                     : 0;
    if (result < 0 || directories->count > 0)
        return result < 0 ? FAIL_CODE(error, result, "cannot read the state") : 0;
    char *directory = NULL;
    if ((result = destination_directory(job->settings, job->row, &directory, error)) == 0)
        ARRAY_PUSH(directories, directory);
    return result;
}

/* What lies there may be from an earlier attempt. */
static struct stored_copy copy_of(const struct sending *sending)
{
    const struct upload *upload = &sending->upload;
    const struct attempt *attempt = digest_equals(&upload->found, &sending->earlier.digest)
                                        ? &sending->earlier
                                        : &sending->attempt;
    const bool is_earlier = digest_is_known(&upload->found);
    return (struct stored_copy){.path = upload->place,
                                .size = is_earlier ? upload->begun_size : attempt->size,
                                .digest = is_earlier ? upload->found : attempt->digest,
                                .is_converted = attempt->is_converted};
}

/* Others' UUIDs may be those of a job that ran on several hosts. */
static bool has_sinks_uuid(int fd, const char *name)
{
    AUTO_BUFFER struct buffer bytes = {0};
    return regex_matches_once("(?s).*_[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[0-9a-f-]{17}.*",
                              slice_of(name), NULL) &&
           stamp_read(fd, &bytes, &(struct stamp){0});
}

int send_to_destination(const struct send_job *job, struct remote_pool *pool, bool *is_down,
                        struct error *error)
{
    const struct file_row *row = job->row;
    AUTO_SOURCE_FILE struct source_file file;
    int result = find_file(job, &file, error);
    if (result < 0)
        return result;
    AUTO_CLOSE int fd = source_file_open(&file);
    if (fd < 0)
        return FAIL_CODE(error, fd, "cannot open it");
    AUTO_WAY struct way way = {0};
    index_find_way(job->index, row, &way);
    rights_narrow(&way, fd, &file.status.stat);
    __attribute__((cleanup(sending_free))) struct sending sending = {
        .job = job,
        .fd = fd,
        /* Without a digest, all that can be told is that it stays as it is. */
        .changed_ns = digest_is_known(&row->content.stored_digest)
                          ? row->changed_ns
                          : timespec_ns(file.status.stat.st_ctim),
        .made = -1,
        .upload = {.kind = row->marker && row->size == 0 ? UPLOAD_MARKER : UPLOAD_FILE,
                   .source = {fd, file.status.stat, false, &way},
                   .state_path = job->state_path,
                   .id = row->id,
                   .consumer = job->settings->name,
                   .note_begun = note_begun,
                   .context = &sending}};
    AUTO_STRINGS struct strings directories = {0};
    if ((result = list_directories(&sending, &directories, error)) == 0)
        result = prepare(&sending, error);
    sending.upload.has_uuid = result == 0 && has_sinks_uuid(fd, sending.name);
    for (size_t i = 0; result == 0 && i < directories.count; i++)
        result = send_to(&sending, directories.items[i], pool, is_down, error);
    if (result < 0)
        return result;
    const struct stored_copy copy = copy_of(&sending);
    const struct archive_delivery delivery = {
        row,  &file, sending.made < 0 || sending.attempt.is_converted ? fd : sending.made,
        &way, &copy, job->stopping};
    if (job->settings->archive && !row->marker &&
        (result = archive_note_delivery(job->index, job->settings->archive, &delivery)) < 0)
        return FAIL_CODE(error, result, "cannot note it for a manifest");
    return explain_state(index_acknowledge_at(job->index, job->consumer, row, &copy), error);
}
