#include "files/strategies/dated_directories.h"

#include "base/duration.h"
#include "base/hash.h"
#include "base/os/files.h"
#include "base/text.h"
#include "files/completion/rotation.h"
#include "files/strategies/builtin.h"
#include "files/strategies/series_order.h"

enum { MOST_REMEMBERED = 64 };

/* What the last pass of this thread has found in the latest directory, which is the same for all
 * the files of one directory. */
static _Thread_local struct {
    uint64_t listing, logs[MOST_REMEMBERED];
    bool answers[MOST_REMEMBERED];
    size_t count;
} last;

static bool has_shape_of(const char *name, struct slice own)
{
    for (size_t i = 0; i < own.size; i++)
        if (is_digit(own.data[i]) ? !is_digit(name[i]) : name[i] != own.data[i])
            return false;
    return name[own.size] == '\0';
}

/* Replaces *directory with the last of its entries that is named like `own`. */
static int enter_latest(int *directory, struct slice own, struct buffer *path)
{
    AUTO_CLOSEDIR DIR *listing = NULL;
    AUTO_FREE char *latest = xstrdup("");
    int result = open_listing(*directory, "", &listing);
    for (struct dirent *entry; result == 0 && (result = read_entry(listing, &entry)) == 0 && entry;)
        if (has_shape_of(entry->d_name, own) && strcmp(entry->d_name, latest) > 0)
            replace_string(&latest, entry->d_name);
    int next = result < 0 ? result
               : *latest  ? open_beneath(*directory, latest, O_PATH | O_DIRECTORY)
                          : -ENOENT;
    close_fd(directory);
    *directory = next;
    buffer_printf(path, "%s/", latest);
    return MIN(next, 0);
}

static bool has_later_file(const struct settlefs_file *file, int directory, const char *log)
{
    AUTO_CLOSEDIR DIR *listing = NULL;
    int result = open_listing(directory, "", &listing);
    for (struct dirent *entry;
         result == 0 && (result = read_entry(listing, &entry)) == 0 && entry;) {
        AUTO_FREE char *other = log_name(entry->d_name);
        struct series_member member;
        if (text_equals(other, log) && series_member_find(directory, entry->d_name, &member) &&
            counts_for(member.owner, file) && member.modified_ns / NS_PER_MS > file->modified)
            return true;
    }
    return false;
}

/* `rest` is the file's directory from its first dated part on, with a final slash. */
static bool goes_on_elsewhere(const struct settlefs_file *file, struct slice rest, const char *log)
{
    AUTO_CLOSE int directory = open_beneath(file->directory, "", O_PATH | O_DIRECTORY);
    for (size_t i = 0; i < rest.size && directory >= 0; i++) {
        int above = rest.data[i] == '/' ? checked_fd(openat(directory, "..", O_PATH | O_CLOEXEC))
                                        : take_fd(&directory);
        close_fd(&directory);
        directory = above;
    }
    struct series_member live;
    if (!text_equals(log, file->name) && series_member_find(directory, log, &live) &&
        counts_for(live.owner, file) && live.modified_ns / NS_PER_MS >= file->modified - MINUTE)
        return true;
    AUTO_BUFFER struct buffer latest = {0};
    for (const char *part = rest.data; part < rest.data + rest.size; part = strchr(part, '/') + 1)
        if (directory < 0 ||
            enter_latest(&directory, (struct slice){part, strcspn(part, "/")}, &latest) < 0)
            return false;
    return !slice_equals(buffer_slice(&latest), rest) && has_later_file(file, directory, log);
}

bool dated_directory_is_past(const struct settlefs_file *file)
{
    const char *dated = path_dated_part(file->path);
    if (!dated || file->directory < 0)
        return false;
    AUTO_FREE char *log = log_name(file->name);
    const uint64_t key = hash_mix(hash_text(log), judged_owner(file));
    if (!file->listing || last.listing != file->listing)
        last.count = 0;
    last.listing = file->listing;
    for (size_t i = 0; i < last.count; i++)
        if (last.logs[i] == key)
            return last.answers[i];
    const bool answer =
        goes_on_elsewhere(file, (struct slice){dated, (size_t)(file->name - dated)}, log);
    if (last.count < MOST_REMEMBERED) {
        last.logs[last.count] = key;
        last.answers[last.count++] = answer;
    }
    return answer;
}
