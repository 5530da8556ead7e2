#include "support.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/duration.h"
#include "base/os/files.h"
#include "base/records/pack.h"
#include "base/units.h"

#define START instant("2026-03-12T00:00:00Z")
#define RULES ((struct record_rules){.zone = ZONE_UTC, .reference = START + DAY})

static const enum packing packings[] = {PACKING_GZIP, PACKING_ZSTD};

static int file_of(struct slice bytes)
{
    int fd = memfd_create("test", MFD_CLOEXEC);
    assert_int_equal(write_all(fd, bytes.data, bytes.size), 0);
    return fd;
}

static struct packed pack_into(struct slice text, enum packing packing, struct record_rules rules,
                               struct buffer *stored)
{
    struct packed packed;
    AUTO_CLOSE int from = file_of(text);
    AUTO_CLOSE int to = file_of(slice_of(""));
    assert_int_equal(pack(&(struct pack_request){from, to, packing, rules, NULL}, &packed), 0);
    assert_int_equal(read_file(fd_path(to).text, GIB, stored), 0);
    assert_int_equal(packed.stored_size, stored->size);
    return packed;
}

static int table_of(struct slice stored, struct pack_table *table)
{
    AUTO_CLOSE int fd = file_of(stored);
    return pack_table_read(pack_read_fd, &fd, (int64_t)stored.size, table);
}

static void expect_unpacked(struct slice stored, size_t piece, struct slice expected)
{
    AUTO_UNPACK struct unpack *unpack = unpack_new(packing_of_start(stored), GIB);
    AUTO_BUFFER struct buffer text = {0};
    struct error cause;
    while (stored.size > 0) {
        struct slice in = {stored.data, MIN(piece, stored.size)};
        stored = slice_from(stored, in.size);
        for (ssize_t size;
             (size = unpack_some(unpack, &in, buffer_reserve(&text, piece), piece, &cause));) {
            assert_true(size > 0);
            text.size += (size_t)size;
        }
    }
    assert_int_equal(unpack_end(unpack, &cause), 0);
    assert_true(slice_equals(buffer_slice(&text), expected));
}

/* Records of 64 KiB in two lines, out of order. */
static int64_t time_of_record(int64_t number)
{
    return START + number * 37 % 101 * MINUTE;
}

enum { RECORD = 65536 - 7 };

static void add_records(struct buffer *text, int count)
{
    for (int i = 0; i < count; i++)
        buffer_printf(text, "%s %30000d\n%35501d\n",
                      timestamp_format(time_of_record(i), ZONE_UTC).text, i, i);
    assert_int_equal(text->size, (size_t)count * RECORD);
}

TEST(each_part_unpacks_alone_to_whole_records_with_the_times_of_its_row)
{
    AUTO_BUFFER struct buffer text = {0};
    add_records(&text, 2300); /* so that the table needs two wrappers */
    EACH (packing, packings) {
        AUTO_BUFFER struct buffer stored = {0};
        AUTO_PACK_TABLE struct pack_table table = {0};
        AUTO_SHA256 struct sha256 *sum = sha256_new();
        const struct packed packed = pack_into(buffer_slice(&text), *packing, RULES, &stored);
        sha256_add(sum, stored.data, stored.size);
        const struct digest digest = sha256_finish(sum);
        assert_true(digest_equals(&digest, &packed.stored_digest));
        assert_int_equal(packed.times.earliest, START);
        assert_int_equal(packed.times.latest, START + 100 * MINUTE);
        assert_int_equal(table_of(buffer_slice(&stored), &table), 0);
        assert_int_equal(table.parts.count, 136);
        assert_int_equal(table.size, text.size);
        for (size_t i = 0; i < table.parts.count; i++) {
            const struct pack_part *part = &table.parts.items[i];
            struct time_span span = NO_TIME_SPAN;
            assert_int_equal(part->offset % RECORD, 0);
            for (int64_t at = part->offset; at < part->offset + part->size; at += RECORD)
                time_span_add(&span, time_of_record(at / RECORD));
            assert_memory_equal(&span, &part->times, sizeof span);
            assert_int_equal(part->first_time, time_of_record(part->offset / RECORD));
            assert_true(pack_part_may_hold(part, &RULES, span.latest, NEVER));
            assert_false(pack_part_may_hold(part, &RULES, span.latest + 1, NEVER));
            assert_false(pack_part_may_hold(part, &RULES, 0, span.earliest));
            expect_unpacked(
                (struct slice){stored.data + part->stored_offset, (size_t)part->stored_size}, 65536,
                (struct slice){text.data + part->offset, (size_t)part->size});
        }
    }
}

TEST(any_bytes_come_back_and_are_packed_the_same_each_time)
{
    static const char *const texts[] = {"", "\n", "no end",
                                        "a\n"
                                        "2026-03-12 00:00:00 b\nc"};
    EACH (packing, packings) {
        EACH (text, texts) {
            AUTO_BUFFER struct buffer stored = {0};
            AUTO_BUFFER struct buffer again = {0};
            AUTO_PACK_TABLE struct pack_table table = {0};
            pack_into(slice_of(*text), *packing, RULES, &stored);
            pack_into(slice_of(*text), *packing, (struct record_rules){.reference = 1}, &again);
            assert_true(slice_equals(buffer_slice(&stored), buffer_slice(&again)));
            for (size_t piece = 1; piece < 40; piece++)
                expect_unpacked(buffer_slice(&stored), piece, slice_of(*text));
            assert_int_equal(table_of(buffer_slice(&stored), &table), 0);
            assert_int_equal(table.parts.items[0].first_time, NEVER);
        }
    }
}

TEST(a_line_too_long_for_a_part_is_kept_and_its_table_is_not_trusted)
{
    AUTO_FREE char *bytes = xcalloc(40, MIB);
    AUTO_BUFFER struct buffer stored = {0};
    AUTO_PACK_TABLE struct pack_table table = {0};
    pack_into((struct slice){bytes, 40 * MIB}, PACKING_ZSTD, RULES, &stored);
    expect_unpacked(buffer_slice(&stored), MIB, (struct slice){bytes, 40 * MIB});
    assert_int_equal(table_of(buffer_slice(&stored), &table), 0);
    assert_int_equal(table.parts.count, 3);
    assert_false(pack_table_fits(&table, &RULES));
}

TEST(a_table_that_is_damaged_or_moved_is_none)
{
    EACH (packing, packings) {
        AUTO_BUFFER struct buffer stored = {0};
        AUTO_BUFFER struct buffer joined = {0};
        AUTO_PACK_TABLE struct pack_table table = {0};
        pack_into(slice_of("2026-03-12 00:00:00 a\n"), *packing, RULES, &stored);
        assert_int_equal(table_of(buffer_slice(&stored), &table), 0);
        const size_t start = (size_t)table.parts.items[0].stored_size;
        pack_table_free(&table);
        for (size_t at = start; at < stored.size; at++) {
            stored.data[at] ^= 1;
            assert_int_equal(table_of(buffer_slice(&stored), &table), -ENODATA);
            stored.data[at] ^= 1;
            assert_int_equal(table_of((struct slice){stored.data, at}, &table), -ENODATA);
        }
        buffer_add(&joined, stored.data, stored.size);
        buffer_add(&joined, stored.data, stored.size);
        assert_int_equal(table_of(buffer_slice(&joined), &table), -ENODATA);
    }
}

TEST(times_are_taken_from_a_table_only_if_the_reader_would_find_the_same)
{
    const struct {
        const char *line;
        struct record_rules rules;
        bool fits;
        int64_t time;
    } cases[] = {
        {"2026-03-12T00:00:00Z", {.zone = HOUR}, true, START},
        {"2026-03-12T00:00:00", {.zone = HOUR}, false, START - HOUR},
        {"2026-03-12T00:00:00", {.zone = ZONE_LOCAL}, true, START},
        {"Mar 12 00:00:00", {.reference = START + 90 * DAY}, true, START},
        {"Mar 12 00:00:00", {.reference = START + 360 * DAY}, false, START + 365 * DAY},
        {"{\"ts\":1773270000,\"at\":1773273600}", {.field = "/at"}, false, START},
    };
    assert_int_equal(zone_set_local("UTC"), 0);
    EACH (one, cases) {
        AUTO_BUFFER struct buffer stored = {0};
        AUTO_PACK_TABLE struct pack_table table = {0};
        pack_into(slice_of(one->line), PACKING_GZIP, RULES, &stored);
        assert_int_equal(table_of(buffer_slice(&stored), &table), 0);
        assert_int_equal(pack_table_fits(&table, &one->rules), one->fits);
        const struct slice forms[] = {slice_of(one->line), buffer_slice(&stored)};
        EACH (form, forms) {
            struct time_span span;
            AUTO_CLOSE int fd = file_of(*form);
            assert_int_equal(file_time_span(fd, &one->rules, NULL, &span), 0);
            assert_int_equal(span.earliest, one->time);
            assert_int_equal(span.latest, one->time);
        }
    }
}

TEST(it_can_be_stopped)
{
    const atomic_bool stopping = true;
    AUTO_CLOSE int fd = file_of(slice_of("a\n"));
    const struct pack_request request = {fd, -1, PACKING_GZIP, RULES, &stopping};
    assert_int_equal(pack(&request, &(struct packed){0}), -ECANCELED);
    assert_int_equal(file_time_span(fd, &RULES, &stopping, &(struct time_span){0}), -ECANCELED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_part_unpacks_alone_to_whole_records_with_the_times_of_its_row),
        cmocka_unit_test(any_bytes_come_back_and_are_packed_the_same_each_time),
        cmocka_unit_test(a_line_too_long_for_a_part_is_kept_and_its_table_is_not_trusted),
        cmocka_unit_test(a_table_that_is_damaged_or_moved_is_none),
        cmocka_unit_test(times_are_taken_from_a_table_only_if_the_reader_would_find_the_same),
        cmocka_unit_test(it_can_be_stopped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
