"""Starting and ending a mount, and what is refused before."""

import fcntl
import os
import pwd
import shutil
import signal
import sqlite3
import subprocess

import pytest
from harness import (
    DIRECT,
    NOON,
    STRATEGY,
    TEMPLATE,
    anonymous,
    append,
    is_mounted,
    need_root,
    run,
    tree,
    wait_for,
)


def refused(fs, status, *words, **settings):
    message = run(*fs.command_line(**settings), status=status).stderr
    assert not is_mounted(fs.path)
    for word in words:
        assert str(word) in message
    return message


@pytest.mark.parametrize("unmount", [["fusermount3", "-u"], ["umount"]])
def test_unmounting_closes_output_and_ends_the_daemon(fs, unmount):
    if unmount == ["umount"]:
        need_root()
    append(fs.mount(clock=NOON).sink / "app.log", b"one\n")
    fs.unmount_by(*unmount)
    assert fs.reap() == 0
    assert fs.output() == [("out/2026-03-12-12/app_*.log", b"one\n")]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_it_cleanly_with_writers_open(fs, number):
    fs.open(fs.mount(DIRECT, NOON).sink / "app.log").write(b"one\nunfinished")
    fs.daemon.send_signal(number)
    assert fs.reap() == 0
    assert not is_mounted(fs.path)
    assert fs.output() == [
        ("errors/2026-03-12/app_*.log", b"unfinished"),
        ("out/2026-03-12-12/app_*.log", b"one\n"),
    ]


def test_it_returns_once_the_mount_is_usable(fs):
    fs.mount().unmount()
    fs.put("a.log", b"text")
    run("settlefs", fs.source, fs.path, "-o", f"state={fs.state_folder}")
    pid = fs.status()["pid"]
    try:
        assert fs.read("a.log") == b"text"
    finally:
        os.kill(pid, signal.SIGTERM)
    wait_for(lambda: not is_mounted(fs.path) and not (fs.state_folder / "control").exists())


def test_mounting_over_the_source_shows_earlier_writers(fs):
    underneath = fs.open(fs.put("live.log", b"before\n"))
    fs.path = fs.source
    fs.mount({TEMPLATE: f"{fs.source}/absolute/"})
    underneath.write(b"after\n")
    assert fs.read("live.log") == b"before\nafter\n"
    fs.shell("echo hi > sink/app.log")
    assert anonymous(tree(fs.view / "absolute")) == [("app_*.log", b"hi\n")]
    fs.unmount()
    assert sorted(os.listdir(fs.source)) == ["absolute", "live.log"]


@pytest.mark.parametrize("takeover", [False, True])
def test_a_detached_mount_that_ends_leaves_the_disk_underneath_mounted(fs, takeover):
    need_root()
    fs.mount_tmpfs(fs.base / "disk", "16m")
    fs.path = fs.source = fs.base / "disk"
    fs.open(fs.mount().sink / "f", "wb").write(b"line\n")
    if takeover:
        fs.kill_server()
    run("umount", "-l", fs.path)
    fs.daemon.terminate()
    assert fs.reap() == 0 and os.path.ismount(fs.source)
    assert list(tree(fs.source).values()) == [b"line\n"]


def test_an_ordinary_user_can_mount_with_the_default_state_folder(fs):
    need_root()
    fs.mount().unmount()
    fs.put("a.log")
    run("chown", "-R", "nobody:", fs.base)
    options = {"user": "nobody", "env": {"XDG_STATE_HOME": fs.base / "xdg"}}
    run("settlefs", fs.source, fs.path, **options)
    try:
        script = f"cd {fs.path}; cat a.log; echo hi > sink/b.log; find .completed -type f | wc -l"
        assert run("sh", "-c", script, **options).stdout == "a line\n2\n"
        assert fs.status()["state"].startswith(f"{fs.base}/xdg/settlefs/")
    finally:
        fs.unmount_by("fusermount3", "-u", **options)
    (output,) = fs.source.glob("out/*/b_*.log")
    assert output.stat().st_uid == pwd.getpwnam("nobody").pw_uid
    (lock,) = fs.base.glob("xdg/settlefs/*/lock")
    run("flock", lock, "true")


def test_the_two_directories_can_be_renamed(fs):
    fs.put("sink/a.log")
    refused(fs, 1, "sink_name")
    fs.mount(options=["sink_name=in", "completed_name=done"])
    assert os.listdir(fs.path) == ["sink"]
    fs.shell("echo hi > in/b.log; cat sink/a.log")
    assert sorted(tree(fs.path / "done").values()) == [b"a line\n", b"hi\n"]
    fs.unmount()
    fs.put(".completed")
    refused(fs, 1, "completed_name", options=["sink_name=in"])


def test_a_second_mount_on_one_state_folder_is_refused(fs, new_fs):
    other = new_fs()
    other.state_folder = fs.mount().state_folder
    refused(other, 1, "in use", fs.path)
    assert "mounted on" in run(*fs.command_line(), status=1).stderr


def test_the_same_command_works_over_a_dead_mount(fs):
    fs.path = fs.source
    fs.put("a.log")
    fs.mount().crash()
    assert "dead" in run("settlefs", "status", fs.path, status=1).stderr
    assert fs.remount().read("a.log") == b"a line\n"


@pytest.mark.parametrize(
    "settings, words",
    [
        ({"config": {"sink.max.record": 5}}, ["config.json", "sink.max.records"]),
        ({"config": {STRATEGY: "soon"}}, ["soon", "scheduled"]),
        ({"config": {TEMPLATE: "sink/x/"}}, [TEMPLATE, "mount's own"]),
        ({"options": ["sink.compression=lz4"]}, ["sink.compression", "gzip, zstd"]),
        ({"options": ["frobnicate"]}, ["frobnicate", "--help"]),
        ({"options": ["sink_name=a/b"]}, ["sink_name"]),
        ({"clock": "teatime"}, ["clock", "teatime"]),
    ],
)
def test_wrong_settings_exit_2_and_name_the_fix(fs, settings, words):
    refused(fs, 2, *words, **settings)
    assert not fs.state_folder.exists()


def test_wrong_paths_are_named(fs):
    fs.state_folder = fs.source / "state"
    refused(fs, 2, "state folder", "inside")
    fs.source.rmdir()
    refused(fs, 1, fs.source, "does not exist")


def test_a_missing_fuse_device_is_named(fs):
    need_root()
    script = 'mount -t tmpfs tmpfs /dev; exec "$@"'
    result = run("unshare", "-m", "sh", "-c", script, "-", *fs.command_line(), status=1)
    assert "/dev/fuse is missing" in result.stderr


@pytest.mark.parametrize(
    "damage, cause", [("newer", "newer"), ("text", "damaged"), ("page", "damaged")]
)
def test_an_unusable_database_is_named_and_left_untouched(fs, damage, cause):
    fs.mount().unmount()
    path = fs.state_folder / "state.db"
    if damage == "newer":
        database = sqlite3.connect(path)
        database.execute("PRAGMA user_version = 99")
        database.close()
    else:
        with open(path, "r+b") as file:
            file.seek(4096 if damage == "page" else 0)
            file.write(b"not a database" * 500)
    before = path.read_bytes()
    refused(fs, 1, path, cause, "untouched")
    assert path.read_bytes() == before


def test_the_instance_id_lasts_as_long_as_the_state_folder(fs):
    first = fs.mount().status()["instance"]
    assert fs.remount().status()["instance"] == first
    fs.unmount()
    shutil.rmtree(fs.state_folder)
    assert fs.remount().status()["instance"] != first


def test_a_bad_reload_leaves_the_old_settings(fs):
    fs.put("a.log")
    fs.mount({STRATEGY: "closed"})
    fs.reload({STRATEGY: "idle", "sink.max.records": "many"})
    assert fs.attribute("a.log", "strategy") == "closed"
    assert "sink.max.records" in fs.log and "old settings stay" in fs.log
    fs.reload({STRATEGY: "idle"})
    assert fs.attribute("a.log", "strategy") == "idle"
    assert (fs.status()["reloads"], fs.status()["failed_reloads"]) == (1, 1)


def test_reloading_under_load_loses_no_record(fs):
    fs.mount({TEMPLATE: "out/00/"})
    script = f"n=0; while [ ! -e {fs.base}/stop ]; do echo $((n++)); done >> sink/a.log; echo $n"
    writer = fs.spawn("bash", "-c", script, cwd=fs.path, stdout=fs.open(fs.base / "count"))
    for round in range(1, 20):
        wait_for((fs.source / f"out/{round - 1:02}").exists)
        fs.reload({TEMPLATE: f"out/{round:02}/"})
    (fs.base / "stop").touch()
    assert writer.wait() == 0
    fs.flush()
    count = int((fs.base / "count").read_text())
    assert b"".join(fs.files().values()) == b"".join(b"%d\n" % n for n in range(count))


def hold_the_state_folder(fs):
    """As a daemon does whose mount lives on in a container."""
    fs.mount().unmount()
    lock = fs.open(fs.state_folder / "lock", "rb")
    fcntl.flock(lock, fcntl.LOCK_EX)
    command = fs.spawn(*fs.command_line(), stderr=subprocess.PIPE)
    fs.opened.append(command.stderr)
    assert b"kept alive by a container" in command.stderr.readline()
    return lock, command


def test_a_mount_that_waits_says_why_and_goes_on(fs):
    lock, command = hold_the_state_folder(fs)
    lock.close()
    assert command.wait() == 0
    pid = fs.status()["pid"]
    run("fusermount3", "-u", fs.path)
    wait_for(lambda: not os.path.exists(f"/proc/{pid}/fd/0"))


def test_a_mount_that_waits_ends_with_its_command(fs):
    lock, command = hold_the_state_folder(fs)
    command.kill()
    command.wait()
    lock.close()
    assert command.stderr.read() == b""  # the daemon has let go of it
    assert not is_mounted(fs.path)


def test_an_unreadable_boot_id_is_refused(fs):
    need_root()
    hide = 'mount --bind /dev/null /proc/sys/kernel/random/boot_id && exec "$@"'
    assert not fs.try_mount(wrapper=["unshare", "-m", "sh", "-c", hide, "-"])
    assert "cannot read /proc/sys/kernel/random/boot_id" in fs.log
