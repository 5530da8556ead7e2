/* The names under which files are offered, and what tells their copies. */
#include "support.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "consumers/likeness.h"
#include "consumers/naming.h"
#include "sink/output/compress.h"

TEST(a_number_gives_way_to_the_time_and_a_repeat_gains_it)
{
    static const struct {
        const char *name;
        unsigned try;
        const char *shown;
    } rows[] = {
        {"access.log.1", 0, "access.log-20260312T000102Z"},
        {"access.log.2.gz", 0, "access.log-20260312T000102Z.gz"},
        {"access.log.2.gz", 1, "access.log-20260312T000102Z-2.gz"},
        {"access.log-20260311.gz", 0, "access.log-20260311.gz"},
        {"access.log-20260311.gz", 1, "access.log-20260311-20260312T000102Z.gz"},
        {"report.csv", 0, "report.csv"},
        {"report.csv", 1, "report.csv-20260312T000102Z"},
        {"report.csv", 3, "report.csv-20260312T000102Z-3"},
    };
    EACH (row, rows) {
        AUTO_FREE char *shown = shown_name(row->name, instant("2026-03-12T00:01:02.9Z"), row->try);
        assert_string_equal(shown, row->shown);
    }
    AUTO_FREE char *longest = xasprintf("x%0*d.log.1.gz", NAME_MAX - 10, 0);
    AUTO_FREE char *cut = shown_name(longest, 0, 0);
    assert_int_equal(strlen(cut), NAME_MAX);
    assert_contains(cut, "0-19700101T000000Z.gz");
}

static struct likeness likeness_named(FILE *stream, const char *name)
{
    struct source_file file = {.path = name, .directory = -1, .fd = fileno(stream)};
    assert_int_equal(file_status_at(file.fd, "", &file.status), 0);
    return likeness_of(&file);
}

TEST(a_whole_copy_is_like_its_original_and_a_torn_one_is_not)
{
    static const size_t sizes[] = {
        0, 1, LIKENESS_WHOLE - 1, LIKENESS_WHOLE, LIKENESS_WHOLE + 1, 1000000};
    uint64_t seed = 1;
    uint64_t last = 0;
    EACH (size, sizes) {
        FILE *plain = tmpfile();
        assert_non_null(plain);
        for (size_t i = 0; i < *size; i++)
            assert_int_not_equal(fputc('a' + (int)random_below(&seed, 20), plain), EOF);
        assert_int_equal(fflush(plain), 0);
        const struct likeness original = likeness_named(plain, "f");
        assert_int_not_equal(original.hash, last);
        assert_false(likeness_named(plain, "f.gz").packed);
        last = original.hash;
        for (enum compression kind = COMPRESSION_GZIP; kind <= COMPRESSION_ZSTD; kind++) {
            const char *name = kind == COMPRESSION_GZIP ? "f.gz" : "f.zst";
            FILE *packed = tmpfile();
            assert_non_null(packed);
            assert_int_equal(compress_file(fileno(plain), fileno(packed), kind), 0);
            assert_true(likeness_named(packed, name).packed);
            assert_int_equal(likeness_named(packed, name).hash, original.hash);
            assert_int_equal(ftruncate(fileno(packed), lseek(fileno(packed), 0, SEEK_END) / 2), 0);
            assert_int_not_equal(likeness_named(packed, name).hash, original.hash);
            assert_int_equal(fclose(packed), 0);
        }
        assert_int_equal(fclose(plain), 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_number_gives_way_to_the_time_and_a_repeat_gains_it),
        cmocka_unit_test(a_whole_copy_is_like_its_original_and_a_torn_one_is_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
