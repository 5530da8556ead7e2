#include "ship/archive/manifest.h"

#include <inttypes.h>

#include "base/heap.h"
#include "base/os/host.h"
#include "base/os/paths.h"
#include "base/text.h"
#include "base/time/calendar.h"
#include "base/time/timespec.h"
#include "base/time/timestamp.h"

enum { MANIFEST_FORMAT = 1 };

void manifest_entry_free(struct manifest_entry *entry)
{
    free(entry->path);
    free(entry->source);
    free(entry->log);
    way_free(&entry->closed);
    buffer_free(&entry->rules);
    *entry = (struct manifest_entry){0};
}

static json_t *digest_json(const struct digest *digest)
{
    return digest_is_known(digest) ? json_string(digest_format(digest).text) : json_null();
}

static json_t *time_json(int64_t instant)
{
    return instant == NEVER ? json_null() : json_string(timestamp_format(instant, ZONE_UTC).text);
}

static void put_access(json_t *object, const struct gate *access)
{
    json_put(object, "uid", json_integer(access->owner));
    json_put(object, "gid", json_integer(access->group));
    json_put(object, "mode", json_sprintf("%04o", access->mode & 0777));
}

static struct gate access_at(const json_t *object)
{
    return (struct gate){.owner = (uid_t)json_get_integer(object, "uid"),
                         .group = (gid_t)json_get_integer(object, "gid"),
                         .mode =
                             (mode_t)strtoul(json_get_text(object, "mode", ""), NULL, 8) & 0777};
}

void manifest_entry_add_stamp(struct manifest_entry *entry, int fd)
{
    AUTO_BUFFER struct buffer bytes = {0};
    struct stamp stamp;
    if (!stamp_read(fd, &bytes, &stamp))
        return;
    replace_string(&entry->log, stamp.log);
    entry->place = stamp.place;
    buffer_add(&entry->rules, stamp.rules.data, stamp.rules.size);
}

static json_t *hex_json(struct slice bytes)
{
    AUTO_BUFFER struct buffer text = {0};
    for (size_t i = 0; i < bytes.size; i++)
        buffer_printf(&text, "%02x", (unsigned char)bytes.data[i]);
    return json_string(buffer_text(&text));
}

static json_t *closed_json(const struct way *closed)
{
    json_t *all = json_array();
    for (size_t i = 0; i < closed->count; i++) {
        json_t *one = json_pack("{so}", "name", json_text(closed->items[i].name));
        put_access(one, &closed->items[i]);
        json_push(all, one);
    }
    return all;
}

char *manifest_entry_format(const struct manifest_entry *entry)
{
    json_auto_t *line = json_object();
    json_put(line, "path", json_text(entry->path));
    json_put(line, "source", json_text(entry->source));
    json_put(line, "log", json_text(entry->log));
    json_put(line, "id", json_sprintf("%016" PRIx64, entry->id));
    json_put(line, "size", json_integer(entry->size));
    json_put(line, "sha256", digest_json(&entry->digest));
    json_put(line, "stored_size", json_integer(entry->stored_size));
    json_put(line, "stored_sha256", digest_json(&entry->stored_digest));
    if (entry->is_converted)
        json_put(line, "converted", json_true());
    json_put(line, "lines", json_integer(entry->lines));
    json_put(line, "earliest", time_json(entry->earliest));
    json_put(line, "latest", time_json(entry->latest));
    json_put(line, "modified_ns", json_integer(entry->modified_ns));
    put_access(line, &(struct gate){NULL, entry->owner, entry->group, entry->mode});
    if (entry->place.output) {
        json_put(line, "output", json_integer(entry->place.output));
        json_put(line, "sequence", json_integer(entry->place.sequence));
        json_put(line, "number", json_integer(entry->place.number));
        json_put(line, "rules", hex_json(buffer_slice(&entry->rules)));
    }
    if (entry->closed.count > 0)
        json_put(line, "closed", closed_json(&entry->closed));
    return json_line(line);
}

static struct digest digest_at(const json_t *object, const char *key)
{
    return digest_parse(json_get_text(object, key, ""));
}

static int64_t time_at(const json_t *object, const char *key)
{
    int64_t instant = 0;
    return timestamp_parse_iso(slice_of(json_get_text(object, key, "")), ZONE_UTC, &instant)
               ? instant
               : NEVER;
}

static bool stays_below(const char *path)
{
    AUTO_FREE char *copy = xstrdup(path);
    for (char *rest = copy; rest;) {
        const char *name = strsep(&rest, "/");
        if (!name || !*name || is_dot_name(name))
            return false;
    }
    return true;
}

bool manifest_entry_parse(struct slice line, struct manifest_entry *entry)
{
    json_auto_t *object = json_loadb(line.data, line.size, 0, NULL);
    const json_t *mode = json_object_get(object, "mode");
    const json_t *closed = json_object_get(object, "closed");
    const struct gate access = access_at(object);
    *entry = (struct manifest_entry){
        .path = xstrdup(json_get_text(object, "path", "")),
        .source = xstrdup(json_get_text(object, "source", "")),
        .log = xstrdup(json_get_text(object, "log", "")),
        .id = strtoull(json_get_text(object, "id", ""), NULL, 16),
        .size = json_get_integer(object, "size"),
        .lines = json_get_integer(object, "lines"),
        .stored_size = json_get_integer(object, "stored_size"),
        .digest = digest_at(object, "sha256"),
        .stored_digest = digest_at(object, "stored_sha256"),
        .is_converted = json_is_true(json_object_get(object, "converted")),
        .modified_ns = json_get_integer(object, "modified_ns"),
        .earliest = time_at(object, "earliest"),
        .latest = time_at(object, "latest"),
        .place = {json_get_integer(object, "output"), json_get_integer(object, "sequence"),
                  json_get_integer(object, "number")},
        .owner = access.owner,
        .group = access.group,
        .mode = access.mode};
    for (const char *hex = json_get_text(object, "rules", ""); hex[0] && hex[1]; hex += 2)
        buffer_add_byte(&entry->rules, (char)strtoul((char[]){hex[0], hex[1], '\0'}, NULL, 16));
    for (size_t i = 0; i < json_array_size(closed); i++) {
        struct gate gate = access_at(json_array_get(closed, i));
        gate.name = xstrdup(json_get_text(json_array_get(closed, i), "name", ""));
        ARRAY_PUSH(&entry->closed, gate);
    }
    return json_is_string(mode) && stays_below(entry->path) && entry->stored_size >= 0 &&
           digest_is_known(&entry->stored_digest);
}

bool manifest_entry_overlaps(const struct manifest_entry *entry, int64_t since, int64_t until)
{
    const int64_t modified = floor_div(entry->modified_ns, NS_PER_MS);
    return entry->earliest == NEVER ? modified >= since && modified < until
                                    : entry->latest >= since && entry->earliest < until;
}

char *manifest_heading_format(const struct manifest_heading *heading)
{
    json_auto_t *line =
        json_pack("{si sI so}", "format", MANIFEST_FORMAT, "manifest", (json_int_t)heading->number,
                  "previous", digest_json(&heading->previous));
    return json_line(line);
}

int manifest_heading_parse(struct slice line, struct manifest_heading *heading)
{
    json_auto_t *object = json_loadb(line.data, line.size, 0, NULL);
    const int64_t format = json_get_integer(object, "format");
    *heading = (struct manifest_heading){json_get_integer(object, "manifest"),
                                         digest_at(object, "previous")};
    return format > MANIFEST_FORMAT ? -ENOTSUP : format < 1 || heading->number < 1 ? -EILSEQ : 0;
}

char *manifest_folder(const char *consumer, const char *instance)
{
    struct host_name host = host_name();
    for (char *c = host.text; *c; c++)
        if (!is_letter(*c) && !is_digit(*c) && (c == host.text || !strchr(".-", *c)))
            *c = '_';
    return xasprintf(MANIFESTS_NAME "/%s/%s-%s", *host.text ? host.text : "_", consumer, instance);
}

char *manifest_path(const char *folder, int64_t number, const struct digest *digest)
{
    return xasprintf("%s/%08" PRId64 "-%.16s.jsonl", folder, number, digest_format(digest).text);
}

bool manifest_is_named(const char *path)
{
    return is_digit(*path_name(path)) && text_ends_with(path, ".jsonl");
}
