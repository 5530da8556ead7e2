/* The ledger, against processes that are killed while they change it. */
#include "support.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/files.h"
#include "os/ledger.h"

enum { ACCOUNTS = 40, KILLS = 200, TOTAL = 1000 };

static const char filler[300000];

static struct note_key account(uint64_t number)
{
    return (struct note_key){1, number, 0};
}

/* An empty account has no note, and a note's text is longer the more it holds. */
static void set_balance(struct change *change, uint64_t number, int64_t balance)
{
    if (balance == 0)
        change_delete(change, account(number));
    else
        CHANGE_PUT_WITH(change, account(number), &balance, {filler, (size_t)balance * 300});
}

_Noreturn static void transfer_for_ever(uint64_t seed, int ready)
{
    struct ledger *ledger = ledger_open(REGION_SINK);
    struct change change = {0};
    for (size_t left = random_below(&seed, 200);; left--) {
        uint64_t from = random_below(&seed, ACCOUNTS);
        uint64_t to = (from + 1 + random_below(&seed, ACCOUNTS - 1)) % ACCOUNTS;
        int64_t balances[2];
        LEDGER_READ(ledger, account(from), &balances[0], NULL);
        LEDGER_READ(ledger, account(to), &balances[1], NULL);
        int64_t amount = MIN(balances[0], (int64_t)random_below(&seed, 100));
        set_balance(&change, to, 1); /* the later step wins */
        set_balance(&change, from, balances[0] - amount);
        set_balance(&change, to, balances[1] + amount);
        change_count(&change, 0, ((int64_t)to - (int64_t)from) * amount);
        ledger_commit(ledger, &change);
        if (left == 0)
            close_fd(&ready);
    }
}

static void assert_books_balance(void)
{
    struct ledger *ledger = ledger_open(REGION_SINK);
    AUTO_NOTE_KEYS struct note_keys keys = ledger_list(ledger, 1);
    int64_t total = 0;
    int64_t weighted = 0;
    for (size_t i = 0; i < keys.count; i++) {
        struct note note;
        int64_t balance = 0;
        assert_true(LEDGER_READ(ledger, keys.items[i], &balance, &note));
        assert_int_equal(note.texts[0].size, balance * 300);
        assert_null(note.texts[1].data);
        total += balance;
        weighted += balance * (int64_t)keys.items[i].id;
    }
    assert_int_equal(total, TOTAL);
    assert_int_equal(weighted, ledger_count(ledger, 0));
    ledger_close(ledger);
}

TEST(a_change_is_whole_or_absent_after_a_kill)
{
    AUTO_CLOSE int estate = estate_create();
    AUTO_CHANGE struct change change = {0};
    estate_use(estate, false);
    struct ledger *ledger = ledger_open(REGION_SINK);
    set_balance(&change, 0, TOTAL);
    ledger_commit(ledger, &change);
    ledger_close(ledger);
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
    estate_use(-1, false);
}

TEST(a_note_of_an_older_writer_reads_with_zeros)
{
    struct ledger *ledger = ledger_open(REGION_SINK);
    AUTO_CHANGE struct change change = {0};
    int64_t longer[2] = {5, 5};
    set_balance(&change, 0, 7);
    ledger_commit(ledger, &change);
    assert_true(LEDGER_READ(ledger, account(0), &longer, NULL));
    assert_memory_equal(longer, ((int64_t[]){7, 0}), sizeof longer);
    ledger_close(ledger);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_change_is_whole_or_absent_after_a_kill),
        cmocka_unit_test(a_note_of_an_older_writer_reads_with_zeros),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
