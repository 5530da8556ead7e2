"""A mount on a full disk with no reserve gives the mirror and the view, so that room can be made."""

import contextlib
import os
import sqlite3

import pytest
from harness import run, wait_for

pytestmark = pytest.mark.passthrough

OVERRIDE = "user.completion.override"


def fill(disk):
    """Blocks first, and then whatever room is left for names."""
    run("sh", "-c", "cat /dev/zero > big; sync -f .; cat /dev/zero >> big", cwd=disk, status=None)
    with contextlib.suppress(OSError):
        for number in range(5000):
            (disk / f"small{number}").write_bytes(b"x" * 1000)


@pytest.mark.parametrize("kind", ["ext4", "tmpfs"])
@pytest.mark.parametrize("before", ["unmount", "crash", "nothing"])
def test_a_full_disk_mounts_and_recovers(fs, before, kind):
    disk = fs.base / "disk"
    fs.mount_tmpfs(disk, "4m") if kind == "tmpfs" else fs.mount_disk(disk, megabytes=16)
    fs.state_folder = disk / "state"
    fs.put("old.log"), fs.put("new.log")
    if before != "nothing":
        os.setxattr(fs.mount().path / "old.log", OVERRIDE, b"COMPLETED")
        getattr(fs, before)()
        # As a release that kept no reserve leaves it.
        (fs.state_folder / "state.db-shm").unlink()
        if before == "unmount":
            (fs.state_folder / "state.db-wal").unlink()
    fill(disk)
    fs.mount().read("new.log")
    finished = ["new.log"] + ["old.log"] * (before != "nothing")
    assert sorted(os.listdir(fs.view)) == finished
    assert "is full" in fs.log
    instance = fs.status()["instance"]
    (disk / "big").unlink()
    wait_for(lambda: "has room again" in fs.log)
    fs.shell("echo a > sink/a")
    assert list(fs.files("out").values()) == [b"a\n"]
    assert sorted(os.listdir(fs.remount().view)) == sorted(finished + ["out"])
    assert fs.status()["instance"] == instance


FORMAT_1 = """
    CREATE TABLE facts (name BLOB PRIMARY KEY, value BLOB) WITHOUT ROWID;
    CREATE TABLE files (device INTEGER, inode INTEGER, birth INTEGER, generation INTEGER,
        read_offset INTEGER, samples INTEGER, tail INTEGER, read_at INTEGER, size INTEGER,
        modified INTEGER, changed INTEGER, override INTEGER, published_size INTEGER,
        handled INTEGER, PRIMARY KEY (device, inode)) WITHOUT ROWID;
    CREATE TABLE outputs (id INTEGER PRIMARY KEY AUTOINCREMENT, stage INTEGER, directory BLOB,
        temporary BLOB, identity INTEGER, destination BLOB, final_directory BLOB, name BLOB,
        other_name BLOB, compression INTEGER, framed INTEGER, kept INTEGER, unconfirmed INTEGER,
        error_directory BLOB, claimed_name BLOB);
    CREATE TABLE markers (destination BLOB, directory BLOB, name BLOB, deadline INTEGER,
        PRIMARY KEY (destination, directory)) WITHOUT ROWID;
    CREATE TABLE held (id INTEGER PRIMARY KEY, path BLOB, writer INTEGER, uid INTEGER,
        gid INTEGER, mode INTEGER, header BLOB);
    CREATE TABLE held_bytes (held INTEGER, position INTEGER, bytes BLOB,
        PRIMARY KEY (held, position));
    CREATE TABLE sink_directories (path BLOB PRIMARY KEY, uid INTEGER, gid INTEGER, mode INTEGER,
        attributes BLOB) WITHOUT ROWID;
    PRAGMA application_id = 0x53544c46; PRAGMA user_version = 1; PRAGMA journal_mode = WAL;
"""


def test_format_1_is_migrated_once_there_is_room(fs):
    disk = fs.base / "disk"
    fs.mount_tmpfs(disk, "4m")
    fs.state_folder = disk / "state"
    fs.state_folder.mkdir()
    inode, birth = run("stat", "-c", "%i %.9W", fs.put("a.log")).stdout.replace(".", "").split()
    with contextlib.closing(sqlite3.connect(fs.state_folder / "state.db")) as database:
        row = f"0, {inode}, {birth}, 0, 0, 0, 0, {2**63 - 1}, 7, 0, 0, 2, -1, 0"
        database.executescript(f"{FORMAT_1} INSERT INTO files VALUES ({row});")
    fill(disk)
    assert fs.mount().state("a.log") == "COMPLETED"
    (disk / "big").unlink()
    wait_for(lambda: "has room again" in fs.log)
    assert fs.remount().state("a.log") == "COMPLETED"
