#include "support.h"

#include "mount/fuse/nodes.h"

#define STATUS(type, number)                                                                       \
    (&(struct file_status){.stat = {.st_mode = (type)}, .id = {.inode = (number)}})

static void assert_path(struct nodes *nodes, const struct node *node, const char *expected)
{
    AUTO_FREE char *path = nodes_path(nodes, node);
    assert_string_equal(path, expected);
}

TEST(a_forgotten_id_stays_stale_when_its_slot_is_used_again)
{
    struct nodes *nodes = nodes_new();
    struct node *root = nodes_add_root(nodes, AREA_MIRROR, STATUS(S_IFDIR, 1));
    struct node *node = nodes_look_up(nodes, root, "a", STATUS(S_IFREG, 2));
    uint64_t id = node_id(node);
    assert_int_equal(node_id(root), 1);
    assert_ptr_equal(nodes_look_up(nodes, root, "a", STATUS(S_IFREG, 2)), node);
    nodes_forget(nodes, node, 1);
    assert_ptr_equal(nodes_find(nodes, id), node);
    nodes_forget(nodes, node, 9);
    uint64_t next = node_id(nodes_look_up(nodes, root, "b", STATUS(S_IFREG, 3)));
    assert_int_equal((uint32_t)next, (uint32_t)id);
    const uint64_t stale[] = {id, 0, 3, 4096, UINT32_MAX, UINT64_MAX};
    EACH (row, stale)
        assert_null(nodes_find(nodes, *row));
    nodes_free(nodes);
}

TEST(a_node_keeps_its_directory_and_takes_the_area_of_a_new_one)
{
    struct nodes *nodes = nodes_new();
    struct node *root = nodes_add_root(nodes, AREA_MIRROR, STATUS(S_IFDIR, 1));
    struct node *view = nodes_add_root(nodes, AREA_FIRST_VIEW, STATUS(S_IFDIR, 1));
    struct node *directory = nodes_look_up(nodes, view, "d", STATUS(S_IFDIR, 2));
    struct node *file = nodes_look_up(nodes, directory, "a", STATUS(S_IFREG, 3));
    uint64_t id = node_id(directory);
    nodes_forget(nodes, directory, 1);
    assert_path(nodes, file, "d/a");
    assert_int_equal(node_area(file), AREA_FIRST_VIEW);
    nodes_move(nodes, file, root, "b");
    assert_path(nodes, file, "b");
    assert_int_equal(node_area(file), AREA_MIRROR);
    assert_null(nodes_find(nodes, id));
    nodes_free(nodes);
}

TEST(names_of_every_length_are_told_apart)
{
    struct nodes *nodes = nodes_new();
    struct node *root = nodes_add_root(nodes, AREA_MIRROR, STATUS(S_IFDIR, 1));
    char name[1025] = "";
    for (size_t end = 0; end < sizeof name - 1; end++) {
        name[end] = 'x';
        struct node *node = nodes_look_up(nodes, root, name, STATUS(S_IFREG, 2));
        assert_path(nodes, node, name);
        assert_ptr_equal(nodes_hold(nodes, root, name, STATUS(S_IFREG, 2)), node);
        name[end] = 'y';
        assert_null(nodes_hold(nodes, root, name, STATUS(S_IFREG, 2)));
    }
    nodes_free(nodes);
}

TEST(twins_are_found_as_the_table_grows_and_shrinks)
{
    enum { FILES = 1000 };
    struct nodes *nodes = nodes_new();
    struct node *root = nodes_add_root(nodes, AREA_MIRROR, STATUS(S_IFDIR, FILES));
    struct node *first[FILES];
    struct node *second[FILES];
    for (size_t i = 0; i < FILES; i++) {
        first[i] = nodes_look_up(nodes, root, "a", STATUS(S_IFREG, i));
        second[i] = nodes_look_up(nodes, root, "b", STATUS(S_IFREG, i));
    }
    for (size_t i = 0; i < FILES; i += 2)
        nodes_forget(nodes, second[i], 1);
    for (size_t i = 0; i < FILES; i++) {
        size_t count = 0;
        AUTO_FREE uint64_t *twins = nodes_twins(nodes, first[i], &count);
        assert_int_equal(count, i % 2);
        if (count > 0)
            assert_int_equal(twins[0], node_id(second[i]));
    }
    nodes_free(nodes);
}

TEST(a_sink_entry_has_one_node)
{
    struct nodes *nodes = nodes_new();
    int entry = 0;
    struct node *node = nodes_look_up_entry(nodes, 7, &entry);
    uint64_t id = node_id(node);
    assert_ptr_equal(nodes_look_up_entry(nodes, 7, &entry), node);
    assert_int_equal(node_file(node), 7);
    assert_int_equal(nodes_forget(nodes, node, 9), 2);
    assert_null(nodes_find(nodes, id));
    nodes_free(nodes);
}

static void *find_entry(void *entry, uint64_t number)
{
    return number == 7 ? entry : NULL;
}

static void release_entry(void *entry UNUSED, uint64_t references UNUSED)
{
    fail();
}

static void note_released(void *released, int backing_id)
{
    *(int *)released = backing_id;
}

static int make_backing(void *context UNUSED)
{
    return 42;
}

TEST(the_next_server_has_the_nodes_and_drops_what_is_unused)
{
    AUTO_CLOSE int shared_state = shared_state_create();
    shared_state_use(shared_state, false);
    int entry = 0;
    struct nodes *nodes = nodes_new();
    struct node *root = nodes_add_root(nodes, AREA_MIRROR, STATUS(S_IFDIR, 1));
    struct node *directory = nodes_look_up(nodes, root, "d", STATUS(S_IFDIR, 2));
    struct node *file = nodes_look_up(nodes, directory, "a", STATUS(S_IFREG, 3));
    struct node *held = nodes_look_up(nodes, root, "held", STATUS(S_IFREG, 4));
    nodes_look_up_entry(nodes, 7, &entry);
    const uint64_t ids[] = {node_id(directory), node_id(file), node_id(held),
                            node_id(nodes_look_up_entry(nodes, 7, &entry)),
                            node_id(nodes_look_up_entry(nodes, 8, &entry))};
    nodes_forget(nodes, directory, 1);
    nodes_forget(nodes, nodes_hold_id(nodes, ids[2]), 1);
    nodes_backing_id(nodes, file, make_backing, NULL);
    nodes_free(nodes);

    int released = 0;
    nodes = nodes_new();
    assert_int_equal(node_id(nodes_add_root(nodes, AREA_MIRROR, STATUS(S_IFDIR, 1))), 1);
    nodes_find_entries(nodes, find_entry, &entry);
    nodes_end_takeover(nodes, &(struct node_leftovers){release_entry, note_released, &released});
    assert_int_equal(released, 42);
    assert_null(nodes_find(nodes, ids[2]));
    assert_null(nodes_find(nodes, ids[4]));
    file = nodes_look_up(nodes, nodes_find(nodes, ids[0]), "a", STATUS(S_IFREG, 3));
    assert_int_equal(node_id(file), ids[1]);
    assert_path(nodes, file, "d/a");
    nodes_forget(nodes, file, 2);
    assert_null(nodes_find(nodes, ids[0]));
    /* One reference stands for both lookups. */
    assert_int_equal(nodes_forget(nodes, nodes_find(nodes, ids[3]), 1), 0);
    assert_int_equal(nodes_forget(nodes, nodes_find(nodes, ids[3]), 1), 1);
    nodes_free(nodes);
    shared_state_use(-1, false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_forgotten_id_stays_stale_when_its_slot_is_used_again),
        cmocka_unit_test(a_node_keeps_its_directory_and_takes_the_area_of_a_new_one),
        cmocka_unit_test(names_of_every_length_are_told_apart),
        cmocka_unit_test(twins_are_found_as_the_table_grows_and_shrinks),
        cmocka_unit_test(a_sink_entry_has_one_node),
        cmocka_unit_test(the_next_server_has_the_nodes_and_drops_what_is_unused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
