/* Digests, unpacking, and the times at the ends of a file. */
#include "support.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/os/process.h"
#include "files/matching/content.h"

#define SEQ "seq 100000"
#define SEQ_DIGEST "b2bc7d3f8b652d2ec96865b68ad8f80e22cca174abe1aed7889e242a747d590f"

/* Of what a script prints, read with the smallest steps. */
static struct content content_of(const char *script)
{
    AUTO_BUFFER struct buffer bytes = {0};
    struct error error;
    struct content content;
    assert_int_equal(
        process_run(
            (struct process_options){.arguments = (const char *[]){"sh", "-ec", script, NULL}},
            &bytes, &error),
        0);
    AUTO_CLOSE int fd = memfd_create("file", MFD_CLOEXEC);
    assert_int_equal(write_all(fd, bytes.data, bytes.size), 0);
    AUTO_CONTENT_READER struct content_reader *reader =
        content_reader_new(fd, (int64_t)bytes.size, instant("2026-03-13T00:00:00Z"), true);
    int result = 0;
    while ((result = content_reader_step(reader, &(int64_t){0}, &content)) == 0)
        continue;
    assert_int_equal(result, 1);
    return content;
}

TEST(every_format_has_the_digest_of_its_plain_bytes)
{
    static const struct {
        const char *script;
        enum packing packing;
    } rows[] = {
        {SEQ, PACKING_NONE},
        {SEQ " | gzip", PACKING_GZIP},
        {SEQ " | zstd", PACKING_ZSTD},
        {SEQ " | xz -1", PACKING_XZ},
        {SEQ " | bzip2", PACKING_BZIP2},
        {SEQ " | lz4", PACKING_LZ4},
        {SEQ " | pzstd -qc", PACKING_ZSTD},
        {SEQ " | gzip; head -c 200000 /dev/zero", PACKING_GZIP},
        {"seq 9 | gzip; seq 10 100000 | gzip", PACKING_GZIP},
        {"seq 9 | zstd; seq 10 100000 | zstd", PACKING_ZSTD},
        {"seq 9 | xz; head -c 4 /dev/zero; seq 10 100000 | xz -1", PACKING_XZ},
        {"seq 9 | bzip2; seq 10 100000 | bzip2", PACKING_BZIP2},
        {"seq 9 | lz4; seq 10 100000 | lz4", PACKING_LZ4},
    };
    EACH (row, rows) {
        const struct content content = content_of(row->script);
        assert_string_equal(digest_format(&content.digest).text, SEQ_DIGEST);
        assert_int_equal(content.packing, row->packing);
        assert_int_equal(content.size, 588895);
        assert_int_equal(content.lines, 100000);
        assert_int_equal(digest_equals(&content.digest, &content.stored_digest), !row->packing);
    }
}

TEST(an_archive_that_is_damaged_or_too_large_is_digested_as_it_is_stored)
{
    static const char *const packers[] = {"gzip", "zstd", "xz -1", "bzip2", "lz4"};
    static const char *const damages[] = {"| head -c -1", "; echo more", "| tr 1 2"};
    EACH (packer, packers) {
        EACH (damage, damages) {
            AUTO_FREE char *script = xasprintf(SEQ " | %s %s", *packer, *damage);
            const struct content content = content_of(script);
            assert_int_equal(content.packing, PACKING_NONE);
            assert_true(digest_equals(&content.digest, &content.stored_digest));
        }
    }
    assert_int_equal(content_of("head -c 64M /dev/zero | zstd").packing, PACKING_ZSTD);
    assert_int_equal(content_of("head -c 65M /dev/zero | zstd").packing, PACKING_NONE);
}

TEST(lines_are_counted_and_the_times_at_both_ends_are_found)
{
    assert_int_equal(zone_set_local("UTC"), 0);
    const struct content content =
        content_of("(echo title; echo 'Mar 12 01:02:03 a'; " SEQ "; echo 'Mar 12 23:59:58 b'; "
                   "printf '\\tat trace') | gzip");
    assert_int_equal(content.lines, 100004);
    assert_int_equal(content.first_time, instant("2026-03-12T01:02:03Z"));
    assert_int_equal(content.last_time, instant("2026-03-12T23:59:58Z"));
    assert_int_equal(content_of(":").lines, 0);
    assert_int_equal(content_of(SEQ).first_time, NEVER);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_format_has_the_digest_of_its_plain_bytes),
        cmocka_unit_test(an_archive_that_is_damaged_or_too_large_is_digested_as_it_is_stored),
        cmocka_unit_test(lines_are_counted_and_the_times_at_both_ends_are_found),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
