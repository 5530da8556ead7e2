"""Encrypted and versioned buckets, uploads in parts, and names that rclone would change."""

import pytest
from harness import FLAT, STRATEGY, append, wait_for
from mock_stores import MockAzure, MockS3
from stores import Remote, newer_rclone
from test_remote import SERVICES, uploads
from test_store_trouble import DATA, Sender

IN_PARTS = bytes(range(256)) * 24000


@pytest.fixture(params=["installed", pytest.param("newer", marks=SERVICES)])
def s3(fs, request):
    store = MockS3(fs)
    store.env |= {"RCLONE_S3_UPLOAD_CUTOFF": "5M"}
    store.env |= newer_rclone() if request.param == "newer" else {}
    return store


def test_an_encrypted_versioned_bucket_takes_each_file_at_the_first_try(fs, s3):
    sender = Sender(fs, "sink").mount(s3, RCLONE_S3_USE_MULTIPART_ETAG="true")
    files = {"out/a.bin": DATA, "out/b.bin": DATA, "out/large.bin": IN_PARTS}
    for count, (path, data) in enumerate(files.items(), 1):
        sender.send(path[4:], data)
        sender.files(count)
    assert sender.files(3) == files and uploads(fs)["failures"] == 0
    assert (s3.count("PUT"), s3.count("DELETE")) == (4, 0)
    assert sum(r.command == "GET" and r.key != "" for r in s3.requests) == 1


def test_an_encrypted_object_with_other_bytes_does_not_count(fs, s3):
    s3.damage = bytes.upper
    append((remote := Remote(fs, s3)).mount(FLAT).sink / "a", b"a line\n")
    fs.shell("settlefs flush --timeout 0.1s . || true")
    assert "does not hold the" in wait_for(lambda: uploads(fs)["last_error"])
    s3.damage = lambda data: data
    fs.flush()
    assert remote.output() == [("out/a_*", b"a line\n")]


def test_any_name_reaches_s3_as_it_is_and_is_read_back_after_a_lost_answer(fs, s3):
    names = ["a\uff0fb", "c\u240ad", "c\nd\u201b", "e\u201b\u201bf", "\uff0e", "\t\u00e9+ %41#?]"]
    s3.answer_to_put = 403
    sender = Sender(fs, "sink").mount(s3)
    for name in names:
        sender.send(name)
    assert sender.files(len(names)) == {f"out/{name}": DATA for name in names}
    assert s3.count("PUT") == len(names)


@pytest.mark.parametrize("where", ["variable", "remote", "destination"])
def test_no_head_object_hides_no_marker(fs, s3, where):
    env = {"RCLONE_CONFIG_STORE_TYPE": "s3", "RCLONE_S3_NO_CHECK_BUCKET": "true"}
    option = ",no_head_object" if where == "destination" else ""
    if not option:
        env[f"RCLONE_{'S3' if where == 'variable' else 'CONFIG_STORE'}_NO_HEAD_OBJECT"] = "true"
    s3.destination = lambda folder: f"rclone:store{option}:logs/{folder}"
    remote = Remote(fs, s3)
    append(remote.mount({"sink.success.marker": "_SUCCESS"}, **env).sink / "a", b"a line\n")
    fs.clock("2030-01-01T00:00:00")
    wait_for(lambda: [path for path in remote.files() if path.endswith("/_SUCCESS")])


@pytest.mark.slow
def test_a_stalled_upload_is_aborted(fs, s3):
    s3.takes_parts.clear()
    Sender(fs, "sink").mount(s3, {"sink.spool.stall.timeout": "1s"}).send("a.bin", IN_PARTS)
    first = wait_for(lambda: [r for r in s3.requests if "partNumber" in r.query])[0]
    wait_for(lambda: first.query["uploadId"] not in s3.uploads)


@pytest.mark.slow
def test_an_upload_that_an_unmount_breaks_off_is_aborted(fs, s3):
    s3.takes_parts.clear()
    Sender(fs, "sink").mount(s3).send("a.bin", IN_PARTS)
    wait_for(lambda: s3.count("PUT", "partNumber"))
    fs.unmount()
    wait_for(lambda: not s3.uploads)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["sink", "consumer"])
def test_the_parts_that_a_crash_leaves_are_aborted_and_no_one_elses(fs, s3, way):
    s3.takes_parts.clear()
    (sender := Sender(fs, way).mount(s3)).send("a.bin", IN_PARTS)
    wait_for(lambda: s3.count("PUT", "partNumber"))
    s3.uploads["other"] = (f"{sender.remote.folder}/out/b.bin", {})
    fs.crash()
    s3.takes_parts.set()
    settings = {**FLAT, "sink.destination": sender.remote.destination}
    if way == "consumer":
        consumer = {"consumer.destination": sender.remote.destination}
        settings = {STRATEGY: "idle", "consumers": {"a": consumer}}
    fs.mount(settings, env=s3.env)
    assert sender.files() == {"out/a.bin": IN_PARTS} and list(s3.uploads) == ["other"]


@SERVICES
def test_a_directory_in_the_way_on_azure_gives_the_file_its_other_name(fs):
    sender = Sender(fs, "sink").mount(store := MockAzure(fs), **newer_rclone())
    store.objects[f"{sender.remote.folder}/out/report"] = store.DIRECTORY
    sender.send("report")
    (kept, sent) = sender.files().items()
    assert kept == ("out/report", b"") and sent[0].startswith("out/report_") and sent[1] == DATA
