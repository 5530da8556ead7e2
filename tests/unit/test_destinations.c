#include "support.h"

#include <stdio.h>
#include <unistd.h>

#include "base/os/files.h"
#include "base/os/known_disks.h"
#include "base/os/process.h"
#include "ship/delivery/destination.h"
#include "ship/delivery/rclone_environment.h"
#include "ship/delivery/rclone_names.h"
#include "ship/delivery/remote_pool.h"

static void check(const char *destination, const char *expected)
{
    AUTO_REMOTE struct remote remote = {0};
    struct error error;
    int result = destination_remote(destination, &remote, &error);
    if (result < 0 ? !strstr(error.message, expected) : strcmp(remote.text, expected) != 0)
        fail_msg("%s gave %s", destination, result < 0 ? error.message : remote.text);
    assert_true(result == 0 || !strstr(error.message, "SECRET"));
}

static void clear_environment(void)
{
    assert_int_equal(clearenv() || setenv("HADOOP_USER_NAME", "o'hara", 1), 0);
}

TEST(azure_in_each_cloud)
{
    clear_environment();
    check("abfss://c@a.dfs.core.windows.net/p",
          ":azureblob,no_check_container=true,account='a':c/p");
    check("wasbs://c@a.blob.core.chinacloudapi.cn",
          ":azureblob,no_check_container=true,account='a',endpoint='https://"
          "a.blob.core.chinacloudapi.cn':c");
    check("abfs://c@a.dfs.core.usgovcloudapi.net/",
          ":azureblob,no_check_container=true,account='a',endpoint='https://"
          "a.blob.core.usgovcloudapi.net':c/");
}

TEST(s3_by_either_tools_variables)
{
    clear_environment();
    check("s3://b/p", ":s3,no_check_bucket=true,provider='AWS',env_auth='true':b/p");
    assert_int_equal(setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1", 1), 0);
    assert_int_equal(setenv("AWS_DEFAULT_REGION", "r", 1), 0);
    assert_int_equal(setenv("RCLONE_S3_ACCESS_KEY_ID", "k", 1), 0);
    check("s3a://b",
          ":s3,no_check_bucket=true,provider='Other',endpoint='http://127.0.0.1:1',region='r':b");
}

TEST(secrets_are_refused_and_paths_to_them_are_not)
{
    clear_environment();
    check("rclone:s3:bucket/a", "s3:bucket/a");
    check("rclone::sftp,host=h,key_file=/k/id:/p", ":sftp,host=h,key_file=/k/id:/p");
    check("rclone::webdav,url='http://h:1/a':p,pass=x", ":webdav,url='http://h:1/a':p,pass=x");
    static const char *const secrets[] = {"rclone::sftp,key_file=/k,key_file_pass=SECRET:/p",
                                          "rclone:r,key_pem=SECRET:",
                                          "s3://k:SECRET@b/p",
                                          "rclone::webdav,url='http://h/',pass=SECRET:",
                                          "rclone::webdav,url='http://u:SECRET@h/':",
                                          "wasbs://c@a.blob.core.windows.net/p?sig=SECRET",
                                          "abfss://box@acct.dfs.core.windows.net/a?sig=SECRET",
                                          "rclone::s3,secret_access_key=SECRET:b",
                                          "hdfs://user:SECRET@nn/a",
                                          "hdfs://u@h/p"};
    for (size_t i = 0; i < COUNT_OF(secrets); i++)
        check(secrets[i], "credentials belong");
}

TEST(hdfs_by_address)
{
    clear_environment();
    check("hdfs://a", ":hdfs,namenode='a:8020',username='o''hara':/");
    check("hdfs://a:1,[::1]/p", ":hdfs,namenode='a:1,[::1]:8020',username='o''hara':/p");
    check("hdfs://nn',x='/a", "write each NameNode");
    check("hdfs://a,/p", "write each NameNode");
    check("hdfs:///p", "needs HADOOP_CONF_DIR");
}

static void write_settings(const char *path, const char *text)
{
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    assert_true(fputs(text, file) >= 0);
    assert_int_equal(fclose(file), 0);
}

#define PROPERTY(name, value)                                                                      \
    "<property>\r\n<value> " value "\n</value><name>" name "</name></property>"

TEST(hdfs_by_hadoops_files)
{
    clear_environment();
    char folder[] = "/tmp/settlefs-test-XXXXXX";
    assert_non_null(mkdtemp(folder));
    assert_int_equal(setenv("HADOOP_CONF_DIR", folder, 1), 0);
    AUTO_FREE char *path = path_join(folder, "core-site.xml");
    write_settings(
        path,
        "\xef\xbb\xbf<?xml version=\"1.0\"?><configuration>" PROPERTY(
            "fs.defaultFS",
            "hdfs://${host}:9000/") "<!-- " PROPERTY("fs.defaultFS",
                                                     "hdfs://old") " -->" PROPERTY("host", "n")
            PROPERTY("dfs.ha.namenodes.lake", "1, 2") PROPERTY("dfs.ha.namenodes.pond", "1")
                PROPERTY("dfs.namenode.rpc-address.lake.1", "a:1")
                    PROPERTY("dfs.namenode.rpc-address.lake.2", "b:2") "</configuration>");
    check("hdfs:///p", ":hdfs,namenode='n:9000',username='o''hara':/p");
    check("hdfs://lake/p", ":hdfs,namenode='a:1,b:2',username='o''hara':/p");
    check("hdfs://other/p", ":hdfs,namenode='other:8020',username='o''hara':/p");
    check("hdfs://pond/p", "lack dfs.namenode.rpc-address.pond.1");
    write_settings(path, "<configuration>\n</property>");
    check("hdfs:///p", "core-site.xml, line 2: mismatched tag");
    assert_int_equal(unlink(path), 0);
    assert_int_equal(rmdir(folder), 0);
}

TEST(rclone_gets_only_what_sets_up_a_store)
{
    clear_environment();
    static const char *const passed[] = {"PATH=/",
                                         "RCLONE_CONFIG=a",
                                         "RCLONE_CONFIG_A_TYPE=s3",
                                         "RCLONE_S3_REGION=r",
                                         "RCLONE_BWLIMIT=1M",
                                         "RCLONE_CA_CERT=\xff"};
    static const char *const withheld[] = {"RCLONE_RC_ADDR=:1", "RCLONE_VERBOSE=1",
                                           "RCLONE_TIMEOUTS=1",
                                           "RCLONE_IGNORE_SIZE=RCLONE_CONFIG="};
    for (size_t i = 0; i < COUNT_OF(passed); i++)
        assert_true(rclone_inherits(passed[i]));
    for (size_t i = 0; i < COUNT_OF(withheld); i++)
        assert_false(rclone_inherits(withheld[i]));
}

TEST(names_in_rclones_spelling_come_back_as_they_were)
{
    static const char *const pairs[][2] = {
        {"a/b c:\u00e9", "a/b c:\u00e9"},
        {"\n\u240a\x7f\u2421\u2420", "\u240a\u201b\u240a\u2421\u201b\u2421\u2420"},
        {"\u201b\uff0f\u201b", "\u201b\u201b\u201b\uff0f\u201b\u201b"},
        {"\uff0e/a\uff0e/\uff0e\uff0e", "\u201b\uff0e/a\uff0e/\u201b\uff0e\u201b\uff0e"},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        AUTO_FREE char *encoded = rclone_encode_path(pairs[i][0]);
        AUTO_FREE char *decoded = rclone_decode_path(encoded);
        assert_string_equal(encoded, pairs[i][1]);
        assert_string_equal(decoded, pairs[i][0]);
    }
}

static bool gather(void *buffer, struct slice bytes)
{
    buffer_add(buffer, bytes.data, bytes.size);
    return true;
}

static int read_ranges(struct remote_store *store, void *path, struct error *error)
{
    static const struct {
        struct byte_range range;
        const char *bytes;
    } rows[] = {{{2, 3}, "234"},
                {{0, 1}, "0"},
                {{8, 5}, "89"},
                {{7, INT64_MAX}, "789"},
                {{0, INT64_MAX}, "0123456789"},
                {{3, 0}, ""},
                {{10, 4}, ""},
                {{20, 4}, ""}};
    struct upload_source source;
    AUTO_CLOSE int fd = upload_source_of(slice_of("0123456789"), &source, error);
    assert_true(fd >= 0);
    AUTO_BUFFER struct buffer got = {0};
    assert_int_equal(store->calls->read(store, path, gather, &got, error), -ENOENT);
    assert_int_equal(got.size, 0);
    const struct put_request request = {path, "_tmp_digits", NAME_IS_OURS, true};
    assert_int_equal(store->calls->put(store, &source, &request, error), 0);
    EACH (row, rows) {
        got.size = 0;
        if (store->calls->read_range(store, path, row->range, gather, &got, error) < 0)
            fail_msg("%s", error->message);
        assert_string_equal(buffer_text(&got), row->bytes);
    }
    return store->calls->remove(store, path, error);
}

TEST(a_range_of_a_file_is_read_from_a_disk_and_through_rclone)
{
    char folder[] = "/tmp/settlefs-ranges-XXXXXX";
    clear_environment();
    assert_int_equal(setenv("RCLONE_CONFIG", "/dev/null", 1), 0);
    AUTO_FREE char *program = process_find("rclone");
    if (!program)
        skip();
    AUTO_FREE char *disk = xasprintf("rclone::local:%s", mkdtemp(folder));
    const char *const destinations[] = {disk, "rclone::memory:bucket"};
    char names[][8] = {"a", "b\nc"};
    EACH (destination, destinations) {
        struct remote_pool *pool = remote_pool_new(*destination, 60000);
        EACH (name, names)
            assert_int_equal(remote_pool_run(pool, read_ranges, *name, NULL, &(struct error){0}),
                             0);
        remote_pool_free(pool);
    }
    assert_int_equal(rmdir(folder), 0);
}

static atomic_bool is_making;

static void *make_and_remove(void *inner)
{
    AUTO_FREE char *outer = path_directory(inner);
    for (int round = 0; round < 2000; round++)
        ASSERT(mkdir(outer, 0700) == 0 && mkdir(inner, 0700) == 0 && rmdir(inner) == 0 &&
               rmdir(outer) == 0);
    is_making = false;
    return NULL;
}

TEST(a_directory_that_is_made_during_a_look_is_not_taken_for_a_disk)
{
    char folder[] = "/tmp/settlefs-disks-XXXXXX";
    known_disks_set_state_folder(mkdtemp(folder), true);
    AUTO_FREE char *inner = path_join(folder, "outer/inner");
    struct error error;
    int result = 0;
    pthread_t maker;
    is_making = true;
    thread_start(&maker, "maker", make_and_remove, inner);
    while (is_making && result == 0)
        result = known_disks_check(inner, &error);
    thread_join(maker);
    known_disks_set_state_folder(NULL, false);
    DIR *notes = opendir(folder);
    assert_non_null(notes);
    for (const struct dirent *note; (note = readdir(notes));)
        assert_true(note->d_name[0] == '.' || unlinkat(dirfd(notes), note->d_name, 0) == 0);
    assert_int_equal(closedir(notes) || rmdir(folder), 0);
    if (result < 0)
        fail_msg("%s", error.message);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(azure_in_each_cloud),
        cmocka_unit_test(s3_by_either_tools_variables),
        cmocka_unit_test(secrets_are_refused_and_paths_to_them_are_not),
        cmocka_unit_test(hdfs_by_address),
        cmocka_unit_test(hdfs_by_hadoops_files),
        cmocka_unit_test(rclone_gets_only_what_sets_up_a_store),
        cmocka_unit_test(names_in_rclones_spelling_come_back_as_they_were),
        cmocka_unit_test(a_range_of_a_file_is_read_from_a_disk_and_through_rclone),
        cmocka_unit_test(a_directory_that_is_made_during_a_look_is_not_taken_for_a_disk),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
