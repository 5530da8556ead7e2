/* What an upload decides, against a store in memory; putting a copy in place; the spool's shares.
 */
#include "support.h"

#include <sys/mman.h>
#include <unistd.h>
#include <zstd.h>

#include "base/os/copy.h"
#include "base/text.h"
#include "ship/delivery/spool.h"
#include "ship/delivery/upload.h"

#define ID "_0000000000000007"

struct object {
    char *path;
    struct buffer bytes;
};

static struct {
    struct object objects[8];
    size_t count, puts;
    bool hides; /* it will not say what it has */
    char noted[256];
    int note_result;
} fake;

static struct object *find(const char *path)
{
    for (size_t i = 0; i < fake.count; i++)
        if (text_equals(fake.objects[i].path, path))
            return &fake.objects[i];
    return NULL;
}

static void lay(const char *path, struct slice bytes)
{
    struct object *object = find(path);
    if (!object) {
        object = &fake.objects[fake.count++];
        object->path = xstrdup(path);
    }
    object->bytes.size = 0;
    buffer_add(&object->bytes, bytes.data, bytes.size);
}

static struct slice bytes_of(const struct upload_source *source)
{
    static char bytes[256];
    return (struct slice){bytes, (size_t)pread_all(source->fd, bytes, sizeof bytes, 0)};
}

static int look(struct remote_store *store UNUSED, const char *path, enum claim_kind claim UNUSED,
                struct finding *finding, struct error *error UNUSED)
{
    const struct object *object = find(path);
    *finding = (struct finding){fake.hides ? FOUND_UNKNOWN
                                : object   ? FOUND_FILE
                                           : FOUND_NOTHING,
                                object ? (int64_t)object->bytes.size : 0};
    return 0;
}

static int holds(struct remote_store *store UNUSED, const char *path,
                 const struct upload_source *source, struct error *error UNUSED)
{
    return slice_equals(buffer_slice(&find(path)->bytes), bytes_of(source));
}

static int read_back(struct remote_store *store UNUSED, const char *path,
                     bool (*take)(void *context, struct slice bytes), void *context,
                     struct error *error UNUSED)
{
    const struct buffer *bytes = &find(path)->bytes;
    for (size_t i = 0; i < bytes->size && take(context, (struct slice){bytes->data + i, 1}); i++)
        continue;
    return 0;
}

static int put(struct remote_store *store UNUSED, const struct upload_source *source,
               const struct put_request *request, struct error *error UNUSED)
{
    assert_string_equal(path_name(request->path), fake.noted);
    assert_int_equal(find(request->path) != NULL, request->claim == NAME_IS_TORN);
    fake.puts++;
    lay(request->path, bytes_of(source));
    return 0;
}

static int remove_object(struct remote_store *store UNUSED, const char *path,
                         struct error *error UNUSED)
{
    struct object *object = find(path);
    if (object)
        replace_string(&object->path, "");
    return 0;
}

static int note_begun(const struct upload *upload UNUSED, const char *name,
                      struct error *error UNUSED)
{
    text_format(fake.noted, sizeof fake.noted, "%s", name);
    return fake.note_result;
}

static int clear(void **state UNUSED)
{
    for (size_t i = 0; i < fake.count; i++) {
        free(fake.objects[i].path);
        buffer_free(&fake.objects[i].bytes);
    }
    memset(&fake, 0, sizeof fake);
    return 0;
}

/* A NULL `place` expects a failure. */
static void check(struct upload upload, struct slice bytes, const char *place, size_t puts)
{
    static const struct store_calls calls = {
        .look = look, .holds = holds, .read = read_back, .put = put, .remove = remove_object};
    static const atomic_bool stopping;
    static struct remote_store store = {.calls = &calls, .renames = true, .stopping = &stopping};
    AUTO_CLOSE int fd = memfd_create("file", MFD_CLOEXEC);
    assert_int_equal(write_all(fd, bytes.data, bytes.size), 0);
    assert_int_equal(fstat(fd, &upload.source.status), 0);
    upload.source.fd = fd;
    upload.directory = "d";
    upload.id = 7;
    upload.note_begun = note_begun;
    fake.puts = 0;
    assert_int_equal(upload_run(&store, &upload, &(struct error){0}) == 0, place != NULL);
    assert_string_equal(upload.place ? upload.place : "", place ? place : "");
    assert_int_equal(fake.puts, puts);
    free(upload.place);
}

static struct slice packed(const char *text)
{
    static char bytes[256];
    return (struct slice){bytes, ZSTD_compress(bytes, sizeof bytes, text, strlen(text), 1)};
}

/* The start of the SHA-256 of "abc". */
#define ABC "_ba7816bf8f01cfea414140de5dae2223"

TEST(a_consumers_file_replaces_nothing_and_is_sent_once)
{
    const struct upload upload = {.name = "a.log"};
    check(upload, slice_of("one"), "d/a.log", 1);
    check(upload, slice_of("one"), "d/a.log", 0);
    check(upload, slice_of("two"), "d/a" ID ".log", 1);
    check(upload, slice_of("two"), "d/a" ID ".log", 0);
    check(upload, slice_of("abc"), "d/a" ID ABC "-1.log", 1);
    check(upload, slice_of("abc"), "d/a" ID ABC "-1.log", 0);
    lay("d/a" ID ABC "-1.log", slice_of("ab?"));
    check(upload, slice_of("abc"), "d/a" ID ABC "-2.log", 1);
}

TEST(a_store_that_hides_its_files_gets_a_name_with_the_digest)
{
    fake.hides = true;
    check((struct upload){.name = "a.log"}, slice_of("abc"), "d/a" ID ABC "-1.log", 1);
    check((struct upload){.name = "b", .unique_name = "b_u", .begun = "d/b"}, slice_of("abc"), NULL,
          0);
}

TEST(an_upload_from_before_compression_counts_only_by_its_bytes)
{
    const struct upload upload = {.name = "a.log.zst", .begun = "old/a.log", .begun_size = 8};
    lay("old/a.log", slice_of("web1 001"));
    check(upload, packed("web1 001"), "old/a.log", 0);
    lay("old/a.log", slice_of("web2 001"));
    check(upload, packed("web1 001"), "d/a.log.zst", 1);
    lay("old/a" ID ".log", slice_of("web1 001"));
    check(upload, packed("web1 001"), "old/a" ID ".log", 0);
}

TEST(an_upload_that_was_cut_short_before_compression_leaves_nothing)
{
    const struct upload upload = {.name = "a.log.zst", .begun = "old/a.log", .begun_size = 8};
    lay("old/_tmp_a" ID ".log", slice_of("web"));
    lay("old/_tmp_a_0000000000000008.log", slice_of("web"));
    check(upload, packed("web1 001"), "d/a.log.zst", 1);
    assert_null(find("old/_tmp_a" ID ".log"));
    assert_non_null(find("old/_tmp_a_0000000000000008.log"));
}

TEST(an_upload_from_before_unpacking_counts_unless_it_is_damaged)
{
    struct slice archive = packed("web1 001");
    struct upload upload = {.name = "a", .begun = "d/a.zst", .begun_size = (int64_t)archive.size};
    lay("d/a.zst", archive);
    check(upload, slice_of("web1 001"), "d/a.zst", 0);
    upload.begun_size = (int64_t)--archive.size;
    lay("d/a.zst", archive);
    check(upload, slice_of("web1 001"), "d/a", 1);
}

TEST(the_sinks_file_takes_an_equal_one_for_its_own_only_where_it_has_begun)
{
    struct upload upload = {.name = "a", .unique_name = "a_u", .begun = "d/a"};
    lay("d/a", slice_of("one"));
    check(upload, slice_of("one"), "d/a", 0);
    upload.begun = NULL;
    check(upload, slice_of("one"), "d/a_u", 1);
    upload.begun = "d/a_u";
    check(upload, slice_of("one"), "d/a_u", 0);
    lay("d/a_u", slice_of("on?"));
    check(upload, slice_of("one"), "d/a_u", 1);
    assert_slice(buffer_slice(&find("d/a_u")->bytes), "one");
}

TEST(nothing_is_sent_before_it_is_noted)
{
    fake.note_result = -ENOSPC;
    check((struct upload){.name = "a"}, slice_of("one"), NULL, 0);
    check((struct upload){.name = "a", .unique_name = "a_u"}, slice_of("one"), NULL, 0);
}

TEST(a_copy_keeps_holes_and_mode_and_overwrites_nothing)
{
    char folder[] = "/var/tmp/settlefs-test-XXXXXX";
    assert_non_null(mkdtemp(folder));
    AUTO_CLOSE int directory = open(folder, O_RDONLY | O_CLOEXEC);
    AUTO_CLOSE int from = memfd_create("file", MFD_CLOEXEC);
    struct stat status;
    struct stat copied;
    assert_int_equal(
        pwrite_all(from, "x", 1, 4 << 20) | ftruncate(from, 8 << 20) | fchmod(from, 0640), 0);
    assert_int_equal(fstat(from, &status), 0);
    struct copy copy = {from, &status, directory, "temporary", "a", .compares = true};
    assert_int_equal(copy_into_place(&copy), 0);
    assert_int_equal(fstatat(directory, "a", &copied, 0), 0);
    assert_int_equal(copied.st_size, 8 << 20);
    assert_int_equal(copied.st_mode & 0777, 0640);
    assert_in_range(copied.st_blocks * 512, 0, 3 << 20);
    assert_int_equal(copy_into_place(&copy), -EEXIST);
    status.st_size++;
    assert_int_equal(copy_into_place(&copy), -EBUSY);
    assert_int_equal(unlinkat(directory, "a", 0) | rmdir(folder), 0);
}

TEST(no_user_can_fill_the_spool)
{
    const uid_t one = geteuid() + 1;
    const uid_t other = geteuid() + 2;
    struct spool *spool = spool_new("/nowhere");
    spool_set_limit(spool, 1000);
    assert_true(spool_take(spool, one, 900));
    assert_false(spool_take(spool, one, 1));
    assert_true(spool_take(spool, other, 100));
    assert_false(spool_take(spool, other, 1));
    spool_note_delivery(spool, one, 400);
    spool_note_refusal(spool, one, 500);
    assert_false(spool_take(spool, one, 1));
    assert_false(spool_await_share(spool, one, 1));
    assert_true(spool_await_share(spool, other, 400));
    spool_note_refusal(spool, one, -500);
    assert_true(spool_take(spool, one, 400));
    spool_free(spool);
}

int main(void)
{
#define WITH_STORE(test) cmocka_unit_test_teardown(test, clear)
    const struct CMUnitTest tests[] = {
        WITH_STORE(a_consumers_file_replaces_nothing_and_is_sent_once),
        WITH_STORE(a_store_that_hides_its_files_gets_a_name_with_the_digest),
        WITH_STORE(an_upload_from_before_compression_counts_only_by_its_bytes),
        WITH_STORE(an_upload_that_was_cut_short_before_compression_leaves_nothing),
        WITH_STORE(an_upload_from_before_unpacking_counts_unless_it_is_damaged),
        WITH_STORE(the_sinks_file_takes_an_equal_one_for_its_own_only_where_it_has_begun),
        WITH_STORE(nothing_is_sent_before_it_is_noted),
        cmocka_unit_test(a_copy_keeps_holes_and_mode_and_overwrites_nothing),
        cmocka_unit_test(no_user_can_fill_the_spool),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
