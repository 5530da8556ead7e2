/* Values that a state folder holds, and so must be the same in every release. */
#include "support.h"

#include <sys/mman.h>

#include "base/hash.h"
#include "base/os/files.h"
#include "base/time/uuid.h"
#include "files/catalog/fingerprint.h"

enum { FILE_SIZE = 1000000 };

static int make_file(void)
{
    AUTO_FREE char *bytes = xcalloc(FILE_SIZE, 1);
    for (size_t i = 0; i < FILE_SIZE; i++)
        bytes[i] = (char)(i % 251);
    int fd = memfd_create("file", MFD_CLOEXEC);
    assert_int_equal(write_all(fd, bytes, FILE_SIZE), 0);
    return fd;
}

static uint64_t packed(struct fingerprint fingerprint)
{
    return (uint64_t)fingerprint.samples << 32 | fingerprint.tail;
}

TEST(hashes)
{
    assert_int_equal(hash_bytes("/var/log", 8), 0xcda2b3ad922ebe5d);
    assert_int_equal(hash_mix(1, 2), 0xa33631b9dd8b5be5);
}

TEST(a_fingerprint_is_the_same_however_the_file_was_read)
{
    AUTO_CLOSE int fd = make_file();
    uint64_t seed = 1;
    for (size_t largest = 100; largest <= FILE_SIZE * 10L; largest *= 10) {
        struct fingerprint fingerprint = {0};
        for (int64_t from = 0, to = 0; from < FILE_SIZE; from = to) {
            to = from + (int64_t)random_below(&seed, largest);
            to = MIN(to, FILE_SIZE);
            assert_int_equal(
                fingerprint_extend(&fingerprint, from, to, &(struct byte_source){.fd = fd}), 0);
        }
        assert_int_equal(packed(fingerprint), 0xe6d887b9510ccbda);
    }
    assert_int_equal(fingerprint_extend(&(struct fingerprint){0}, 0, FILE_SIZE + 1,
                                        &(struct byte_source){.fd = fd}),
                     -ENODATA);
}

TEST(uuids_sort_in_order_even_from_a_serial_in_the_future)
{
    int64_t serial = uuid_next_serial(0) + (INT64_C(1) << 40);
    for (int round = 0; round < 10000; round++) {
        struct uuid before = uuid_make(serial);
        serial = uuid_next_serial(serial);
        assert_true(strcmp(before.text, uuid_make(serial).text) < 0);
        assert_int_equal(before.text[14], '7');
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(hashes),
        cmocka_unit_test(a_fingerprint_is_the_same_however_the_file_was_read),
        cmocka_unit_test(uuids_sort_in_order_even_from_a_serial_in_the_future),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
