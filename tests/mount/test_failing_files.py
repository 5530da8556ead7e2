"""A file that fails is not an outage, and a reload reaches the jobs that are running."""

import os
import socket
from pathlib import Path

import pytest
from harness import STRATEGY, TEMPLATE, need_program, need_root, tree, wait_for
from stores import Proxy, WebDav
from test_remote import children_of_daemon, uploads

OLD = 1e9


def consumer(**keys):
    settings = {f"consumer.{key}": value for key, value in keys.items()}
    return {STRATEGY: "idle", "consumers": {"a": settings}}


def state(fs):
    return fs.status()["consumers"]["a"]


def arrive(fs, name, data=b"a line\n", owner=0):
    staged = fs.put("../staged", data, OLD)
    if owner:
        os.chown(staged, owner, owner)
    (fs.source / name).parent.mkdir(exist_ok=True)
    staged.rename(fs.source / name)


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


@pytest.fixture
def store(fs):
    """It refuses what goes to bad/."""
    need_program("rclone")
    return fs.put("../store/bad").parent


def test_refused_files_hold_up_no_other_and_restart_no_rclone(fs, store):
    for number in range(40):
        fs.put(f"bad/{number}", modified=OLD)
    fs.mount(consumer(destination=f"rclone::local:{store}"))
    wait_for(lambda: state(fs)["last_error"])
    rclone = children_of_daemon(fs)
    arrive(fs, "good/a")
    wait_for((store / "good/a").exists, 10)
    assert len(rclone) == 1 and children_of_daemon(fs) == rclone
    (store / "bad").unlink()
    fs.flush()
    wait_for(lambda: state(fs)["acknowledged"] == 41)


@pytest.mark.slow
def test_more_failing_files_than_are_remembered_hold_up_no_other_and_are_all_retried(fs):
    mended = fs.base / "mended"
    for number in range(400):
        fs.put(f"bad/{number}", b"", OLD)
    fs.mount(consumer(command=["test", "-e", str(mended), "-o", "-s"]))
    wait_for(lambda: state(fs)["last_error"])
    arrive(fs, "good")
    wait_for(lambda: state(fs)["acknowledged"] == 1, 10)
    mended.touch()
    wait_for(lambda: state(fs)["acknowledged"] == 401)


@pytest.mark.slow
def test_a_flood_of_files_is_sent_once_each(fs):
    for number in range(1100):
        fs.put(f"../flood/{number}", b"%d\n" % number, OLD)
    log = fs.base / "log"
    fs.mount(consumer(command=["sh", "-c", f'echo "$0" >> {log}']))
    (fs.base / "flood").rename(fs.source / "flood")
    wait_for(lambda: state(fs)["acknowledged"] == 1100, 60)
    assert len(lines(log)) == 1100


def test_many_new_files_do_not_starve_a_backlog(fs):
    log, gate = fs.base / "log", fs.base / "gate"
    for number in range(100):
        fs.put(f"old/{number}", b"%d\n" % number, OLD)
    fs.mount(consumer(command=["false"]))
    wait_for(lambda: state(fs)["owed_files"] == 100)
    fs.unmount()
    script = f'echo "$0" >> {log}; until [ -e {gate} ]; do sleep 0.05; done'
    fs.mount(consumer(command=["sh", "-c", script]))
    wait_for(lambda: len(lines(log)) >= 7)
    for number in range(100):
        arrive(fs, f"new/{number}", b"new %d\n" % number)
    wait_for(lambda: state(fs)["owed_files"] == 200)
    gate.touch()
    wait_for(lambda: len(lines(log)) == 200)
    assert 10 <= sum("/new/" in line for line in lines(log)[:60]) <= 30


def with_command(way, script, **more):
    command = ["sh", "-c", script]
    keys = consumer(command=command) if way == "consumer" else {"on.completed": command}
    return {STRATEGY: "idle", **keys, **more}


WAYS = pytest.mark.parametrize("way", ["consumer", "hook"])


@WAYS
def test_owners_take_turns(fs, way):
    need_root()
    log, gate = fs.base / "log", fs.base / "gate"
    for number in range(150):
        fs.put(f"many/{number}", modified=OLD)
    os.chown(fs.put("one/few", modified=OLD), 7, 7)
    os.chown(fs.put("zero/few", modified=OLD), 8, 8)
    fs.mount(with_command(way, f'echo "$0" >> {log}; until [ -e {gate} ]; do sleep 0.05; done'))
    wait_for(lambda: sum(line.endswith("few") for line in lines(log)) == 2)
    wait_for(lambda: way == "consumer" or fs.status()["commands"]["waiting"] == 152)
    assert len(lines(log)) <= 10
    gate.touch()
    wait_for(lambda: len(lines(log)) == 152)


@WAYS
@pytest.mark.parametrize("change", ["command", "timeout", "dropped"])
def test_a_reload_ends_a_hung_command(fs, way, change):
    log = fs.base / "log"
    hang = f"echo $$ >> {log}; exec sleep 600"
    fs.put("a", modified=OLD)
    fs.mount(with_command(way, hang))
    process = Path("/proc", wait_for(lambda: lines(log))[0])
    fs.reload(
        {
            "command": with_command(way, f"echo new >> {log}"),
            "timeout": with_command(way, hang, **{"on.completed.timeout": "0.1s"}),
            "dropped": {STRATEGY: "idle"},
        }[change]
    )
    wait_for(lambda: not process.exists(), 10)
    if change == "command":
        wait_for(lambda: lines(log)[1:] == ["new"], 10)


@WAYS
def test_a_reload_leaves_an_unchanged_command_running(fs, way):
    log, gate = fs.base / "log", fs.base / "gate"
    script = f"echo began >> {log}; until [ -e {gate} ]; do sleep 0.05; done; echo ended >> {log}"
    fs.put("a", modified=OLD)
    fs.mount(with_command(way, script))
    wait_for(lambda: lines(log))
    fs.reload(with_command(way, script, **{"on.completed.timeout": "1h"}))
    gate.touch()
    wait_for(lambda: "ended" in lines(log))
    assert lines(log) == ["began", "ended"]


@pytest.fixture
def silent(fs):
    """A store that takes connections and never answers."""
    need_program("rclone")
    fs.opened.append(server := socket.create_server(("127.0.0.1", 0)))
    server.settimeout(20)
    url = f"http://127.0.0.1:{server.getsockname()[1]}"
    env = {"RCLONE_CONFIG_SILENT_TYPE": "webdav", "RCLONE_CONFIG_SILENT_URL": url}
    return env, lambda: fs.opened.append(server.accept()[0])


@pytest.mark.parametrize("way", ["consumer", "sink"])
def test_a_reload_reaches_transfers_under_way(fs, silent, way):
    env, await_connection = silent
    config = {"sink.destination": "rclone:silent:", "sink.spool.transfers": 1}
    if way == "consumer":
        config = {**consumer(destination="rclone:silent:"), "sink.spool.transfers": 1}
    fs.mount(config, env=env)
    for name in "ab":
        if way == "consumer":
            arrive(fs, name)
        else:
            (fs.sink / name).write_bytes(b"\0whole")
    await_connection()
    fs.reload({**config, "sink.spool.transfers": 2})
    await_connection()
    fs.reload({**config, "sink.spool.stall.timeout": "0.1s"})
    error = wait_for(lambda: (state if way == "consumer" else uploads)(fs)["last_error"], 10)
    assert "sink.spool.stall.timeout" in error


def test_a_changed_destination_takes_over_a_hung_transfer(fs, silent, store):
    env, await_connection = silent
    fs.put("a", modified=OLD)
    fs.mount(consumer(destination="rclone:silent:"), env=env)
    await_connection()
    fs.reload(consumer(destination=f"rclone::local:{store}"))
    wait_for((store / "a").exists, 10)


def two_sinks(store, **more):
    return {
        "sink.destination": f"rclone::local:{store}",
        "sink.max.records": 1,
        "sinks": {name: {TEMPLATE: name + "/${YYYY()}"} for name in ("bad", "good")},
        **more,
    }


def test_the_sinks_refused_files_hold_up_no_other(fs, store):
    fs.mount(two_sinks(store)).shell("seq 40 >> sink/bad/a")
    wait_for(lambda: uploads(fs)["failures"] >= 40, 10)
    rclone = children_of_daemon(fs)
    fs.shell("echo x >> sink/good/a")
    wait_for(lambda: uploads(fs)["delivered"] == 1, 10)
    assert children_of_daemon(fs) == rclone
    (store / "bad").unlink()
    fs.flush()
    assert len(tree(store)) == 41


def test_a_marker_waits_for_a_refused_file_of_its_directory(fs, store):
    config = {"sink.destination": f"rclone::local:{store}", "sink.success.marker": "_SUCCESS"}
    fs.mount(config, "2026-03-12T12:00:00Z").shell("echo x >> sink/a")
    folder = store / "out/2026-03-12-12"
    name = os.path.basename(fs.status()["open_files"][0]["path"])
    (obstacle := folder / name).mkdir(parents=True)
    fs.clock("2026-03-12T14:00:00Z")
    assert wait_for(lambda: uploads(fs)["queued"] == 2) and uploads(fs)["failures"] > 0
    assert tree(folder) == {}
    obstacle.rmdir()
    fs.flush()
    assert tree(folder) == {name: b"x\n", "_SUCCESS": b""}


@pytest.mark.parametrize("there", [b"web1 001\n", b"web2 001\n"])
def test_an_upload_from_before_compression_counts_only_by_its_bytes(fs, store, there):
    fs.put("bad/a.log", b"web1 001\n", OLD)
    fs.mount(consumer(destination=f"rclone::local:{store}"))
    wait_for(lambda: state(fs)["last_error"])
    fs.shell("gzip bad/a.log")
    fs.status()
    fs.unmount()
    (store / "bad").unlink()
    fs.put("../store/bad/a.log", there)
    fs.remount()
    wait_for(lambda: state(fs)["acknowledged"] == 1)
    assert list(tree(store)) == ["bad/a.log"] + ["bad/a.log.gz"] * (there != b"web1 001\n")
    assert tree(store)["bad/a.log"] == there


def test_a_file_that_is_rewritten_during_its_upload_is_not_acknowledged_by_it(fs, new_fs):
    proxy = Proxy(fs, store := WebDav(new_fs()))
    file = fs.put("a", b"before\n", OLD)

    def rewrite(request):
        if request.command == "MOVE" and file.read_bytes() == b"before\n":
            fs.put("a", b"after!\n", OLD)

    proxy.tamper = rewrite
    fs.mount(consumer(destination=store.destination("x")), env=store.env)
    wait_for(lambda: b"after!\n" in store.files("x").values() and not state(fs)["owed_files"])
    assert sorted(store.files("x").values()) == [b"after!\n", b"before\n"]
    assert state(fs)["acknowledged"] == 1


def test_one_users_refused_files_leave_room_in_the_spool(fs, store):
    need_root()
    fs.mount(two_sinks(store, **{"sink.spool.max.size": "10000B"}))
    fs.shell("chmod 777 sink/bad sink/good")
    fill = "for n in $(seq 20); do head -c 800 /dev/zero > sink/bad/$n.bin; done"
    assert "No space left" in fs.shell(fill, user="nobody", status=1).stderr
    fs.shell("for n in 1 2 3; do head -c 900 /dev/zero > sink/good/$n.bin; done", user="daemon")
    wait_for(lambda: len(list(store.glob("good/*/[123].bin"))) == 3)
