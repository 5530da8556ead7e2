"""Encrypted and versioned buckets, uploads in parts, and names that rclone would change."""

import contextlib
import itertools
import os
import threading

import pytest
from harness import FLAT, STRATEGY, append, wait_for
from mock_stores import RESERVED, MockAzure, MockS3
from stores import Remote, newer_rclone
from test_remote import SERVICES, uploads
from test_store_trouble import DATA, Sender

DENIED = 403, b"<Error><Code>AccessDenied</Code></Error>", {}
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


def withhold(s3, **rights):
    """Takes "list" or "delete" from each access key that is named."""
    answer = s3.answer

    def refuse(request):
        key = request.headers["Authorization"].split("Credential=")[1].split("/")[0]
        lacks = rights.get(key, "")
        if "delete" in lacks and request.command == "DELETE":
            return DENIED
        result = answer(request)
        return DENIED if "list" in lacks and (not request.key or result[0] == 404) else result

    s3.answer, s3.destination = refuse, lambda folder: "s3://logs/all"


def hold(s3, is_held):
    """The store takes the first such request only when the second event is set."""
    arrived, goes_on, answer = threading.Event(), threading.Event(), s3.answer

    def wait(request):
        if not arrived.is_set() and is_held(request):
            arrived.set()
            goes_on.wait(60)
        return answer(request)

    s3.answer = wait
    return arrived, goes_on


@contextlib.contextmanager
def overtaking(s3, first, other, name, data, is_held=None):
    """What `other` sends in the block is delivered while a request for `first`'s file is held."""
    arrived, goes_on = hold(s3, is_held or (lambda request: request.body == data))
    first.send(name, data)
    wait_for(arrived.is_set)
    yield
    other.files()
    goes_on.set()
    first.files()


def delivered(s3):
    return {name: data for name, data in s3.files("all").items() if "_tmp_" not in name}


@pytest.mark.parametrize("way", ["consumer", "sink"])
@pytest.mark.parametrize(
    "first_lacks, other_lacks",
    [("", ""), ("list delete", "list delete"), ("list", "list"), ("delete", "")],
)
def test_two_hosts_that_send_one_name_at_once_lose_nothing(
    fs, new_fs, s3, way, first_lacks, other_lacks
):
    withhold(s3, dummy=first_lacks, other=other_lacks)
    first = Sender(fs, way).mount(s3)
    other = Sender(new_fs(), way).mount(s3, RCLONE_S3_ACCESS_KEY_ID="other")
    with overtaking(s3, first, other, "a.bin", b"\0first"):
        other.send("a.bin", b"\0other")
    files = delivered(s3)
    assert files.pop("out/a.bin") == b"\0first" and list(files.values()) == [b"\0other"]


def test_hosts_whose_destinations_lie_within_each_other_lose_nothing(fs, new_fs, s3):
    withhold(s3)
    first = Sender(fs, "consumer").mount(s3)
    s3.destination = lambda folder: "s3://logs/all/out"
    other = Sender(new_fs(), "consumer").mount(s3)
    with overtaking(s3, first, other, "a.log", b"first"):
        other.fs.put("a.log", b"other", modified=1e9)
    assert sorted(s3.files("all").values()) == [b"first", b"other"]


def test_a_host_of_the_same_name_and_paths_does_not_get_the_first_ones_names(fs, s3):
    withhold(s3, dummy="list delete")
    (sender := Sender(fs, "consumer").mount(s3)).send("a.bin", b"first")
    sender.files()
    fs.unmount()
    (fs.source / "out/a.bin").unlink()
    fs.state_folder.rename(fs.base / "other-state")
    sender.mount(s3).send("b.bin", b"other")
    sender.files()
    assert list(delivered(s3).values()) == [b"first", b"other"] and "out/b.bin" not in delivered(s3)
    assert f"remove {RESERVED}_tmp_all" in fs.log


@pytest.mark.parametrize("lacks", ["list", "delete"])
def test_delivery_goes_on_when_a_right_is_taken_away(fs, s3, lacks):
    withhold(s3)
    (sender := Sender(fs, "consumer").mount(s3)).send("a", b"a")
    sender.files()
    withhold(s3, dummy=lacks)
    sender.send("b", b"b")
    sender.files(2)
    assert delivered(s3) == {"out/a": b"a", "out/b": b"b"}


@pytest.mark.slow
def test_a_running_host_gets_its_names_back_with_its_rights(fs, s3):
    with_rights = s3.answer
    withhold(s3, dummy="list delete")
    s3.keep(f"all/{RESERVED}_tmp_all", b"gone:/var/lib/settlefs\n")
    sender, numbers = Sender(fs, "consumer").mount(s3), itertools.count(1)

    def keeps_its_name():
        sender.send(f"{(number := next(numbers))}x", b"%d" % number)
        sender.files(number)
        return f"out/{number}x" in delivered(s3)

    assert not keeps_its_name()
    s3.answer = with_rights
    del s3.objects[f"all/{RESERVED}_tmp_all"]
    wait_for(keeps_its_name)


def test_a_file_that_moves_after_a_failure_leaves_no_reservation(fs, s3):
    answer, s3.answer = s3.answer, lambda r: DENIED if r.body == DATA else answer(r)
    (sender := Sender(fs, "consumer").mount(s3)).send("a.bin")
    sender.error()
    fs.unmount()
    assert [os.path.dirname(name) + "/" for name in sender.remote.files()] == [f"out/{RESERVED}"]
    (fs.source / "out").rename(fs.source / "moved")
    s3.answer = answer
    fs.remount()
    assert sender.files() == {"moved/a.bin": DATA}


@pytest.mark.parametrize("step", ["_tmp_candidate", "_tmp_all"])
def test_of_two_hosts_that_reserve_all_names_at_once_one_at_most_gets_them(fs, new_fs, s3, step):
    withhold(s3, dummy="list delete")
    first, other = Sender(fs, "consumer").mount(s3), Sender(new_fs(), "consumer").mount(s3)

    def is_step(request):
        return request.command == "PUT" and request.key.endswith(step)

    with overtaking(s3, first, other, "a.bin", b"\0first", is_step):
        other.send("b.bin", b"\0other")
    files = delivered(s3)
    assert files.pop("out/b.bin") == b"\0other" and list(files.values()) == [b"\0first"]
    assert "out/a.bin" not in files


def test_a_lone_host_keeps_its_names_whatever_its_rights(fs, s3):
    with_rights = s3.answer
    withhold(s3, dummy="list delete")
    sender = Sender(fs, "consumer")
    for count, name in enumerate("abc", 1):
        s3.answer = with_rights if name == "c" else s3.answer
        sender.mount(s3).send(name, name.encode())
        wait_for(lambda: len(delivered(s3)) == count and sender.state()["owed_files"] == 0)
        fs.unmount()
    assert delivered(s3) == {"out/a": b"a", "out/b": b"b", "out/c": b"c"}
    assert not [name for name in s3.files("all") if RESERVED in name]


@pytest.mark.parametrize("way", ["consumer", "sink"])
def test_a_key_that_is_refused_for_a_while_changes_no_name(fs, s3, way):
    answer, s3.answer = s3.answer, lambda request: DENIED
    (sender := Sender(fs, way).mount(s3)).send("a.bin")
    sender.error()
    s3.answer = answer
    assert sender.files()["out/a.bin"] == DATA


@pytest.mark.parametrize("lacks, template", [("", "${sdc:hostname()}"), ("list delete", "flat")])
def test_two_files_of_one_host_that_go_to_one_name_lose_nothing(fs, s3, lacks, template):
    """The first is held until all of a third file, which came last, has arrived."""
    withhold(s3, dummy=lacks)
    arrived, goes_on = hold(s3, lambda request: request.body == b"first")
    consumer = {"consumer.destination": "s3://logs/all", "consumer.directory.template": template}
    sender = Sender(fs, "consumer").mount(s3, {"consumers": {"a": consumer}})
    fs.put("one/a.log", b"first", modified=1e9)
    wait_for(arrived.is_set)
    fs.put("two/a.log", b"second", modified=1e9)
    wait_for(lambda: sender.state()["owed_files"] + sender.state()["acknowledged"] == 2)
    fs.put("two/b.log", b"third", modified=1e9)
    wait_for(lambda: sender.state()["acknowledged"])
    goes_on.set()
    sender.files(3)
    assert sorted(delivered(s3).values()) == [b"first", b"second", b"third"]


def test_a_directory_named_after_the_host_needs_no_reservation(fs, s3):
    consumer = {
        "consumer.destination": "s3://logs/all",
        "consumer.directory.template": "${sdc:hostname()}",
    }
    sender = Sender(fs, "consumer").mount(s3, {"consumers": {"a": consumer}})
    sender.send("a.bin")
    sender.files()
    assert [r.key for r in s3.requests if r.command == "PUT"] == [f"all/{os.uname()[1]}/a.bin"]


def test_a_crash_leaves_no_reservation(fs, s3):
    arrived, goes_on, answer = threading.Event(), threading.Event(), s3.answer

    def hold_removal(request):
        if request.command == "DELETE" and "probe" not in request.key and not arrived.is_set():
            arrived.set()
            goes_on.wait(60)
            return 500, b"", {}
        return answer(request)

    s3.answer = hold_removal
    sender = Sender(fs, "consumer").mount(s3)
    sender.send("a.bin")
    wait_for(arrived.is_set)
    fs.kill_server()
    goes_on.set()
    assert sender.files() == {"out/a.bin": DATA}


@pytest.mark.parametrize("request_kind", ["GET", "PUT", "DELETE"])
def test_a_passing_failure_neither_skips_a_reservation_nor_leaves_one(fs, s3, request_kind):
    """Each of the first requests of that kind for a probe, and for a reservation, fails once."""
    failed, answer = set(), s3.answer

    def fail_once(request):
        about = request.key or request.query.get("prefix", "")
        if request.command == request_kind and RESERVED in about and about not in failed:
            failed.add(about)
            return 400, b"<Error><Code>Passing</Code></Error>", {}
        return answer(request)

    s3.answer = fail_once
    sender = Sender(fs, "consumer").mount(s3)
    sender.send("a.bin")
    assert sender.files() == {"out/a.bin": DATA} and s3.count("PUT") == 1
    assert any(RESERVED in r.key and "probe" not in r.key for r in s3.requests)


def test_an_output_of_the_sink_needs_no_reservation_from_a_consumer(fs, s3):
    fs.mount({"consumers": {"a": {"consumer.destination": "s3://logs/all"}}}, env=s3.env)
    append(fs.sink / "app.log", b"a line\n")
    fs.shell("settlefs flush --timeout 30s .")
    assert list(s3.files("all").values()) == [b"a line\n"]
    assert not any(RESERVED in request.key for request in s3.requests)
