#include "sink/journal/underneath_copy.h"

#include <stdio.h>
#include <unistd.h>

#include "base/os/rights.h"
#include "base/text.h"
#include "base/time/timespec.h"
#include "base/units.h"
#include "base/unpack.h"
#include "sink/journal/underneath_file.h"
#include "sink/stream/members.h"

#define DRAFT_NAME "unpacked"
#define SEPARATORS ".-_"
#define DIGITS "0123456789"

/* A file that stays empty or open for longer is taken for a log. */
#define EMPTY_PATIENCE (10 * SECOND)
#define OPEN_PATIENCE HOUR

/* NULs pack so well that they need a limit of their own. This gives one of 250 GiB. */
#define SIZE_FOR_HOLES (1024 * MIB)
#define LEAST_ROOM (64 * MIB)

enum { PIECE_SIZE = 65536, MOST_GROWTH = 250 };

static bool is_rotation_suffix(const char *rest)
{
    return *rest && strchr(SEPARATORS, *rest) && !rest[strspn(rest, SEPARATORS DIGITS)] &&
           strpbrk(rest, DIGITS);
}

static bool has_rotation_suffix(const char *name)
{
    while (*name && !is_rotation_suffix(name))
        name++;
    return *name;
}

/* --- What its original has given --- */

struct comparison {
    const char *path; /* without a packing's extension */
    bool was_packed;
    uint64_t identity;
    int64_t size, born, modified;
    bool is_followed, must_wait;
    int64_t given;
    /* When its original was last truncated, and since when a plain copy of its size is followed. */
    int64_t last_cut, twin_since;
};

static void compare_original(const struct followed_file *other, struct comparison *copy)
{
    const struct journal_file *file = other->file;
    const int64_t cut = file->cut_ns;
    const int64_t cut_at = MIN(file->cut_at, copy->size);
    copy->last_cut = MAX(copy->last_cut, cut);
    if (!file->first_freed_ns || file->first_freed_ns > copy->born) /* a later file of that name */
        return;
    if (cut >= copy->modified)
        copy->given = MAX(copy->given, cut_at);
    else if (other->seen >= copy->size)
        copy->given = copy->size;
}

static void compare(const struct followed_file *other, void *context)
{
    struct comparison *copy = context;
    copy->is_followed |= other->file->identity == copy->identity;
    if (!text_starts_with(copy->path, other->name))
        return;
    const char *rest = copy->path + strlen(other->name);
    if (*rest ? !is_rotation_suffix(rest) : !copy->was_packed)
        return;
    copy->must_wait |= other->is_failing;
    if (*rest)
        compare_original(other, copy);
    else if (other->seen == copy->size)
        copy->twin_since = MAX(copy->twin_since, other->file->followed_ns);
}

/* It keeps its times, which a second try goes by. */
static int free_given(struct journals *journals, struct comparison *comparison, int fd,
                      const struct stat *status)
{
    /* Twice, since a block that was under way does not notice a truncation. */
    journals_settle(journals, (struct journal_choice){0});
    journals_settle(journals, (struct journal_choice){0});
    comparison->given = comparison->twin_since = 0;
    journals_list_followed(journals, compare, comparison);
    if (comparison->must_wait)
        return -EIO;
    if (comparison->twin_since > comparison->last_cut) /* it was packed from that one */
        comparison->given = comparison->size;
    int result = journal_file_free_until(&(struct journal_file){.fd = fd}, comparison->given);
    if (result == 0)
        result = checked(futimens(fd, (struct timespec[]){status->st_atim, status->st_mtim}));
    return result < 0 ? result : checked(fsync(fd));
}

/* --- Packed ones --- */

/* Takes a piece's size off `room`, unless it is all NULs. */
static int write_sparsely(int fd, struct slice piece, int64_t offset, int64_t *room)
{
    if (!piece.data[0] && memcmp(piece.data, piece.data + 1, piece.size - 1) == 0)
        return 0;
    *room -= (int64_t)piece.size;
    return *room < 0 ? -EILSEQ : pwrite_all(fd, piece.data, piece.size, offset);
}

struct packed_reader {
    int fd;
    struct unpack *unpack;
    int64_t taken;
    char *bytes;
    struct slice rest;
};

/* Up to PIECE_SIZE bytes, and 0 at the end. */
static ssize_t read_unpacked(struct packed_reader *reader, char *out)
{
    struct error cause;
    for (;;) {
        ssize_t got = unpack_some(reader->unpack, &reader->rest, out, PIECE_SIZE, &cause);
        if (got != 0)
            return got;
        got = pread_all(reader->fd, reader->bytes, PIECE_SIZE, reader->taken);
        if (got <= 0)
            return got < 0 ? got : unpack_end(reader->unpack, &cause);
        reader->rest = (struct slice){reader->bytes, (size_t)got};
        reader->taken += got;
    }
}

/* EILSEQ unless it starts with a NUL and is whole. With no `target`, it looks only at the first. */
static int unpack_sparsely(int fd, enum packing packing, int64_t size, int target)
{
    AUTO_UNPACK struct unpack *unpack = unpack_new(packing, MAX(size, (int64_t)SIZE_FOR_HOLES));
    AUTO_FREE char *out = xreallocarray(NULL, 2, PIECE_SIZE);
    struct packed_reader reader = {fd, unpack, 0, out + PIECE_SIZE, slice_of("")};
    int64_t room = MIN(size, INT64_MAX / MOST_GROWTH) * MOST_GROWTH;
    room = MAX(room, (int64_t)LEAST_ROOM);
    int64_t given = 0;
    ssize_t got = read_unpacked(&reader, out);
    if (got <= 0 || out[0])
        return got < 0 ? (int)got : -EILSEQ;
    if (target < 0)
        return 0;
    for (; got > 0; given += got, got = read_unpacked(&reader, out)) {
        int result = write_sparsely(target, (struct slice){out, (size_t)got}, given, &room);
        if (result < 0)
            return result;
    }
    return got < 0 ? (int)got : checked(ftruncate(target, given));
}

static int replace_packed(struct journals *journals, const struct underneath_copy *copy,
                          enum packing packing, struct comparison *comparison)
{
    const struct stat *packed = &copy->status->stat;
    AUTO_CLOSE int draft = checked_fd(openat(
        copy->drafts, DRAFT_NAME, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, S_IRUSR | S_IWUSR));
    if (draft < 0)
        return draft;
    if (fchown(draft, packed->st_uid, packed->st_gid) < 0)
        return last_error();
    struct file_status status;
    int result = unpack_sparsely(*copy->fd, packing, packed->st_size, draft);
    if (result < 0 || (result = file_status_at(draft, "", &status)) < 0)
        return result;
    comparison->size = status.stat.st_size;
    int64_t hole = underneath_first_hole(draft, comparison->size);
    if (hole <= 0)
        return hole < 0 ? (int)hole : -EILSEQ;
    if ((result = free_given(journals, comparison, draft, packed)) < 0)
        return result;
    AUTO_CLOSE int fd = reopen(draft, O_RDONLY | O_NONBLOCK);
    if (fd < 0 || fchmod(fd, rights_without_acl(*copy->fd, packed) & ACCESSPERMS) < 0)
        return fd < 0 ? fd : last_error();
    /* If it has been rotated on meanwhile, it is found again under its new name. */
    result = file_status_at(copy->directory, path_name(copy->path), &status);
    if (result < 0 || !file_id_equals(status.id, copy->status->id))
        return result < 0 ? result : -ENOENT;
    if (renameat(copy->drafts, DRAFT_NAME, copy->directory, path_name(copy->path)) < 0)
        return last_error();
    close_fd(copy->fd);
    *copy->fd = take_fd(&fd);
    return file_status_at(*copy->fd, "", copy->status);
}

static int trim_packed(struct journals *journals, const struct underneath_copy *copy,
                       enum packing packing, struct comparison *comparison)
{
    int result = unpack_sparsely(*copy->fd, packing, comparison->size, -1);
    if (result == 0 && (result = replace_packed(journals, copy, packing, comparison)) < 0)
        (void)unlinkat(copy->drafts, DRAFT_NAME, 0); /* else the next one replaces it */
    return result == 0 ? COPY_UNPACKED : result == -EILSEQ ? COPY_READY : result;
}

int underneath_copy_trim(struct journals *journals, const struct underneath_copy *copy)
{
    const enum packing packing = packing_of_name(copy->path);
    AUTO_FREE char *path = xstrdup(copy->path);
    path[strlen(path) - strlen(packing_extension(packing))] = '\0';
    if (packing == PACKING_NONE && !has_rotation_suffix(path_name(path)))
        return COPY_READY;
    struct file_status *status = copy->status;
    struct comparison comparison = {
        .path = path,
        .was_packed = packing != PACKING_NONE,
        .identity = file_id_lasting_hash(status->id),
        .born = status->id.birth_ns ? status->id.birth_ns : timespec_ns(status->stat.st_ctim)};
    journals_list_followed(journals, compare, &comparison);
    if (comparison.is_followed)
        return COPY_READY;
    /* In this order: with no writer, what is then seen of it is all. */
    const bool is_open = journal_file_has_writer(&(struct journal_file){.fd = *copy->fd});
    char start[PACKING_MAGIC_SIZE];
    int result = file_status_at(*copy->fd, "", status);
    ssize_t got = result < 0 ? result : pread_all(*copy->fd, start, sizeof start, 0);
    if (got < 0)
        return (int)got;
    const int64_t age = (real_ns() - comparison.born) / NS_PER_MS;
    const bool is_packed =
        comparison.was_packed && packing_of_start((struct slice){start, (size_t)got}) == packing;
    if (got == 0 || status->stat.st_size == 0)
        return age < EMPTY_PATIENCE ? COPY_UNFINISHED : COPY_READY;
    if (start[0] && !is_packed)
        return COPY_READY;
    const struct journal_file file = {.fd = *copy->fd, .is_underneath = true};
    if (is_open && is_packed &&
        first_member_in(&file, 0, status->stat.st_size) == FIRST_MEMBER_TEXT)
        return COPY_READY; /* a live log, since what is packed of a routed one starts with NULs */
    if (is_open)
        return age < OPEN_PATIENCE ? COPY_UNFINISHED : COPY_READY;
    comparison.size = status->stat.st_size;
    comparison.modified = timespec_ns(status->stat.st_mtim);
    comparison.must_wait = false;
    if (is_packed)
        return trim_packed(journals, copy, packing, &comparison);
    int64_t hole = underneath_first_hole(*copy->fd, comparison.size);
    if (hole < 0 || (hole == 0 && !underneath_is_torn_copy(*copy->fd, comparison.size)))
        return (int)hole;
    return free_given(journals, &comparison, *copy->fd, &status->stat);
}
