"""What 0.1.0 left behind opens whole."""

import contextlib
import gzip
import os
import sqlite3

import pytest
from harness import FLAT, NOON, anonymous, append, run, tree, wait_for
from servers import services

pytestmark = pytest.mark.services


def mount_old(fs, config):
    return fs.mount(config, NOON, env={"PATH": f"{services()}/release-0.1.0:{os.environ['PATH']}"})


@pytest.mark.parametrize("rebooted", [False, True])
def test_a_state_folder_of_format_1_after_a_crash(fs, rebooted):
    config = {**FLAT, "sink.record.start.pattern": "^R"}
    far = {"sink.destination": f"rclone::local:{fs.base}/blocked/store"}
    config["sinks"] = {"packed": {"sink.compression": "gzip"}, "far": far}
    fs.put("../blocked", b"a file in the store's way")
    for name in ("read", "half", "held"):
        fs.put(name, b"0123456789")
    assert "server_pid" not in mount_old(fs, config).status()
    fs.shell(
        """cat read held; head -c 4 half; setfattr -n user.completion.override -v PENDING held
        mkdir -m 700 sink/own; echo R-final > sink/final; echo R-queued > sink/far/q
        echo R-open >> sink/packed/p"""
    )
    writer = fs.open(fs.sink / "f")
    writer.write(b"R-written\nR-held\n more\n")
    os.fsync(writer.fileno())
    fs.open(fs.sink / "whole").write(b"\0half")
    wait_for(lambda: fs.status()["uploads"]["failures"] and saved_rows(fs) >= 4)
    fs.crash()
    if rebooted:
        fs.pretend_reboot()
    (fs.base / "blocked").unlink()

    fs.mount({**config, "consumers": {"a": {}}}, NOON).flush()
    assert [fs.state(name) for name in ("read", "half", "held")] == ["COMPLETED", *["PENDING"] * 2]
    assert fs.offset("half") == 4 and (fs.sink / "own").stat().st_mode & 0o777 == 0o700
    shown = anonymous(tree(fs.view))
    assert [(n, gzip.decompress(data) if n.endswith(".gz") else data) for n, data in shown] == [
        ("errors/2026-03-12/whole", b"\0half"),
        ("out/f_*", b"R-written\n"),
        ("out/f_*", b"R-held\n more\n"),
        ("out/final_*", b"R-final\n"),
        ("out/p_*.gz", b"R-open\n"),
        ("read", b"0123456789"),
    ]
    assert tree(fs.path / ".outbox/a") == tree(fs.view)
    assert anonymous(tree(fs.base / "blocked/store")) == [("out/q_*", b"R-queued\n")]


def saved_rows(fs):
    with contextlib.closing(sqlite3.connect(fs.state_folder / "state.db")) as database:
        return database.execute("SELECT count(*) FROM files").fetchone()[0]


@pytest.mark.parametrize("command", ["restart", "reload"])
def test_a_running_old_mount_is_left_alone(fs, command):
    mount_old(fs, FLAT)
    assert "served by settlefs 0.1.0" in run("settlefs", command, fs.path, status=1).stderr
    append(fs.sink / "f", b"goes on\n")
    assert fs.files() == {"out/_tmp_f_0": b"goes on\n"}
