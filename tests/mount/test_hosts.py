"""Success markers that several hosts share, or that a late record takes down; and HDFS clusters."""

import itertools
import json
import os
import time

import pytest
from harness import BY_FIELD, FLAT, HOURLY, NOON, TEMPLATE, append, run, wait_for
from servers import free_ports
from stores import S3, Hdfs, Kdc, LocalStore, Remote, WebDav, write_hadoop_settings
from test_remote import SERVICES, uploads

MARKED = {**BY_FIELD, TEMPLATE: HOURLY, "sink.success.marker": "_SUCCESS"}
ACCEPT = {**MARKED, "sink.late.record.action": "accept"}
MARKER, PAST_DEADLINE = "out/2026-03-12-12/_SUCCESS", "2026-03-12T14:00:00Z"
HOSTS = "sink.success.marker.hosts"


def record(name="a"):
    return json.dumps({"t": NOON, "name": name}).encode() + b"\n"


def mount_hosts(new_fs, store, names, config):
    remotes = [Remote(new_fs(), store) for _ in names]
    for name, remote in zip(names, remotes):
        remote.folder, remote.destination = remotes[0].folder, remotes[0].destination
        remote.mount({**config, HOSTS: names, "sink.success.marker.host": name})
    return remotes[0], [remote.fs for remote in remotes]


def awaited(fs):
    return [host for marker in fs.status()["waiting_markers"] for host in marker["hosts"]]


@pytest.mark.parametrize("kind", [None, LocalStore, WebDav])
@pytest.mark.parametrize("ending", ["flush", "kill_server", "crash"])
def test_no_marker_stands_while_its_directory_is_open_again(fs, new_fs, kind, ending):
    remote = Remote(fs, kind(new_fs())) if kind else None
    files = remote.files if remote else fs.files
    append((remote.mount(ACCEPT) if remote else fs.mount(ACCEPT, NOON)).sink / "a", record())
    fs.clock(PAST_DEADLINE)
    wait_for(lambda: MARKER in files())
    append(fs.sink / "a", record())
    fs.status()
    wait_for(lambda: MARKER not in files(), 30 if remote else 0)
    getattr(fs, ending)()
    (fs.remount() if ending == "crash" else fs).clock(PAST_DEADLINE)
    fs.flush()
    assert sorted(files().values()) == [b"", record(), record()] and MARKER in files()


@pytest.mark.parametrize("kind", [LocalStore, WebDav, pytest.param(S3, marks=SERVICES)])
def test_a_marker_waits_for_every_host_even_one_with_no_record(new_fs, kind):
    remote, (a, b, idle) = mount_hosts(new_fs, kind(new_fs()), ["a", "b", "idle"], MARKED)
    for host in (a, b):
        append(host.sink / "f", record())
    a.clock(PAST_DEADLINE)
    wait_for(lambda: awaited(a) == ["b", "idle"])
    assert "waits for b, idle" in run("settlefs", "status", a.path).stdout
    a.kill_server()
    b.clock(PAST_DEADLINE)
    wait_for(lambda: awaited(a) == awaited(b) == ["idle"])
    a.flush()
    assert MARKER not in remote.files()
    idle.clock(PAST_DEADLINE)
    wait_for(lambda: awaited(a) == awaited(b) == [])
    a.flush()
    b.flush()
    assert [data for name, data in remote.files().items() if "-12/" in name] == [
        b"",
        record(),
        record(),
    ]
    assert len([name for name in remote.files() if name.startswith("out/_hosts/")]) == 3


def test_a_host_that_is_struck_from_the_list_is_not_waited_for(new_fs):
    remote, (a, _) = mount_hosts(new_fs, LocalStore(new_fs()), ["a", "gone"], MARKED)
    append(a.sink / "f", record())
    a.clock(PAST_DEADLINE)
    wait_for(lambda: awaited(a) == ["gone"])
    a.reload({**json.loads(a.config_file.read_text()), HOSTS: ["a"]})
    wait_for(lambda: MARKER in remote.files())


def test_a_late_record_on_one_host_takes_the_shared_marker_down(new_fs):
    remote, (a, b) = mount_hosts(new_fs, LocalStore(new_fs()), ["a", "b"], ACCEPT)
    append(a.sink / "f", record())
    for host in (a, b):
        host.clock(PAST_DEADLINE)
    wait_for(lambda: MARKER in remote.files())
    for host in (a, b):
        append(host.sink / "f", record())
    wait_for(lambda: (awaited(a), MARKER in remote.files()) == (["a", "b"], False))
    a.flush()
    wait_for(lambda: awaited(a) == ["b"])
    assert MARKER not in remote.files()
    b.flush()
    wait_for(lambda: MARKER in remote.files())


@pytest.mark.parametrize(
    "config, cause",
    [
        (MARKED, "needs sink.success.marker and a sink.destination"),
        ({**MARKED, "sink.destination": "rclone::local:/x"}, "is not among them"),
        ({**MARKED, **FLAT, "sink.destination": "rclone::local:/x"}, "whose template has a time"),
    ],
)
def test_hosts_that_could_never_agree_are_refused(fs, config, cause):
    file = fs.configure({**config, HOSTS: ["elsewhere"]})
    assert cause in run("settlefs", "check", file, status=2).stderr


@SERVICES
def test_four_hosts_into_one_hdfs_directory_with_kills_and_an_outage(new_fs):
    store, names, sent = Hdfs(new_fs()), list("abcd"), []
    remote, hosts = mount_hosts(new_fs, store, names, {**MARKED, "sink.max.records": 7})
    troubles = [hosts[0].kill_server, store.stop, hosts[1].crash, hosts[2].kill_server]
    troubles += [store.start, hosts[3].crash, hosts[0].crash]
    for turn, trouble in enumerate(troubles):
        for (name, host), number in itertools.product(zip(names, hosts), range(20)):
            sent.append(record(f"{name} {turn} {number}"))
            append(host.sink / "f", sent[-1])
        trouble()
        for host in hosts:
            host.daemon or host.remount()
    for host in hosts[1:]:
        host.clock(PAST_DEADLINE)
        host.flush()
    wait_for(lambda: awaited(hosts[1]) == ["a"], 60)
    assert MARKER not in remote.files()
    hosts[0].clock(PAST_DEADLINE)
    files = wait_for(lambda: MARKER in (files := remote.files()) and files, 60)
    assert sorted(b"".join(files.values()).splitlines(True)) == sorted(sent)
    assert [name for name in files if "_tmp_" in name] == []


@SERVICES
def test_a_name_service_with_kerberos_and_a_ticket_that_is_renewed(fs, new_fs):
    kdc = Kdc(owner := new_fs())
    store, ticket = Hdfs(owner, kdc), fs.base / "ticket"
    write_hadoop_settings(
        fs.base / "conf",
        {
            **kdc.hadoop_settings(),
            "fs.defaultFS": "hdfs://${dfs.nameservices}",
            "dfs.nameservices": "lake",
            "dfs.ha.namenodes.lake": "down, up",
            "dfs.namenode.rpc-address.lake.down": f"127.0.0.1:{free_ports(1)[0]}",
            "dfs.namenode.rpc-address.lake.up": f"127.0.0.1:{store.port}",
        },
    )
    env = {**store.env, **kdc.env, "HADOOP_CONF_DIR": fs.base / "conf", "KRB5CCNAME": ticket}
    kdc.log_in("logger", ticket, "1s")
    wait_for(lambda: time.time() > os.stat(ticket).st_mtime + 2)
    fs.mount({**FLAT, "sink.destination": "hdfs:///a"}, env=env).shell("echo x > sink/f")
    wait_for(lambda: uploads(fs)["last_error"])
    kdc.log_in("logger", ticket)
    fs.flush()
    assert list(store.files("a").values()) == [b"x\n"]
    assert " logger " in store.shell("-ls", "/a/out").stdout
