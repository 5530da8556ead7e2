"""A file keeps what is known of it when its numbers change, and no other file inherits that."""

import os
import shutil

import pytest
from harness import FLAT, append, need_program, need_root, run, wait_for

OVERRIDE = "user.completion.override"


def mount_overlay(fs):
    need_root()
    layers = {name: fs.base / name for name in ("lowerdir", "upperdir", "workdir")}
    for path in layers.values():
        path.mkdir(exist_ok=True)
    options = ",".join(f"{name}={path}" for name, path in layers.items())
    run("mount", "-t", "overlay", "-o", options, "overlay", fs.source)
    fs.extra_mounts.append(fs.source)


def mark(fs, prefix=""):
    for name in ("held", "done", "read"):
        (fs.source / prefix / name).exists() or fs.put(prefix + name)
    os.setxattr(fs.path / prefix / "held", OVERRIDE, b"PENDING")
    os.setxattr(fs.path / prefix / "done", OVERRIDE, b"COMPLETED")
    fs.read(prefix + "read")


def assert_marked(fs, prefix=""):
    assert [fs.attribute(prefix + n, "override") for n in ("held", "done")] == [
        "PENDING",
        "COMPLETED",
    ]
    assert fs.offset(prefix + "read") == 7


@pytest.mark.parametrize("kind", ["ext4", "xfs", "btrfs", "overlay"])
def test_a_restore_keeps_everything_and_a_replacement_nothing(fs, kind):
    mount_overlay(fs) if kind == "overlay" else fs.mount_disk(fs.source, kind)
    mark(fs.mount({**FLAT, "on.completed": ["true"]}))
    fs.shell("echo a > sink/a")
    (output,) = fs.files("out")
    wait_for(lambda: fs.status()["commands"]["succeeded"] == 3)
    for copy in ("cp -a", need_program("rsync") + " -a"):
        fs.unmount()
        script = f"{copy} source/. saved; rm -r source/*; {copy} saved/. source; rm -r saved"
        run("sh", "-ec", script, cwd=fs.base)
        assert_marked(fs.remount())
        assert fs.state(f"out/{output}") == "COMPLETED"
    assert fs.status()["commands"] == {"waiting": 0, "succeeded": 0, "failures": 0, "failing": []}
    for name in ("done", "read"):
        script = 'echo others > new; touch -r "$0" new; mv new "$0"'
        run("sh", "-ec", script, name, cwd=fs.source)
        assert (fs.state(name), fs.offset(name)) == ("PENDING", 0)


@pytest.mark.parametrize("kind", ["ext4", "xfs", "btrfs"])
def test_a_nested_mount_comes_back_with_another_device_number(fs, kind):
    nested = fs.source / "d"
    image = fs.mount_disk(nested, kind)
    mark(fs.mount(), "d/")
    fs.unmount()
    device = nested.stat().st_dev
    append(nested / "read", b"more\n")
    run("umount", nested)
    fs.remount().unmount()
    for spare in range(5):
        fs.mount_disk(fs.base / f"spare{spare}", kind)
        run("mount", "-o", "loop", image, nested)
        if nested.stat().st_dev != device:
            break
        run("umount", nested)
    assert nested.stat().st_dev != device
    assert_marked(fs.remount(), "d/")


def test_copy_up(fs):
    (fs.base / "lowerdir").mkdir()
    for name in ("held", "done", "read"):
        (fs.base / "lowerdir" / name).write_bytes(b"a line\n")
    mount_overlay(fs)
    mark(fs.mount())
    fs.shell("echo more >> held; chmod 600 done read")
    assert_marked(fs)


def test_output_stays_completed_without_the_state_folder_but_a_copy_is_not(fs):
    fs.mount(FLAT).shell("echo a > sink/a")
    (output,) = fs.files("out")
    fs.unmount()
    shutil.rmtree(fs.state_folder)
    run("cp", "-a", fs.source / "out" / output, fs.source / "out/copy")
    assert os.listdir(fs.remount().view / "out") == [output]
