"""Stores that tear, hide, stall and refuse: no data is harmed, and delivery does not get stuck."""

import json
import os
import signal
import socket
import stat

import pytest
from harness import FLAT, STRATEGY, TEMPLATE, append, need_root, run, tree, wait_for
from mock_stores import RESERVED
from stores import S3, Azurite, LocalStore, Proxy, Remote, Sftp, WebDav, newer_rclone
from test_power_cuts import Machine
from test_remote import LARGE, SERVICES, spool, uploads

DATA = b"\0some bytes"
SERVED_S3 = pytest.param(S3, marks=SERVICES)


class Sender:
    """Sends files to out/ in a store, through the sink or to a consumer."""

    def __init__(self, fs, way):
        self.fs, self.way = fs, way

    def mount(self, store, config=None, **env):
        self.remote = Remote(self.fs, store)
        settings = {**FLAT, "sink.destination": self.remote.destination}
        if self.way == "consumer":
            consumer = {"consumer.destination": self.remote.destination}
            settings = {STRATEGY: "idle", "consumers": {"a": consumer}}
        self.fs.mount({**settings, **(config or {})}, env={**store.env, **env})
        return self

    def send(self, name, data=DATA, mode=0o644):
        staged = self.fs.put("../staged", data, modified=1e9)
        staged.chmod(mode)
        if self.way == "sink":
            run("cp", "-p", staged, self.fs.sink / name)
        else:
            (self.fs.source / "out").mkdir(exist_ok=True)
            staged.rename(self.fs.source / "out" / name)

    def state(self):
        status = self.fs.status()
        return status["uploads"] if self.way == "sink" else status["consumers"]["a"]

    def error(self):
        return wait_for(lambda: self.state().get("last_error"))

    def files(self, count=1):
        key = "delivered" if self.way == "sink" else "acknowledged"
        wait_for(lambda: self.state()[key] == count)
        return self.remote.files()


@pytest.fixture(params=["sink", "consumer"])
def sender(fs, request):
    return Sender(fs, request.param)


def test_a_damaged_upload_never_gets_its_final_name(fs, new_fs, sender):
    class Uncached(Sftp):  # or it gives the checksum of what it has received
        def options(self):
            return [*super().options(), "--dir-cache-time=0"]

    store = Uncached(new_fs())
    sender.mount(store, RCLONE_BWLIMIT="3M", RCLONE_BUFFER_SIZE=0).send("a.bin", LARGE[: 3 << 20])
    folder = store.root / "logs" / sender.remote.folder / "out"
    (temporary,) = wait_for(lambda: [p for p in folder.glob("*") if p.stat().st_size > 100000])
    with open(temporary, "r+b") as file:
        file.write(b"damage")
    assert "does not hold the" in sender.error()
    assert sender.files() == {"out/a.bin": LARGE[: 3 << 20]}


def test_a_failure_just_after_the_rename_doubles_nothing(fs, new_fs, sender):
    proxy = Proxy(fs, store := WebDav(new_fs()))

    def fail_after_move(request, status):
        if request.command == "MOVE":
            proxy.tamper = lambda request: 403
        return status

    proxy.answered = fail_after_move
    sender.mount(store).send("a b%]?#.bin")
    sender.error()
    proxy.tamper = lambda request: None
    assert sender.files() == {"out/a b%]?#.bin": DATA}
    assert sum(r.startswith("PUT") and RESERVED not in r for r in proxy.requests) == 1


def test_another_file_of_the_same_size_is_not_taken_for_the_upload(fs, new_fs, sender):
    proxy = Proxy(fs, store := WebDav(new_fs()))
    proxy.tamper = lambda r: 403 if r.command == "PUT" and RESERVED not in r.path else None
    sender.mount(store).send("a.bin")
    sender.error()
    other = store.root / "logs" / sender.remote.folder / "out/a.bin"
    store.stop()
    other.write_bytes(DATA.upper())
    store.start()
    proxy.tamper = lambda request: None
    assert list(sender.files().values()) == [DATA.upper(), DATA]


@pytest.mark.parametrize("kind", [LocalStore, WebDav, Sftp, SERVED_S3])
def test_a_torn_file_under_the_unique_name_is_sent_again(fs, new_fs, kind):
    remote = Remote(fs, store := kind(new_fs()))
    store.stop()
    append(remote.mount(FLAT).sink / "a", b"a line\n")
    name = os.path.basename(fs.status()["open_files"][0]["path"])
    run("settlefs", "flush", "--timeout=0.1s", fs.path, status=1)
    fs.crash()
    store.start()
    torn = store.root / ("" if kind is LocalStore else "logs") / remote.folder / "out" / name
    torn.parent.mkdir(parents=True)
    torn.write_bytes(b"a li\0\0\0")
    remote.mount(FLAT).flush()
    assert remote.files() == {f"out/{name}": b"a line\n"}


@pytest.mark.parametrize("kind", [LocalStore, WebDav, Sftp, SERVED_S3])
def test_a_directory_in_the_way_is_left_and_the_file_takes_its_other_name(new_fs, sender, kind):
    sender.mount(store := kind(new_fs()))
    folder = store.root / ("" if kind is LocalStore else "logs") / sender.remote.folder
    (folder / "out/report").mkdir(parents=True)
    (folder / "out/report/kept").write_bytes(b"kept")
    sender.send("report")
    (kept, sent) = sender.files().items()
    assert kept == ("out/report/kept", b"kept")
    assert sent[0].startswith("out/report_") and sent[1] == DATA


@pytest.mark.parametrize("env", [{}, {"RCLONE_BWLIMIT": "100M"}])
def test_a_local_destination_keeps_mode_and_time(fs, sender, env):
    sender.mount(store := LocalStore(fs), **env).send("a.bin", mode=0o600)
    assert sender.files() == {"out/a.bin": DATA}
    status = (store.root / sender.remote.folder / "out/a.bin").stat()
    assert (stat.S_IMODE(status.st_mode), status.st_mtime) == (0o600, 1e9)


def test_a_destination_on_a_file_server_keeps_the_mode(fs, new_fs, sender):
    need_root()
    store, server = LocalStore(fs), new_fs().mount()
    store.root = server.path
    sender.mount(store).send("a.bin", mode=0o600)
    assert sender.files() == {"out/a.bin": DATA}
    assert (
        stat.S_IMODE((server.source / sender.remote.folder / "out/a.bin").stat().st_mode) == 0o600
    )
    fs.unmount()


def test_a_store_that_keeps_no_mode_gets_a_warning(fs, new_fs, sender):
    sender.mount(WebDav(new_fs())).send("a.bin", mode=0o600)
    sender.files()
    assert "only its owner may read out/a.bin here" in fs.log


def test_what_a_local_destination_has_acknowledged_outlasts_a_power_cut(new_fs, sender):
    (machine := Machine(new_fs())).fs.mount()
    store = LocalStore(sender.fs)
    store.root = machine.disks[0] / "deep/below"
    sender.mount(store).send("a.bin")
    sender.files()
    sender.fs.unmount()
    machine.cut_power()
    machine.boot()
    assert sender.remote.files() == {"out/a.bin": DATA}


def test_a_changed_password_is_used_without_a_remount(fs, new_fs, sender):
    class Configured(WebDav):
        env = {"RCLONE_CONFIG": fs.base / "rclone.conf"}

        def start(self):
            lines = [f"{key} = {value}\n" for key, value in self.settings().items()]
            self.env["RCLONE_CONFIG"].write_text("[store]\n" + "".join(lines))
            super().start()

    sender.mount(store := Configured(new_fs())).send("a.bin")
    sender.files()
    store.stop()
    store.password = "second"
    store.start()
    sender.send("b.bin")
    assert list(sender.files(2)) == ["out/a.bin", "out/b.bin"]


def test_a_silent_store_is_given_up_on_and_holds_up_no_other(fs):
    fs.opened.append(silent := socket.create_server(("127.0.0.1", 0)))
    destination = f"hdfs://127.0.0.1:{silent.getsockname()[1]}/logs"
    sinks = {"silent": destination, "well": f"rclone::local:{fs.base}/store"}
    config = {"sinks": {name: {"sink.destination": to} for name, to in sinks.items()}}
    fs.mount(config).shell("for n in $(seq 12); do echo > sink/silent/$n; done; echo > sink/well/a")
    wait_for(lambda: uploads(fs)["delivered"] == 1)
    assert uploads(fs)["last_error"] is None
    fs.unmount()
    fs.mount({**config, "sink.spool.stall.timeout": "0.5s"})
    assert "sink.spool.stall.timeout" in wait_for(lambda: uploads(fs)["last_error"])
    assert f"{destination}, with 12 queued" in run("settlefs", "status", fs.path).stdout


def test_a_transfer_that_stalls_is_ended_and_a_slow_one_is_not(fs, new_fs, sender):
    store = WebDav(new_fs())
    sender.mount(store, {"sink.spool.stall.timeout": "1s"}, RCLONE_BWLIMIT="2M")
    sender.send("a.bin", LARGE[: 4 << 20])
    folder = store.root / "logs" / sender.remote.folder / "out"
    wait_for(lambda: [path for path in folder.glob("*") if path.stat().st_size > 0])
    store.process.send_signal(signal.SIGSTOP)
    assert "sink.spool.stall.timeout" in sender.error()
    store.process.send_signal(signal.SIGCONT)
    assert sender.files() == {"out/a.bin": LARGE[: 4 << 20]}


@SERVICES
@pytest.mark.parametrize("newer", [False, True])
def test_s3_without_the_right_to_list(fs, new_fs, sender, newer):
    proxy = Proxy(fs, store := S3(new_fs()))
    proxy.answered = lambda r, status: 403 if r.command == "GET" or status == 404 else status
    proxy.tamper = lambda request: 403 if request.command == "PUT" and request.body else None
    sender.mount(store, **(newer_rclone() if newer else {}))
    taken = store.root / "logs" / sender.remote.folder / "out/taken"
    taken.parent.mkdir(parents=True)
    taken.write_bytes(b"another's")
    sender.send("a.bin")
    sender.send("taken")
    sender.error()
    proxy.tamper = lambda request: None
    files = {name: data for name, data in sender.files(2).items() if RESERVED not in name}
    assert list(files.values()) == [DATA, b"another's", DATA] and "out/a.bin" in files
    assert "PUT /logs" not in proxy.requests


@SERVICES
@pytest.mark.parametrize("scheme", ["abfss://logs@tests.dfs", "wasbs://logs@tests.blob"])
def test_azure_is_never_asked_to_create_a_container(fs, new_fs, scheme):
    proxy = Proxy(fs, store := Azurite(new_fs()))
    env = {**store.env, "RCLONE_AZUREBLOB_ENDPOINT": f"http://127.0.0.1:{store.port}/tests"}
    fs.mount({**FLAT, "sink.destination": f"{scheme}.core.usgovcloudapi.net/a"}, env=env)
    fs.shell("echo x > sink/f; settlefs flush .")
    assert [r for r in proxy.requests if r.startswith("PUT") and "restype=container" in r] == []
    assert list(store.files("a").values()) == [b"x\n"]


@pytest.mark.parametrize("write", ["cat >> sink/a", "cat > sink/a", "split -l 50000 - sink/a"])
def test_a_healthy_store_takes_many_times_what_the_spool_holds(fs, write):
    remote = Remote(fs, LocalStore(fs))
    remote.mount({**FLAT, "sink.spool.max.size": "1MiB"}).shell(f"seq 1000000 | {write}")
    fs.flush()
    lines = b"".join(remote.files().values()).split()
    assert sorted(map(int, lines)) == list(range(1, 1000001)) and spool(fs) == {}


def test_open_files_give_way_to_a_whole_file(fs):
    remote = Remote(fs, LocalStore(fs))
    append(remote.mount({**FLAT, "sink.spool.max.size": "1000B"}).sink / "a", b"x\n" * 200)
    (fs.sink / "b.bin").write_bytes(bytes(900))
    fs.flush()
    assert remote.output() == [("out/a_*", b"x\n" * 200), ("out/b.bin", bytes(900))]


def test_only_settings_of_stores_and_connections_reach_rclone(fs, new_fs, sender):
    harmful = {
        "VERBOSE": 1,
        "RC": "true",
        "INTERACTIVE": "true",
        "DRY_RUN": "true",
        "QUIET": "true",
    }
    harmful |= {"MAX_TRANSFER": "1B", "EXCLUDE": "*", "SUFFIX": ".x", "USE_JSON_LOG": "true"}
    proxy, agents = Proxy(fs, store := WebDav(new_fs())), set()
    proxy.tamper = lambda request: agents.add(request.headers["User-Agent"])
    env = {f"RCLONE_{name}": value for name, value in harmful.items()}
    sender.mount(store, RCLONE_USER_AGENT="ours", **env).send("a.bin")
    assert sender.files() == {"out/a.bin": DATA} and agents == {"ours"}


@pytest.mark.parametrize(
    "destination, version, oldest",
    [
        ("abfss://c@a.dfs.core.windows.net/", "1.61.1", "1.63"),
        ("abfss://c@a.dfs.core.windows.net/", "1.65.1", "1.65.2"),
        ("hdfs://127.0.0.1:1,127.0.0.1:2/", "1.60.1-DEV", "1.65"),
    ],
)
def test_an_rclone_that_is_too_old_for_a_store_is_refused(
    fs, programs, destination, version, oldest
):
    fs.put("../rclone", f"#!/bin/sh\necho rclone v{version}\n".encode()).chmod(0o755)
    words = fs.command_line({"consumers": {"a": {"consumer.destination": destination}}})
    said = run(*words, env={"PATH": f"{programs}:{fs.base}"}, status=2).stderr
    assert f"needs rclone {oldest} or later" in said


@pytest.mark.parametrize("kind", [LocalStore, WebDav, Sftp, SERVED_S3])
def test_a_probe_tries_a_store_and_leaves_no_file(fs, new_fs, kind):
    remote = Remote(fs, store := kind(new_fs()))
    file = fs.configure({"sink.destination": remote.destination})
    said = json.loads(run("settlefs", "check", "--probe", "--json", file, env=store.env).stdout)
    places = [f"{remote.destination}/{name}" for name in ("out", "late", "errors")]
    assert [(p["place"], p["works"]) for p in said["probes"]] == [(p, True) for p in places]
    assert remote.files() == {}
    store.stop()
    file = fs.configure({"consumers": {"a": {"consumer.destination": remote.destination}}})
    refusal = run("settlefs", "check", "--probe", file, env=store.env, status=1).stderr
    assert f"cannot write to {remote.destination}" in refusal


@pytest.mark.parametrize("place, cause", [("gone", "cannot write in"), ("", "shipped and deleted")])
def test_a_probe_refuses_a_file_of_metrics_that_a_mount_would(fs, place, cause):
    file = fs.configure({"metrics.file": str((fs.base / place if place else fs.source) / "m.prom")})
    assert cause in run("settlefs", "check", "--probe", file, fs.source, status=2).stderr


def test_a_probe_tries_local_directories_as_its_user(fs):
    need_root()
    fs.source.chmod(0o777)
    file = fs.configure({TEMPLATE: f"{fs.base}/lake/${{YYYY()}}"})
    result = run("settlefs", "check", "--probe", file, fs.source, user="nobody", status=1)
    assert result.stderr.count("cannot write") == 1
    assert f"{fs.base}/lake: Permission denied" in result.stderr
    assert [f"{fs.source}/late", "works"] in map(str.split, result.stdout.splitlines())
    assert "not tried" in run("settlefs", "check", "--probe", file).stdout
    assert tree(fs.source) == {} and not (fs.base / "lake").exists()


@pytest.mark.parametrize("way", ["consumer", "retention"])
@pytest.mark.parametrize("below", ["", "archive"])
def test_nothing_goes_to_the_mount_point_of_a_disk_that_is_away(fs, way, below):
    disk, parked = fs.base / "disk", fs.base / "parked"
    fs.mount_tmpfs(parked, "1m")
    disk.mkdir()
    run("mount", "--bind", parked, disk)
    fs.extra_mounts.append(disk)
    config = {"consumers": {"a": {"consumer.destination": f"rclone::local:{disk / below}"}}}
    if way == "retention":
        config = {"retention.move.to": str(disk / below)}
    fs.put("one.log-20010101", modified=1e9)
    fs.mount({STRATEGY: "idle", "retention.keep": "1s", **config})
    wait_for(lambda: not tree(fs.source))
    fs.unmount()
    run("umount", disk)
    fs.put("two.log-20010101", modified=1e9)
    fs.remount()
    wait_for(lambda: f"the disk at {disk} is not mounted" in fs.log)
    assert os.listdir(disk) == [] and len(tree(fs.source)) == 1
    run("mount", "--bind", parked, disk)
    fs.flush()
    wait_for(lambda: not tree(fs.source))
    assert len(tree(disk)) == 2


def test_commands_call_a_disk_that_is_away_an_outage_and_no_loss(fs):
    disk, parked = fs.base / "disk", fs.base / "parked"
    fs.mount_tmpfs(parked, "1m")
    disk.mkdir()
    run("mount", "--bind", parked, disk)
    fs.extra_mounts.append(disk)
    archive = {"consumer.destination": f"rclone::local:{disk}/logs", "consumer.archive": True}
    config = {"retention.keep": "1s", "consumers": {"a": archive}}
    file = fs.base / "probed.json"
    file.write_text(json.dumps(config))
    fs.put("one.log.1", modified=1e9)
    fs.mount(config)
    wait_for(lambda: not tree(fs.source))
    run("umount", disk)
    for command in (
        ["verify", fs.source],
        ["restore", fs.source, fs.base / "restored"],
        ["cat", fs.source / "one.log"],
        ["check", "--probe", file, fs.source],
    ):
        result = run("settlefs", *command, status=1)
        assert f"the disk at {disk} is not mounted" in result.stderr
        assert "missing" not in result.stdout + result.stderr
    assert os.listdir(disk) == []
    run("mount", "--bind", parked, disk)
    run("settlefs", "verify", fs.source)
