"""A mount on a full disk gives the mirror and the view, so that a shipper can make room."""

import contextlib
import os

import pytest
from harness import run, wait_for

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
