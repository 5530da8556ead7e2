#include "ship/index/pins.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/os/allowance.h"
#include "base/os/lease.h"
#include "base/text.h"
#include "state/shared_state.h"

enum {
    MOST_DESCRIPTORS = 131072,
    DESCRIPTORS_OF_OTHERS = 262144, /* more than the rest of a server ever takes */
    MOST_MAPPINGS = 30000,          /* half of what Linux gives a process by default */
};

/* So that its owner and mode can still be told when it has been removed too. */
struct pinned_directory {
    struct hash_link link; /* by file_id_hash */
    int fd;
    size_t pins;
};

struct pin {
    struct hash_link link; /* by its row's serial */
    uint64_t file, place;  /* the second is a hash of its directory's path; 0 if inherited */
    uid_t owner;
    int fd; /* or negative, for a mapping */
    void *mapping;
    struct pinned_directory *directory; /* or NULL */
};

struct pins {
    int source;
    struct shared_pins *shared;
    struct hash pins, directories;
    struct allowance *allowance;
    int64_t descriptors_left, most;
    int64_t removed_since_refusal; /* negative if none was refused */
};

static struct shared_pins *map_shared(void)
{
    return shared_state_map(REGION_PINS, sizeof(struct shared_pins));
}

void pins_claim_descriptors(void)
{
    struct shared_pins *shared = map_shared();
    for (int fd = 0; fd < shared->end; fd++) {
        struct file_status status;
        /* A release that knows no pins may have served in between, and closed them. */
        if (shared->of[fd].serial && (file_status_at(fd, "", &status) < 0 ||
                                      file_id_lasting_hash(status.id) != shared->of[fd].file))
            shared->of[fd].serial = 0;
        if (shared->of[fd].serial) {
            shared_state_claim(fd);
            shared_state_claim(shared->of[fd].directory);
        }
    }
    shared_state_unmap(shared, sizeof *shared);
}

/* Takes over `fd`, unless another pin has it already. */
static struct pinned_directory *hold_directory(struct pins *pins, int fd)
{
    struct file_status status;
    bool is_known = fd >= 0 && file_status_at(fd, "", &status) == 0;
    struct pinned_directory *directory =
        is_known ? hash_first(&pins->directories, file_id_hash(status.id)) : NULL;
    if (!directory && is_known && pins->descriptors_left > 0) {
        directory = NEW(struct pinned_directory);
        directory->fd = fd;
        pins->descriptors_left--;
        hash_insert(&pins->directories, &directory->link, file_id_hash(status.id));
    }
    if (!directory || directory->fd != fd)
        close_fd(&fd);
    if (directory)
        directory->pins++;
    return directory;
}

static void free_pin(struct pins *pins, struct pin *pin)
{
    if (pin->fd >= 0) {
        pins->shared->of[pin->fd].serial = 0;
        pins->descriptors_left++;
        close_fd(&pin->fd);
    } else {
        (void)munmap(pin->mapping, 1); /* fails only for a wrong address */
    }
    if (pin->directory && --pin->directory->pins == 0) {
        hash_remove(&pins->directories, &pin->directory->link);
        close_fd(&pin->directory->fd);
        pins->descriptors_left++;
        free(pin->directory);
    }
    allowance_give_back(pins->allowance, pin->owner, 1);
    hash_remove(&pins->pins, &pin->link);
    free(pin);
}

static void share(struct pins *pins, const struct pin *pin)
{
    struct shared_pin *shared = &pins->shared->of[pin->fd];
    pins->shared->end = MAX(pins->shared->end, pin->fd + 1);
    shared->directory = pin->directory ? pin->directory->fd : -1;
    shared->file = pin->file;
    shared->serial = (int64_t)pin->link.hash;
}

static void inherit(struct pins *pins, int fd)
{
    struct shared_pin *shared = &pins->shared->of[fd];
    struct file_status status;
    if (file_status_at(fd, "", &status) < 0 || hash_first(&pins->pins, (uint64_t)shared->serial) ||
        !allowance_take(pins->allowance, status.stat.st_uid, 1)) {
        shared->serial = 0;
        close_fd(&fd);
        return;
    }
    struct pin *pin = NEW(struct pin);
    *pin = (struct pin){.file = file_id_lasting_hash(status.id),
                        .owner = status.stat.st_uid,
                        .fd = fd,
                        .directory = hold_directory(pins, shared->directory)};
    hash_insert(&pins->pins, &pin->link, (uint64_t)shared->serial);
    share(pins, pin);
}

struct pins *pins_new(int source)
{
    const int64_t limit = descriptor_limit();
    const int64_t descriptors =
        MIN(MAX(limit / 16, limit - DESCRIPTORS_OF_OTHERS), MOST_DESCRIPTORS);
    struct pins *pins = NEW(struct pins);
    *pins = (struct pins){.source = source,
                          .shared = map_shared(),
                          .descriptors_left = INT32_MAX, /* no inherited one is refused */
                          .most = descriptors + (geteuid() == 0 ? MOST_MAPPINGS : 0),
                          .removed_since_refusal = -1};
    pins->allowance = allowance_new("owed files that outlast a removal underneath",
                                    pins->most / 4 * 3, pins->most);
    for (int fd = 0; fd < pins->shared->end; fd++)
        if (pins->shared->of[fd].serial)
            inherit(pins, fd);
    pins->descriptors_left = descriptors - (int64_t)(pins->pins.count + pins->directories.count);
    return pins;
}

void pins_free(struct pins *pins)
{
    HASH_EACH (struct pin, pin, &pins->pins)
        free_pin(pins, pin);
    hash_free(&pins->pins);
    hash_free(&pins->directories);
    allowance_free(pins->allowance);
    shared_state_unmap(pins->shared, sizeof *pins->shared);
    free(pins);
}

/* A few descriptors are left to the directories of mapped files. */
static bool keep(struct pins *pins, struct pin *pin, const struct source_file *file, bool opens)
{
    const bool maps = geteuid() == 0;
    if (pins->descriptors_left > (maps ? (pins->most - MOST_MAPPINGS) / 4 : 0)) {
        pin->fd = opens ? source_file_open(file) : fcntl(file->fd, F_DUPFD_CLOEXEC, 0);
        if (pin->fd >= SHARED_PINS)
            close_fd(&pin->fd);
        pins->descriptors_left -= pin->fd >= 0;
        return pin->fd >= 0;
    }
    AUTO_CLOSE int fd = maps ? source_file_open(file) : -1;
    pin->mapping = fd < 0 ? MAP_FAILED : mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, fd, 0);
    if (pin->mapping != MAP_FAILED)
        (void)madvise(pin->mapping, 1, MADV_DONTFORK); /* else only slower */
    return pin->mapping != MAP_FAILED;
}

static uint64_t place_of_row(const struct file_row *row)
{
    return hash_bytes(row->path, (size_t)(path_name(row->path) - row->path)) | 1;
}

static bool add(struct pins *pins, const struct file_row *row, const struct source_file *file,
                bool opens)
{
    pins_remove(pins, row->serial);
    if (!allowance_take(pins->allowance, row->owner, 1))
        return false;
    struct pin *pin = NEW(struct pin);
    *pin =
        (struct pin){.file = row->file, .place = place_of_row(row), .owner = row->owner, .fd = -1};
    if (!keep(pins, pin, file, opens)) {
        allowance_give_back(pins->allowance, row->owner, 1);
        free(pin);
        return false;
    }
    pin->directory = hold_directory(pins, fcntl(file->directory, F_DUPFD_CLOEXEC, 0));
    hash_insert(&pins->pins, &pin->link, (uint64_t)row->serial);
    if (pin->fd >= 0)
        share(pins, pin);
    return true;
}

static const struct pin *pin_of(const struct pins *pins, const struct file_row *row)
{
    const struct pin *pin = hash_first(&pins->pins, (uint64_t)row->serial);
    return pin && pin->file == row->file ? pin : NULL;
}

bool pins_add(struct pins *pins, const struct file_row *row)
{
    const struct pin *pin = pin_of(pins, row);
    if (pin && pin->place == place_of_row(row))
        return true;
    /* Asked first, so that a million files past the limit cost no system call. */
    bool has_room = pin || allowance_take(pins->allowance, row->owner, 1);
    if (has_room && !pin)
        allowance_give_back(pins->allowance, row->owner, 1);
    if (has_room) {
        AUTO_SOURCE_FILE struct source_file file;
        has_room = source_file_find(pins->source, row->path, &file) < 0 ||
                   file_id_lasting_hash(file.status.id) != row->file ||
                   has_unseen_writers(file.fd) || add(pins, row, &file, false);
    }
    if (!has_room)
        pins->removed_since_refusal = MAX(pins->removed_since_refusal, 0);
    return has_room;
}

bool pins_add_leaving(struct pins *pins, const struct file_row *row, const struct source_file *file)
{
    return pin_of(pins, row) || add(pins, row, file, true);
}

void pins_remove(struct pins *pins, int64_t serial)
{
    struct pin *pin = hash_first(&pins->pins, (uint64_t)serial);
    if (!pin)
        return;
    free_pin(pins, pin);
    pins->removed_since_refusal += pins->removed_since_refusal >= 0;
}

bool pins_take_vacancy(struct pins *pins)
{
    bool pays = pins->removed_since_refusal > pins->most / 8;
    if (pays)
        pins->removed_since_refusal = -1;
    return pays;
}

static int open_pin(const struct pin *pin)
{
    char path[64];
    text_format(path, sizeof path, "/proc/self/map_files/%" PRIxPTR "-%" PRIxPTR,
                (uintptr_t)pin->mapping, (uintptr_t)pin->mapping + (uintptr_t)getpagesize());
    return checked_fd(pin->fd >= 0 ? fcntl(pin->fd, F_DUPFD_CLOEXEC, 0)
                                   : open(path, O_PATH | O_CLOEXEC));
}

void pins_drop_removed(struct pins *pins, bool (*is_due)(int fd))
{
    HASH_EACH (struct pin, pin, &pins->pins) {
        struct stat status;
        AUTO_CLOSE int fd = open_pin(pin);
        if (fd >= 0 && fstat(fd, &status) == 0 && status.st_nlink == 0 && is_due(fd))
            free_pin(pins, pin);
    }
}

int pins_open(struct pins *pins, const struct file_row *row, struct source_file *file)
{
    const struct pin *pin = pin_of(pins, row);
    *file = (struct source_file){
        .path = row->path, .directory = -1, .fd = pin ? open_pin(pin) : -ENOENT};
    if (pin && pin->directory)
        file->directory = fcntl(pin->directory->fd, F_DUPFD_CLOEXEC, 0);
    return file->fd < 0 ? file->fd : file_status_at(file->fd, "", &file->status);
}

void pins_list(const struct pins *pins, struct serials *serials)
{
    HASH_EACH (struct pin, pin, &pins->pins)
        ARRAY_PUSH(serials, (int64_t)pin->link.hash);
}
