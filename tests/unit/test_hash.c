/* The hash table. */
#include "support.h"

#include "base/hash.h"

enum { COUNT = 10000 };

static size_t longest_chain(const struct hash *table)
{
    size_t longest = 0;
    for (size_t i = 0; i < table->size; i++) {
        size_t length = 0;
        for (const struct hash_link *link = table->buckets[i]; link; link = link->next)
            length++;
        longest = MAX(longest, length);
    }
    return longest;
}

/* As the numbers of outputs do, whose low bits count within one millisecond. */
TEST(numbers_that_end_alike_are_spread)
{
    for (unsigned shift = 0; shift <= 48; shift += 4) {
        struct hash table = {0};
        for (uint64_t number = 0; number < COUNT; number++)
            hash_insert(&table, NEW(struct hash_link), number << shift);
        assert_in_range(longest_chain(&table), 1, 12);
        for (uint64_t number = 0; number < COUNT; number++)
            assert_non_null(hash_first(&table, number << shift));
        assert_null(hash_first(&table, (uint64_t)COUNT << shift));
        hash_free_items(&table);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_that_end_alike_are_spread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
