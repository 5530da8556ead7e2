"""Delivery to every kind of store. HDFS, Azurite and S3 need the services."""

import base64
import contextlib
import http.client
import json
import random
import socket
import sys

from collections import Counter
from pathlib import Path

import pytest
from harness import (
    EXAMPLES,
    FLAT,
    LONG,
    append,
    fails_with,
    real_log,
    run,
    tree,
    wait_for,
)
from stores import S3, Azurite, Hdfs, LocalStore, Remote, Sftp, WebDav

SERVICES = pytest.mark.services
STORES = [LocalStore, WebDav, Sftp, *(pytest.param(s, marks=SERVICES) for s in (Hdfs, Azurite, S3))]
LARGE = b"\0" + random.Random(1).randbytes(12 << 20)


@pytest.fixture(scope="module", params=STORES)
def store(request, new_module_fs):
    return request.param(new_module_fs())


@pytest.fixture
def remote(fs, store):
    return Remote(fs, store)


def uploads(fs):
    return fs.status()["uploads"]


def spool(fs):
    return tree(fs.state_folder / "settlefs-spool")


def children_of_daemon(fs):
    tasks = Path(f"/proc/{fs.server_pid}/task")
    return [pid for path in tasks.glob("*/children") for pid in path.read_text().split()]


def example(name):
    return json.loads((EXAMPLES / f"streamsets/{name}.json").read_text())


def test_a_private_file_is_delivered_to_hdfs_only_if_that_is_allowed(fs, store, remote):
    remote.mount(FLAT).shell("umask 077; echo secret > sink/f")
    if isinstance(store, Hdfs):
        wait_for(lambda: "sink.spool.allow.readable" in json.dumps(uploads(fs)))
        assert remote.files() == {}
        allowed = {"sink.destination": remote.destination, "sink.spool.allow.readable": True}
        fs.reload({**FLAT, **allowed})
    wait_for(lambda: uploads(fs)["delivered"] == 1)
    assert list(remote.files().values()) == [b"secret\n"]


def test_the_hourly_worked_example(fs, remote):
    remote.mount(example("hourly"), "2022-03-12T00:00:00")
    for time in ("11:05", "11:35", "12:01", "12:55"):
        fs.shell(f"settlefs clock . 2022-03-12T{time}:00; echo {time} >> sink/r")
    fs.clock("2022-03-12T12:59:59.998")
    assert remote.files() == {}
    fs.clock("2022-03-12T12:59:59.999")
    wait_for(lambda: uploads(fs)["delivered"] == 1)
    first = ("out/2022-03-12-11/sdc-*_*", b"11:05\n11:35\n")
    assert remote.output() == [first]
    fs.clock("2022-03-12T13:59:59.999")
    wait_for(lambda: uploads(fs)["delivered"] == 2)
    assert remote.output() == [first, ("out/2022-03-12-12/sdc-*_*", b"12:01\n12:55\n")]
    assert fs.files() == spool(fs) == {}


def test_the_single_file_worked_example(fs, remote):
    remote.mount(example("single-file"), "2022-03-12T00:00:00")
    for time in ("02:15", "02:20", "03:14", "03:21"):
        fs.shell(f"settlefs clock . 2022-03-12T{time}:00; echo {time} >> sink/r")
    fs.clock("2022-03-12T04:26:00")
    wait_for(lambda: uploads(fs)["delivered"] == 2)
    assert remote.output() == [
        ("out/single_output_file", b"02:15\n02:20\n03:14\n"),
        ("out/single_output_file_*", b"03:21\n"),
    ]


def test_a_real_log_routed_by_record_time(fs, remote):
    remote.mount(json.loads(real_log("HDFS.json").read_text()), "2018-01-01T00:00:00Z")
    run("cp", real_log("HDFS.log"), fs.sink)
    fs.flush()
    files = remote.files()
    counts = [f"{Path(name).parent}\t{len(data.splitlines())}" for name, data in files.items()]
    assert counts == real_log("HDFS.expected.tsv").read_text().splitlines()
    assert Counter(b"".join(files.values()).splitlines()) == Counter(
        real_log("HDFS.log").read_bytes().splitlines()
    )


def test_events_name_the_remote_path_and_the_marker_comes_last(fs, remote):
    remote.mount(
        {"sink.max.records": 1, "sink.success.marker": "_SUCCESS", "sink.compression": "gzip"}
    )
    follower = fs.follow_events()
    fs.shell("seq 20 >> sink/f; settlefs clock . 2026-03-12T14:00:00Z")
    paths = [json.loads(follower.stdout.readline())["path"] for _ in range(21)]
    assert paths[-1] == f"{remote.destination}/out/2026-03-12-12/_SUCCESS"
    assert sorted(paths) == [f"{remote.destination}/{name}" for name in remote.files()]


def test_two_hosts_share_a_destination_and_overwrite_nothing(fs, new_fs, remote):
    for host, data in ((fs, b"\0first"), (new_fs(), b"\0other")):
        remote.fs = host
        (remote.mount(FLAT).sink / "a.bin").write_bytes(data)
        host.flush()
    assert remote.output() == [("out/a.bin", b"\0first"), ("out/a_*.bin", b"\0other")]


def start_a_slow_transfer(fs, remote):
    (remote.mount(FLAT, RCLONE_BWLIMIT="3M", RCLONE_BUFFER_SIZE=0).sink / "a.bin").write_bytes(
        LARGE
    )

    def is_under_way():
        reads = [Path(f"/proc/{pid}/io").read_text().split()[1] for pid in children_of_daemon(fs)]
        return any(int(count) > 2 << 20 for count in reads)

    wait_for(is_under_way)
    assert uploads(fs)["queued"] == 1


def check_delivered_once(fs, remote):
    fs.flush()
    assert [(name, data == LARGE) for name, data in remote.files().items()] == [("out/a.bin", True)]
    assert spool(fs) == {}


def test_the_daemon_is_killed_during_a_transfer(fs, remote):
    start_a_slow_transfer(fs, remote)
    fs.crash()
    assert "out/a.bin" not in remote.files()
    remote.mount(FLAT)
    check_delivered_once(fs, remote)


def test_the_store_stops_during_a_transfer_and_comes_back(fs, remote):
    start_a_slow_transfer(fs, remote)
    remote.store.stop()
    try:
        assert uploads(fs)["queued"] == 1
    finally:
        remote.store.start()
    check_delivered_once(fs, remote)


def test_an_outage_fills_the_spool_stalls_no_one_and_outlasts_a_remount(fs, remote):
    record = b"x" * 999 + b"\n"
    remote.store.stop()
    try:
        limits = {"sink.spool.max.size": "3000B", "sink.spool.stall.timeout": "3s"}
        remote.mount({**FLAT, **limits, "sink.max.records": 1})
        append(fs.sink / "f", record * 3)
        with fails_with("ENOSPC"):
            append(fs.sink / "f", record)
        wait_for(lambda: uploads(fs)["last_error"], 100)
        assert (uploads(fs)["queued"], uploads(fs)["queued_bytes"]) == (3, 3000)
        assert (
            "3 to deliver"
            in run("settlefs", "flush", "--timeout", "0.1s", fs.path, status=1).stderr
        )
        fs.unmount()
    finally:
        remote.store.start()
    fs.remount().flush()
    append(fs.sink / "f", record)
    fs.flush()
    assert remote.output() == [("out/f_*", record)] * 4


@pytest.mark.services
def test_wrong_credentials_are_reported_and_never_shown(fs, new_fs):
    remote, wrong = Remote(fs, Azurite(new_fs())), "d3Jvbmcga2V5"
    remote.mount(FLAT, RCLONE_AZUREBLOB_KEY=wrong).shell("echo x > sink/f")
    assert "403" in wait_for(lambda: uploads(fs)["last_error"])
    assert wrong not in fs.log + json.dumps(fs.status())
    fs.unmount()
    remote.mount(FLAT).flush()
    assert remote.output() == [("out/f_*", b"x\n")]


def test_a_kill_at_each_call_of_delivery_neither_doubles_nor_loses(new_fs, faults):
    store = LocalStore(new_fs())
    for call in range(1, 100, 1 if LONG else 2):
        remote = Remote(new_fs(), store)
        fs = remote.mount(FLAT, **faults(FAULT_THREADS="deliver", FAULT_AT=call, FAULT_ERRNO=0))
        (fs.sink / "a.bin").write_bytes(b"\0data")
        if run("settlefs", "flush", fs.path, status=None).returncode == 0:
            fs.daemon.terminate()  # the last calls come after flush is answered
        if fs.reap() == 0:
            break
        assert "fault injected" in fs.log
        remote.mount(FLAT).flush()
        assert remote.files() == {"out/a.bin": b"\0data"} and spool(fs) == {}
        fs.close()
    assert 10 < call < 99


@pytest.mark.parametrize("script, cause", [(None, "on PATH"), ("echo rclone v1.53.3", "v1.53.3")])
def test_a_missing_or_old_rclone_is_named_before_mounting(fs, programs, script, cause):
    if script:
        fs.put("../rclone", f"#!/bin/sh\n{script}\n".encode()).chmod(0o755)
    words = fs.command_line({"sink.destination": "rclone:store:x"})
    assert cause in run(*words, env={"PATH": f"{programs}:{fs.base}"}, status=2).stderr


def test_its_rclone_answers_no_one_else(fs):
    Remote(fs, LocalStore(fs)).mount(FLAT).shell("echo x > sink/f; settlefs flush .")
    (child,) = children_of_daemon(fs)
    own = {path.readlink().name for path in Path(f"/proc/{child}/fd").iterdir()}
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    ((host, port),) = [r[1].split(":") for r in rows if r[3] == "0A" and f"socket:[{r[9]}]" in own]
    assert socket.inet_ntoa(int(host, 16).to_bytes(4, sys.byteorder)) == "127.0.0.1"
    for headers in ({}, {"Authorization": "Basic " + base64.b64encode(b"settlefs:").decode()}):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", int(port, 16))) as client:
            client.request("POST", "/rc/noop", headers=headers)
            assert client.getresponse().status == 401


def test_proxy_variables_do_not_reach_the_connection_to_rclone(fs):
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))  # and does not listen, so using it fails
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        remote = Remote(fs, LocalStore(fs))
        remote.mount(FLAT, http_proxy=address, ALL_PROXY=address, no_proxy="", NO_PROXY="")
        append(fs.sink / "a", b"a line\n")
        run("settlefs", "flush", "--timeout=20s", fs.path)
    assert list(remote.files().values()) == [b"a line\n"]


def test_only_a_remote_destination_needs_libcurl(fs):
    library = "libcurl.so.4"
    (fs.base / library).write_text("not a library")
    env = {"LD_LIBRARY_PATH": fs.base}
    config = {"sink.destination": f"rclone::local:{fs.base}/store"}
    refusal = run("settlefs", "check", fs.configure(config), env=env, status=2).stderr
    assert "sink.destination needs" in refusal and library in refusal
    assert not fs.try_mount(config, env=env)
    assert library in fs.log
    fs.mount(env=env)


def test_a_name_is_changed_only_where_its_store_cannot_hold_it(fs, store, remote):
    remote.mount(FLAT)
    for name in ("a\uff0fb", "c:d"):
        (fs.sink / name).write_bytes(b"\0")
    fs.flush()
    slash = "\u201b\uff0f" if isinstance(store, Azurite) else "\uff0f"
    colon = "\uff1a" if isinstance(store, Hdfs) else ":"
    assert sorted(remote.files()) == [f"out/a{slash}b", f"out/c{colon}d"]
