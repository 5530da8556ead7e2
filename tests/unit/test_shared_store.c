/* The shared store, against processes that are killed while they change it. */
#include "support.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/os/files.h"
#include "state/shared_store.h"

enum { ACCOUNTS = 40, KILLS = 200, TOTAL = 1000 };

static const char filler[300000];

static struct shared_key account(uint64_t number)
{
    return (struct shared_key){1, number, 0};
}

/* An empty account has no record, and a record's text is longer the more it holds. */
static void set_balance(struct transaction *transaction, uint64_t number, int64_t balance)
{
    if (balance == 0)
        transaction_delete(transaction, account(number));
    else
        TRANSACTION_PUT_WITH(transaction, account(number), &balance,
                             {filler, (size_t)balance * 300});
}

_Noreturn static void transfer_for_ever(uint64_t seed, int ready)
{
    struct shared_store *shared_store = shared_store_open(REGION_SINK);
    struct transaction transaction = {0};
    for (size_t left = random_below(&seed, 200);; left--) {
        uint64_t from = random_below(&seed, ACCOUNTS);
        uint64_t to = (from + 1 + random_below(&seed, ACCOUNTS - 1)) % ACCOUNTS;
        int64_t balances[2];
        SHARED_STORE_READ(shared_store, account(from), &balances[0], NULL);
        SHARED_STORE_READ(shared_store, account(to), &balances[1], NULL);
        int64_t amount = MIN(balances[0], (int64_t)random_below(&seed, 100));
        set_balance(&transaction, to, 1); /* the later step wins */
        set_balance(&transaction, from, balances[0] - amount);
        set_balance(&transaction, to, balances[1] + amount);
        transaction_count(&transaction, 0, ((int64_t)to - (int64_t)from) * amount);
        shared_store_commit(shared_store, &transaction);
        if (left == 0)
            close_fd(&ready);
    }
}

static void assert_books_balance(void)
{
    struct shared_store *shared_store = shared_store_open(REGION_SINK);
    AUTO_SHARED_KEYS struct shared_keys keys = shared_store_list(shared_store, 1);
    int64_t total = 0;
    int64_t weighted = 0;
    for (size_t i = 0; i < keys.count; i++) {
        struct shared_record record;
        int64_t balance = 0;
        assert_true(SHARED_STORE_READ(shared_store, keys.items[i], &balance, &record));
        assert_int_equal(record.texts[0].size, balance * 300);
        assert_null(record.texts[1].data);
        total += balance;
        weighted += balance * (int64_t)keys.items[i].id;
    }
    assert_int_equal(total, TOTAL);
    assert_int_equal(weighted, shared_store_count(shared_store, 0));
    shared_store_close(shared_store);
}

TEST(a_transaction_is_whole_or_absent_after_a_kill)
{
    AUTO_CLOSE int shared_state = shared_state_create();
    AUTO_TRANSACTION struct transaction transaction = {0};
    shared_state_use(shared_state, false);
    struct shared_store *shared_store = shared_store_open(REGION_SINK);
    set_balance(&transaction, 0, TOTAL);
    shared_store_commit(shared_store, &transaction);
    shared_store_close(shared_store);
    for (uint64_t seed = 1; seed <= KILLS; seed++) {
        int ends[2];
        assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
        pid_t child = fork();
        assert_true(child >= 0);
        if (child == 0)
            transfer_for_ever(seed, ends[1]);
        close_fd(&ends[1]);
        assert_int_equal(read(ends[0], &(char){0}, 1), 0);
        close_fd(&ends[0]);
        assert_int_equal(kill(child, SIGKILL), 0);
        assert_int_equal(waitpid(child, NULL, 0), child);
        assert_books_balance();
    }
    shared_state_use(-1, false);
}

TEST(a_record_of_an_older_writer_reads_with_zeros)
{
    struct shared_store *shared_store = shared_store_open(REGION_SINK);
    AUTO_TRANSACTION struct transaction transaction = {0};
    int64_t longer[2] = {5, 5};
    set_balance(&transaction, 0, 7);
    shared_store_commit(shared_store, &transaction);
    assert_true(SHARED_STORE_READ(shared_store, account(0), &longer, NULL));
    assert_memory_equal(longer, ((int64_t[]){7, 0}), sizeof longer);
    shared_store_close(shared_store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_transaction_is_whole_or_absent_after_a_kill),
        cmocka_unit_test(a_record_of_an_older_writer_reads_with_zeros),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
