"""Files are known by their bytes, and one that is in trouble holds up no other."""

import gzip
import hashlib
import json
import os
import signal
import sqlite3

import pytest
from harness import STRATEGY, fails_with, need_program, need_root, run, tree, wait_for
from test_consumers import MARCH_12, OLD, backlog, is_empty, mount, outbox, owed, put

SMALL, LARGE = b"0123456789abcde\n" * 10_000, b"0123456789abcde\n" * 600_000


def bytes_read(fs):
    return int(open(f"/proc/{fs.server_pid}/io").read().split()[1])


def names(fs, directory=""):
    os.listdir(outbox(fs))
    wait_for(lambda: fs.status()["digests"]["waiting_files"] == 0)
    return sorted(os.listdir(outbox(fs) / directory))


@pytest.mark.parametrize("config", [{"consumers": {"a": {}}}, {"retention.keep": "9999d"}])
def test_the_digest_is_an_attribute_that_is_not_listed(fs, config):
    put(fs, "a.gz", gzip.compress(SMALL))
    fs.put("live")
    fs.mount({**OLD, **config})
    assert fs.attribute("a.gz", "sha256") == hashlib.sha256(SMALL).hexdigest()
    assert "user.completion.sha256" not in os.listxattr(fs.path / "a.gz")
    with fails_with("ENODATA"):
        fs.attribute("live", "sha256")


@pytest.mark.parametrize("data", [SMALL, LARGE], ids=["small", "large"])
@pytest.mark.parametrize("way", ["mount", "source", "link", "unmounted"])
def test_a_file_that_is_corrected_with_its_time_kept_is_shipped_before_it_goes(fs, data, way):
    put(fs, "export.csv", data)
    assert names(mount(fs)) == ["export.csv"]
    (outbox(fs) / "export.csv").unlink()
    path = {"mount": fs.path, "link": fs.base}.get(way, fs.source) / "export.csv"
    if way == "link":
        os.link(fs.source / "export.csv", path)
    if way == "unmounted":
        fs.unmount()
    with open(path, "r+b") as file:
        os.pwrite(file.fileno(), b"X", 100_000)
    os.utime(path, (MARCH_12, MARCH_12))
    config = {**OLD, "retention.keep": "1d", "consumers": {"a": {}}}
    fs.reload(config) if fs.daemon else fs.mount(config)
    ((name, shipped),) = wait_for(lambda: owed(fs)).items()
    assert name != "export.csv" and shipped[100_000:100_001] == b"X"
    (outbox(fs) / name).unlink()
    wait_for(lambda: not tree(fs.source))


def test_a_content_is_read_once_through_renames_reloads_and_remounts(fs):
    put(fs, "d/app.log.1", LARGE)
    (name,) = names(mount(fs), "d")
    before = bytes_read(fs)
    os.rename(fs.path / "d/app.log.1", fs.path / "d/app.log.2")
    assert names(fs, "d") == [name]
    os.chmod(fs.source / "d/app.log.2", 0o600)
    assert names(fs, "d") == [name]
    os.rename(fs.source / "d", fs.source / "e")
    fs.reload({**OLD, "consumers": {"a": {}, "b": {}}})
    assert names(fs, "e") == [name] and bytes_read(fs) - before < len(LARGE)
    assert names(fs.remount(), "e") == [name] and bytes_read(fs) < len(LARGE)


def test_a_huge_file_holds_up_no_other_and_no_request(fs):
    with open(fs.put("huge"), "wb") as file:
        file.truncate(1 << 40)
    os.utime(fs.source / "huge", (MARCH_12, MARCH_12))
    mount(fs)
    put(fs, "large", LARGE)
    assert wait_for(lambda: os.listdir(outbox(fs))) == ["large"]
    assert fs.status()["digests"]["waiting_files"] == backlog(fs)["owed_files"] == 1
    assert fs.state("huge") == "COMPLETED" and fs.attribute("huge", "owed") == "a"
    (fs.source / "huge").unlink()
    put(fs, "later", LARGE + b".")
    wait_for(lambda: sorted(os.listdir(outbox(fs))) == ["large", "later"])
    assert (fs.status()["digests"]["waiting_files"], backlog(fs)["missed"]) == (1, 0)


def test_a_large_copy_is_announced_with_its_originals_id_and_acknowledged_for_it(fs):
    put(fs, "app.log.1", LARGE)
    (name,) = names(mount(fs))
    events = fs.follow_events().stdout
    fs.open(outbox(fs) / name, "rb")
    run(need_program("zstd"), "-q", "--rm", fs.source / "app.log.1")
    wait_for(lambda: name not in os.listdir(outbox(fs)))
    (outbox(fs) / name).unlink()
    seen = {(event := json.loads(events.readline()))["event"]: event["id"] for _ in range(2)}
    assert seen["completed"] == seen["acknowledged"] and names(fs) == []


def test_a_dead_mount_below_the_source_stops_nothing_else(new_fs):
    need_root()
    below, fs = new_fs(), new_fs()
    below.path = fs.source / "sub"
    below.path.mkdir()
    put(below, "kept")
    below.mount()
    config = {**OLD, "retention.keep": "1d"}
    assert list(owed(mount(fs, config))) == ["sub/kept"]
    below.crash()
    fs.kill_server()
    put(fs, "next")
    wait_for(lambda: "next" in os.listdir(outbox(fs)))
    (outbox(fs) / "next").unlink()
    wait_for(lambda: not (fs.source / "next").exists())
    entry = {"path": "sub", "error": "Transport endpoint is not connected"}
    assert fs.status()["unreadable"] == {"count": 1, "entries": [entry]}
    assert "unreadable  /sub: Transport" in run("settlefs", "status", fs.path).stdout
    metrics = run("settlefs", "status", "--prometheus", fs.path).stdout
    assert f'settlefs_unreadable_entries{{mount="{fs.path}"}} 1' in metrics
    assert (backlog(fs)["owed_files"], backlog(fs)["missed"]) == (1, 0)
    run("umount", "-l", below.path)
    wait_for(lambda: fs.status()["unreadable"]["count"] == 0)


def test_a_mount_below_the_source_that_does_not_answer_stops_nothing_else(new_fs):
    need_root()
    below, fs = new_fs(), new_fs()
    below.path = fs.source / "sub"
    below.path.mkdir()
    put(below, "kept")
    below.mount()
    mount(fs)
    wait_for(lambda: backlog(fs)["owed_files"] == 1)
    fs.flush()  # the scan has ended, and the next is two seconds away
    server = below.freeze_server()
    try:
        put(fs, "next")
        wait_for(lambda: fs.status()["unreadable"]["count"] == 1)
        assert (outbox(fs) / "next").read_bytes() == b"a line\n"
        assert (backlog(fs)["owed_files"], backlog(fs)["missed"]) == (2, 0)
    finally:
        os.kill(server, signal.SIGCONT)
    wait_for(lambda: fs.status()["unreadable"]["count"] == 0)
    assert sorted(owed(fs)) == ["next", "sub/kept"]


def test_what_is_mounted_below_the_source_is_shipped_with_no_reload(fs):
    need_root()
    other, archive, below = fs.base / "other", fs.base / "archive", fs.source / "sub"
    for directory in (other, archive, below):
        directory.mkdir()
    put(fs, "a")
    (fs.source / "a").rename(other / "a")
    mount(fs, a={"consumer.destination": f"rclone::local:{archive}"})
    assert backlog(fs)["owed_files"] == 0
    run("mount", "--bind", other, below)
    try:
        wait_for((archive / "sub/a").exists)
    finally:
        run("umount", "-l", below)


def test_a_file_that_is_written_anew_with_the_same_bytes_is_another(fs):
    mount(fs, {STRATEGY: "closed"})
    for _ in range(3):
        (fs.path / "report").write_bytes(b"no errors\n")
        (name,) = wait_for(lambda: os.listdir(outbox(fs)))
        (outbox(fs) / name).unlink()
        run("touch", fs.path / "report")
        assert not owed(fs)


def test_one_users_hanging_commands_hold_up_no_other_user(fs):
    need_root()
    for number in range(9):
        put(fs, f"hangs{number}")
        os.chown(fs.source / f"hangs{number}", 4242, 4242)
    script = 'case $1 in */hangs?) exec sleep 60;; *) touch "$0";; esac'
    mount(fs, a={"consumer.command": ["sh", "-c", script, str(fs.base / "done")]})
    wait_for(lambda: backlog(fs)["running"] == 8)
    put(fs, "good")
    wait_for((fs.base / "done").exists)


def test_a_rotated_log_stays_owed_when_its_successor_is_removed(fs):
    put(fs, "app.log-20260311")
    fs.put("app.log")
    assert list(owed(mount(fs, {STRATEGY: "rotated"}))) == ["app.log-20260311"]
    (fs.path / "app.log").unlink()
    assert list(owed(fs)) == ["app.log-20260311"] and backlog(fs)["owed_files"] == 1


def test_a_marker_that_waits_is_not_counted_as_owed(fs):
    put(fs, "part")
    put(fs, "_SUCCESS", b"")
    assert list(owed(mount(fs))) == ["part"] and backlog(fs)["owed_files"] == 1


def test_a_renamed_directory_keeps_its_debts_and_a_removed_one_is_held(fs):
    for name in ("top/a", "top/deep/b", "top/deep/c", "top-2/d"):
        put(fs, name, name.encode())
    (outbox(mount(fs)) / "top/a").unlink()
    pid = fs.freeze_server()
    run("sh", "-ec", "mv top next; mv next last; rm last/deep/c", cwd=fs.source)
    run("kill", "-CONT", pid)
    contents = [b"top-2/d", b"top/deep/b", b"top/deep/c"]
    assert sorted(owed(fs).values()) == contents and "last/deep/b" in owed(fs)
    os.rename(fs.source / "last", fs.base / "away")
    assert sorted(owed(fs).values()) == contents
    assert (backlog(fs)["held_files"], backlog(fs)["missed"]) == (2, 0)


def test_depth_costs_nothing_for_each_file_and_has_a_limit(fs):
    directory = os.open(fs.source, os.O_RDONLY)
    for depth in range(1, 18):
        os.mkdir("d" * 250, dir_fd=directory)
        above, directory = directory, os.open("d" * 250, os.O_RDONLY, dir_fd=directory)
        os.close(above)
        for number in range(500 if depth in (15, 17) else 0):
            os.mknod(f"{number}", dir_fd=directory)
            os.utime(f"{number}", (MARCH_12, MARCH_12), dir_fd=directory)
    os.close(directory)
    assert not is_empty(mount(fs)) and backlog(fs)["owed_files"] == 500
    assert [e["error"] for e in fs.status()["unreadable"]["entries"]] == ["File name too long"]
    fs.unmount()
    assert (fs.state_folder / "consumers.db").stat().st_size < 500_000


def test_a_row_has_its_lines_its_times_and_where_each_consumer_has_it(fs):
    put(fs, "a.log.1", b"2026-03-11 00:00:01 first\n2026-03-11 23:59:59 last\n")
    (outbox(mount(fs)) / "a.log-20260312T000102Z").unlink()
    fs.unmount()
    with sqlite3.connect(fs.state_folder / "consumers.db") as database:
        query = "SELECT lines, first_time, last_time, place FROM files JOIN receipts USING (id)"
        row = (2, 1773187201000, 1773273599000, b"a.log-20260312T000102Z")
        assert database.execute(query).fetchall() == [row]
