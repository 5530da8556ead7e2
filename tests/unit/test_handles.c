#include "support.h"

#include "mount/fuse/handles.h"

static int closed_sum;

static void note_closed(struct handle *handle)
{
    closed_sum += handle->slot->fd;
}

TEST(an_id_finds_only_its_own_handle_on_its_own_node)
{
    struct handles *handles = handles_new();
    struct handle *first =
        handles_add(handles, &(struct handle_slot){.node = 5, .fd = 3, .writes = true});
    uint64_t id = first->id;
    assert_ptr_equal(handles_find(handles, id, 5), first);
    assert_null(handles_find(handles, id, 6));
    handles_remove(handles, first);
    const struct handle *second = handles_add(handles, &(struct handle_slot){.node = 5, .fd = 4});
    assert_int_equal((uint32_t)second->id, (uint32_t)id);
    assert_false(second->slot->writes);
    assert_null(handles_find(handles, id, 5));
    assert_null(handles_find(handles, UINT64_MAX, 5));
    closed_sum = 0;
    handles_free(handles, note_closed);
    assert_int_equal(closed_sum, 4);
}

TEST(handles_stay_in_place_as_the_table_grows)
{
    struct handles *handles = handles_new();
    const struct handle *first = handles_add(handles, &(struct handle_slot){.fd = 1});
    for (int i = 1; i < 10000; i++)
        handles_add(handles, &(struct handle_slot){.fd = 1});
    assert_ptr_equal(handles_get(handles, first->id), first);
    closed_sum = 0;
    handles_free(handles, note_closed);
    assert_int_equal(closed_sum, 10000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_id_finds_only_its_own_handle_on_its_own_node),
        cmocka_unit_test(handles_stay_in_place_as_the_table_grows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
