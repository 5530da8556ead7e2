#include "support.h"

#include <unistd.h>

#include "base/duration.h"
#include "base/os/files.h"
#include "files/strategies/builtin.h"
#include "files/strategies/survey.h"

enum { DAYS = 28 };

static size_t names_read;

static bool count_name(const struct settlefs_file *file UNUSED, const char *name UNUSED)
{
    names_read++;
    return true;
}

struct folder {
    char path[32];
    int fd;
};

static char *name_of(int series, int day)
{
    return xasprintf("app%c-2026-02-%02d.log", 'a' + series, day);
}

static struct folder make_folder(int series_count, int days)
{
    struct folder folder = {.path = "/tmp/settlefs-survey-XXXXXX"};
    assert_non_null(mkdtemp(folder.path));
    folder.fd = open(folder.path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    for (int i = 0; i < series_count * days; i++) {
        AUTO_FREE char *name = name_of(i / days, i % days + 1);
        assert_int_equal(mknodat(folder.fd, name, S_IFREG | 0600, 0), 0);
    }
    return folder;
}

static void remove_folder(struct folder *folder, int series_count, int from_day, int to_day)
{
    for (int series = 0; series < series_count; series++) {
        for (int day = from_day; day <= to_day; day++) {
            AUTO_FREE char *name = name_of(series, day);
            assert_int_equal(unlinkat(folder->fd, name, 0), 0);
        }
    }
    close_fd(&folder->fd);
    assert_int_equal(rmdir(folder->path), 0);
}

/* As retention does: oldest first, whichever directory that is in. */
static void take_oldest_first(int folder_count, int series_count)
{
    struct folder folders[64];
    void *rotated = NULL;
    assert_int_equal(rotated_strategy.configure(NULL, &rotated), 0);
    for (int i = 0; i < folder_count; i++)
        folders[i] = make_folder(series_count, DAYS);
    names_read = 0;
    for (int day = 1; day < DAYS; day++) {
        for (int i = 0; i < folder_count * series_count; i++) {
            const struct folder *folder = &folders[i % folder_count];
            AUTO_FREE char *name = name_of(i / folder_count, day);
            AUTO_FREE char *path = path_join(folder->path, name);
            const struct judged_file file = {.public = {.path = path,
                                                        .name = name,
                                                        .directory = folder->fd,
                                                        .same_rule = count_name},
                                             .numbering = &(enum numbering){0},
                                             .owner = geteuid()};
            struct settlefs_verdict verdict = {0};
            rotated_strategy.should_complete(rotated, &file.public, &verdict);
            assert_int_equal(verdict.due, 5 * SECOND); /* it is past, and only has to be quiet */
            assert_int_equal(unlinkat(folder->fd, name, 0), 0);
        }
    }
    /* Each series has its directory read once. */
    assert_in_range(names_read, 1, folder_count * series_count * series_count * DAYS);
    rotated_strategy.release(rotated);
    for (int i = 0; i < folder_count; i++)
        remove_folder(&folders[i], series_count, DAYS, DAYS);
}

TEST(many_directories_are_each_read_once)
{
    take_oldest_first(64, 1);
}

TEST(series_in_one_directory_do_not_displace_each_other)
{
    take_oldest_first(1, 3);
}

static size_t count_leaders(struct surveys *surveys, const struct folder *folder, int number,
                            bool look)
{
    AUTO_STRINGS struct strings leaders = {0};
    AUTO_FREE char *path = xasprintf("%01000d/file", number);
    const struct settlefs_file file = {
        .path = path, .directory = folder->fd, .same_rule = count_name};
    if (look)
        assert_int_equal(surveys_look(surveys, &file, "", &leaders), 0);
    else
        (void)surveys_recall(surveys, &file, "", &leaders);
    return leaders.count;
}

TEST(small_directories_are_forgotten_before_a_large_one)
{
    enum { SMALL_ONES = 15000 };
    struct folder large = make_folder(20, DAYS);
    struct folder small = make_folder(1, 1);
    struct surveys *surveys = surveys_new(NULL);
    for (int number = 0; number <= SMALL_ONES; number++)
        assert_true(count_leaders(surveys, number ? &small : &large, number, true) > 0);
    assert_true(count_leaders(surveys, &large, 0, false) > 0);
    assert_int_equal(count_leaders(surveys, &small, 1, false), 0);
    assert_int_equal(count_leaders(surveys, &small, SMALL_ONES, false), 1);
    surveys_free(surveys);
    remove_folder(&large, 20, 1, DAYS);
    remove_folder(&small, 1, 1, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(many_directories_are_each_read_once),
        cmocka_unit_test(series_in_one_directory_do_not_displace_each_other),
        cmocka_unit_test(small_directories_are_forgotten_before_a_large_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
