#include "sink/journal/underneath_file.h"

#include <inttypes.h>
#include <pthread.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/os/rights.h"
#include "base/os/walk.h"
#include "base/text.h"
#include "base/time/timespec.h"
#include "sink/output/torn.h"
#include "sink/stream/contents.h"
#include "sink/stream/members.h"
#include "state/shared_state.h"

/* In its input's name, between that of a journal and its identity. */
#define NAME_INFIX "-underneath-"

#define CLOCK_TICK_NS (10 * NS_PER_MS)

enum { HEAD_SIZE = 4096, PIECE_SIZE = 65536, SHORTEST_HOLE = 16 };

static bool has_identity(int directory, const char *name, uint64_t identity)
{
    struct file_status status;
    return file_status_at(directory, name, &status) == 0 && S_ISREG(status.stat.st_mode) &&
           file_id_lasting_hash(status.id) == identity;
}

/* --- From one server to the next --- */

static struct shared_followed *shared;
static ARRAY(int) inherited;

static void map_shared(void)
{
    shared = shared_state_map(REGION_UNDERNEATH, sizeof *shared);
}

static void need_shared(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, map_shared); /* fails only for a wrong argument */
}

_Atomic uint64_t *underneath_files_share(int fd, uint64_t identity)
{
    if (fd >= SHARED_FOLLOWED)
        return NULL;
    need_shared();
    shared->end = MAX(shared->end, fd + 1);
    shared->identities[fd] = identity;
    return &shared->identities[fd];
}

void underneath_files_claim_descriptors(void)
{
    need_shared();
    for (int fd = 0; fd < shared->end; fd++) {
        if (!shared->identities[fd])
            continue;
        /* A release that does not know them may have served in between, and closed them. */
        if (has_identity(fd, "", shared->identities[fd])) {
            shared_state_claim(fd);
            ARRAY_PUSH(&inherited, fd);
        } else {
            shared->identities[fd] = 0;
        }
    }
}

void underneath_files_list_inherited(void (*visit)(int fd, void *context), void *context)
{
    for (size_t i = 0; i < inherited.count; i++)
        visit(inherited.items[i], context);
}

void underneath_files_close_inherited(void)
{
    for (size_t i = 0; i < inherited.count; i++) {
        shared->identities[inherited.items[i]] = 0;
        close_fd(&inherited.items[i]);
    }
    free(inherited.items);
    memset(&inherited, 0, sizeof inherited);
}

/* Anew, since the last server may have died with a lease on its own. */
static int open_inherited(uint64_t identity)
{
    for (size_t i = 0; i < inherited.count; i++)
        if (shared->identities[inherited.items[i]] == identity)
            return reopen(inherited.items[i], O_RDONLY | O_NONBLOCK);
    return -ENOENT;
}

/* --- Finding it --- */

static struct journal_file *wrap(const struct journal_folders *folders, const char *name, int fd,
                                 uint64_t identity)
{
    struct journal_file *file = NEW(struct journal_file);
    *file = (struct journal_file){.folder = folders->items[FOLDER_SOURCE],
                                  .name = xstrdup(name),
                                  .fd = fd,
                                  .routed_fd = -1,
                                  .is_underneath = true,
                                  .identity = identity,
                                  .shared_identity = underneath_files_share(fd, identity),
                                  .followed_ns = real_ns()};
    return file;
}

struct journal_file *underneath_file_new(const struct journal_folders *folders, int fd,
                                         uint64_t identity, uint64_t number)
{
    AUTO_FREE char *start = journal_folders_name(folders, number);
    AUTO_FREE char *name = xasprintf("%s" NAME_INFIX "%016" PRIx64, start, identity);
    return wrap(folders, name, fd, identity);
}

bool is_underneath_name(const char *name)
{
    return strstr(name, NAME_INFIX) != NULL;
}

struct search {
    uint64_t identity;
    char *path;
};

static bool compare(const char *path, int directory UNUSED, const struct file_status *status,
                    void *context)
{
    struct search *search = context;
    if (file_id_lasting_hash(status->id) == search->identity)
        search->path = xstrdup(path);
    return !search->path;
}

/* Returns the directory that has it, and its `name` there. Mostly it is still at `first_path`. */
static int locate(const struct journal_folders *folders, const char *first_path, uint64_t identity,
                  char **name)
{
    int source = folders->items[FOLDER_SOURCE].parent;
    struct search search = {.identity = identity};
    AUTO_FREE char *dynamic = path_join(DYNAMIC_USERS_NAME, folders->sink_name);
    const char *roots[] = {folders->sink_name, dynamic};
    for (size_t i = 0; i < COUNT_OF(roots) && !search.path; i++) {
        AUTO_FREE char *path = path_join(roots[i], first_path);
        AUTO_CLOSE int fd = open_beneath(source, path, O_PATH);
        if (fd >= 0 && has_identity(fd, "", identity))
            search.path = xstrdup(path);
    }
    int failure = 0;
    for (size_t i = 0; i < COUNT_OF(roots) && !search.path; i++) {
        int result =
            walk_tree(source, roots[i], &(struct walker){.file = compare, .context = &search});
        failure = MIN(failure, result);
    }
    AUTO_FREE char *path = search.path;
    if (!path)
        return failure < 0 ? failure : -ENOENT;
    AUTO_FREE char *parent = path_directory(path);
    *name = xstrdup(path_name(path));
    return open_beneath(source, parent, O_PATH | O_DIRECTORY);
}

int underneath_file_find(const struct journal_folders *folders, const struct writer *writer,
                         struct journal_file **file)
{
    const struct input *input = writer_input(writer);
    const char *infix = strstr(input->name, NAME_INFIX);
    uint64_t identity = infix ? strtoull(infix + strlen(NAME_INFIX), NULL, 16) : 0;
    AUTO_FREE char *name = NULL;
    AUTO_CLOSE int directory = journal_folder_open(folders->items[FOLDER_SOURCE], false);
    bool is_retired = directory >= 0 && has_identity(directory, input->name, identity);
    AUTO_CLOSE int fd = open_inherited(identity);
    if (fd < 0 && !is_retired) {
        close_fd(&directory);
        directory = locate(folders, writer_origin(writer).path, identity, &name);
    }
    if (fd < 0)
        fd = directory < 0
                 ? directory
                 : open_beneath(directory, name ? name : input->name, O_RDONLY | O_NONBLOCK);
    if (fd < 0 || !has_identity(fd, "", identity))
        return fd < 0 ? fd : -ENOENT;
    *file = wrap(folders, input->name, take_fd(&fd), identity);
    (*file)->is_in_folder = is_retired;
    (*file)->starts_with_hole = !input->starts_file;
    (*file)->first_freed_ns = input->position > 0; /* long ago */
    return 0;
}

/* --- Truncation and holes --- */

bool underneath_file_is_rewritten(const struct journal_file *file, int64_t seen)
{
    char head[HEAD_SIZE];
    int64_t size = journal_file_size(file);
    if (size >= 0 && size < seen)
        return true;
    /* After a failure to read, routing fails too. */
    if (file->starts_with_hole)
        return pread_all(file->fd, head, 1, 0) == 1 && head[0];
    ssize_t got = file->head_size > 0 ? pread_all(file->fd, head, file->head_size, 0) : -1;
    return got >= 0 && hash_bytes(head, (size_t)got) != file->head_hash;
}

bool underneath_file_has_room(const struct journal_file *file, int64_t size)
{
    char tail[SHORTEST_HOLE] = {0};
    return size >= SHORTEST_HOLE &&
           pread_all(file->fd, tail, sizeof tail, size - SHORTEST_HOLE) >= 0 &&
           memcmp(tail, (char[SHORTEST_HOLE]){0}, sizeof tail) == 0 &&
           journal_file_has_writer(file);
}

static int note_head(struct journal_file *file)
{
    char head[HEAD_SIZE];
    ssize_t got = pread_all(file->fd, head, sizeof head, 0);
    if (got < 0)
        return (int)got;
    file->head_size = (size_t)got;
    file->head_hash = hash_bytes(head, (size_t)got);
    return 0;
}

static int64_t end_of_zeros(const struct journal_file *file, int64_t from, int64_t size)
{
    AUTO_FREE char *piece = xreallocarray(NULL, 1, PIECE_SIZE);
    int64_t end = from;
    for (ssize_t zeros = PIECE_SIZE; zeros == PIECE_SIZE && end < size; end += zeros) {
        int64_t data = lseek(file->fd, end, SEEK_DATA); /* after a failure, reading tells */
        data = MIN(data, size);
        end = MAX(end, data);
        ssize_t got = pread_all(file->fd, piece, (size_t)MIN(PIECE_SIZE, size - end), end);
        if (got < 0)
            return got;
        for (zeros = 0; zeros < got && !piece[zeros];)
            zeros++;
    }
    return end;
}

/* A hole is left by routing, in the file and its copies, and by truncating under a writer that does
 * not append. The NULs at the start of a file that is no text are none. */
static int64_t end_of_hole(const struct journal_file *file, int64_t from, int64_t size)
{
    char first = 0;
    ssize_t got = pread_all(file->fd, &first, 1, from);
    if (got <= 0 || first)
        return got < 0 ? got : from;
    int64_t end = end_of_zeros(file, from, size);
    if (end < 0 || from > 0)
        return end < 0 || end - from >= SHORTEST_HOLE ? end : from;
    AUTO_FREE char *piece = xreallocarray(NULL, 1, PIECE_SIZE);
    if ((got = pread_all(file->fd, piece, PIECE_SIZE, end)) < 0)
        return got;
    const struct slice behind = {piece, (size_t)got};
    return starts_as_binary(behind) && first_member_of(behind) == FIRST_MEMBER_NONE ? from : end;
}

int64_t underneath_first_hole(int fd, int64_t size)
{
    return end_of_hole(&(struct journal_file){.fd = fd}, 0, size);
}

bool underneath_is_torn_copy(int fd, int64_t size)
{
    const struct journal_file file = {.fd = fd};
    AUTO_FREE char *piece = xreallocarray(NULL, 1, PIECE_SIZE);
    const int64_t start = end_of_zeros(&file, 0, size);
    const ssize_t got = start < SHORTEST_HOLE ? 0 : pread_all(fd, piece, PIECE_SIZE, start);
    const size_t length = got > 0 ? strnlen(piece, (size_t)got) : 0;
    const int64_t end = start + (int64_t)length;
    return length > 0 && end % SECTOR_SIZE == 0 && memchr(piece, '\n', length) &&
           end_of_zeros(&file, end, size) >= MIN(size, end + SHORTEST_HOLE);
}

static void note_cut(struct journal_file *file, int64_t routed)
{
    file->cut_at = routed;
    file->cut_ns = real_ns();
}

/* A block may come before the news of a chmod, and for a file with no name there is none. */
static int narrow_mode(struct writer *writer, int fd)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return last_error();
    struct owner owner = writer_origin(writer).owner;
    owner.mode &= rights_without_acl(fd, &status) | ~(mode_t)077;
    (void)writer_set_owner(writer, owner); /* a failure shows with its records */
    return 0;
}

int underneath_file_prepare(struct writer *writer, int64_t size)
{
    struct journal_file *file = writer_input(writer)->journal;
    /* Or a power cut could leave it shorter than its position. */
    if (size > file->written_out && fdatasync(file->fd) < 0)
        return last_error();
    file->written_out = size;
    const int narrowed = narrow_mode(writer, file->fd);
    if (narrowed < 0)
        return narrowed;
    const struct input_progress progress = writer_progress(writer);
    if (underneath_file_is_rewritten(file, progress.seen)) {
        int result = writer_move_input(writer, 0);
        if (result < 0)
            return result;
        note_cut(file, progress.routed);
        file->starts_with_hole = false;
        file->head_size = 0;
        file->freed = file->written_out = 0;
        return 1;
    }
    int64_t end = end_of_hole(file, progress.routed, size);
    if (end <= progress.routed)
        return end < 0 ? (int)end : file->starts_with_hole ? 0 : note_head(file);
    int result = writer_move_input(writer, end);
    if (result == 0 && progress.routed > 0) /* truncated under a writer that does not append */
        note_cut(file, progress.routed);
    return result < 0 ? result : 1;
}

int underneath_file_free_routed(struct writer *writer)
{
    struct journal_file *file = writer_input(writer)->journal;
    const struct input_progress progress = writer_progress(writer);
    if (progress.routed <= file->freed)
        return 0;
    if (!file->first_freed_ns) /* by the clock of files' times, which lags */
        file->first_freed_ns = real_ns() - CLOCK_TICK_NS;
    int result = writer_sync_position(writer);
    /* As late as can be, since what follows would take the new bytes. */
    if (result < 0 || underneath_file_is_rewritten(file, progress.seen))
        return result;
    result = journal_file_free_until(file, progress.routed);
    if (result < 0 || file->starts_with_hole)
        return result;
    file->starts_with_hole = true;
    return fsync(file->fd) < 0 ? last_error() : writer_forget_start(writer);
}

/* --- Removal --- */

int underneath_file_retire(const struct journal_folders *folders, const struct writer *writer)
{
    struct journal_file *file = writer_input(writer)->journal;
    AUTO_FREE char *name = NULL;
    AUTO_CLOSE int directory = locate(folders, writer_origin(writer).path, file->identity, &name);
    if (directory < 0 || !name) /* it has been removed, or moved out of the sink */
        return is_not_there(directory) ? 0 : directory;
    AUTO_CLOSE int folder = journal_folder_open(file->folder, true);
    int result = folder < 0 ? folder : rename_exclusive(directory, name, folder, file->name);
    /* The descriptor then keeps it. */
    if (result == -EXDEV || result == -EPERM || result == -EACCES || result == -ENOSPC)
        return has_identity(directory, name, file->identity) ? checked(unlinkat(directory, name, 0))
                                                             : -EAGAIN;
    if (result < 0)
        return result;
    file->is_in_folder = has_identity(folder, file->name, file->identity);
    if (file->is_in_folder)
        return 0;
    result = rename_exclusive(folder, file->name, directory, name); /* another had got the name */
    return result < 0 ? result : -EAGAIN;
}
