#include "support.h"

#include "fuse/nodes.h"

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
    assert_int_equal(nodes_forget(nodes, node, 1), 1);
    assert_ptr_equal(nodes_find(nodes, id), node);
    assert_int_equal(nodes_forget(nodes, node, 9), 1);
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

TEST(a_sink_entry_has_one_node)
{
    struct nodes *nodes = nodes_new();
    int entry = 0;
    struct node *node = nodes_look_up_entry(nodes, 7, &entry);
    uint64_t id = node_id(node);
    assert_ptr_equal(nodes_look_up_entry(nodes, 7, &entry), node);
    assert_int_equal(node_file(node), 7);
    nodes_forget(nodes, node, 2);
    assert_null(nodes_find(nodes, id));
    nodes_free(nodes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_forgotten_id_stays_stale_when_its_slot_is_used_again),
        cmocka_unit_test(a_node_keeps_its_directory_and_takes_the_area_of_a_new_one),
        cmocka_unit_test(names_of_every_length_are_told_apart),
        cmocka_unit_test(a_sink_entry_has_one_node),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
