"""Copies that root makes of users' files are open to no one who could not reach those."""

import os
import stat

import pytest
from harness import STRATEGY, need_root, tree, wait_for
from test_consumers import MARCH_12, backlog, outbox, owed

BOB, STAFF = 4242, 4243


def private_log(fs, mode=0o700, name="bob/app.log.1"):
    need_root()
    file = fs.put(name, b"secret\n", MARCH_12)
    os.chown(file, BOB, BOB)
    os.chown(file.parent, BOB, STAFF)
    file.parent.chmod(mode)
    return file


def access(path):
    status = path.stat()
    return status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)


def shipping(archive):
    consumer = {"consumer.destination": f"rclone::local:{archive}"}
    return {"consumers": {"a": consumer}}


@pytest.mark.parametrize("disk", ["same", "other"])
@pytest.mark.parametrize("mode, expected", [(0o700, (BOB, 0o600)), (0o750, (STAFF, 0o640))])
def test_a_file_that_is_moved_out_of_a_closed_directory_is_closed(fs, disk, mode, expected):
    file, archive = private_log(fs, mode), fs.base / "archive"
    archive.mkdir() if disk == "same" else fs.mount_tmpfs(archive, "4m")
    fs.mount({"retention.keep": "1h", "retention.move.to": str(archive)})
    wait_for(lambda: not file.exists())
    assert access(archive / file.name) == (BOB, *expected)


def test_a_directory_that_is_made_for_a_move_is_as_closed_as_its_original(fs):
    file = private_log(fs)
    fs.mount({"retention.keep": "1h", "retention.move.to": "old/${file:dir()}"})
    wait_for(lambda: not file.exists())
    assert access(fs.source / "old/bob") == (BOB, STAFF, 0o700)
    assert access(fs.source / "old/bob/app.log.1") == (BOB, BOB, 0o644)


def test_a_sparse_file_is_moved_with_its_holes(fs):
    os.truncate(file := private_log(fs), 32 << 20)
    os.utime(file, (MARCH_12, MARCH_12))
    fs.mount_tmpfs(archive := fs.base / "archive", "1m")
    fs.mount({"retention.keep": "1h", "retention.move.to": str(archive)})
    wait_for(lambda: not file.exists())
    assert (archive / file.name).stat().st_size == 32 << 20


@pytest.mark.parametrize("is_held", [False, True])
def test_a_local_destination_keeps_a_private_file_private(fs, is_held):
    file, archive = private_log(fs), fs.base / "archive"
    archive.touch()
    fs.mount(shipping(archive / "logs"))
    wait_for(lambda: backlog(fs)["last_error"])
    if is_held:
        file.unlink()
        file.parent.rmdir()
        wait_for(lambda: backlog(fs)["held_files"])
    archive.unlink()
    fs.flush()
    wait_for(lambda: backlog(fs)["acknowledged"])
    (name,) = tree(archive)
    assert access(archive / name) == (BOB, BOB, 0o600)
    assert access(archive / "logs/bob") == (BOB, STAFF, 0o700)


def test_a_users_link_at_a_local_destination_is_not_followed(fs):
    private_log(fs)
    archive, closed = fs.base / "archive", fs.base / "closed"
    archive.mkdir()
    closed.mkdir()
    (archive / "bob").symlink_to(closed)
    os.lchown(archive / "bob", BOB, BOB)
    fs.mount(shipping(archive))
    assert "another user's symbolic link" in wait_for(lambda: backlog(fs)["last_error"])
    assert not os.listdir(closed)
    os.lchown(archive / "bob", 0, 0)
    fs.flush()
    wait_for(lambda: backlog(fs)["acknowledged"])
    assert list(tree(closed).values()) == [b"secret\n"]


def test_a_held_file_stays_closed_when_another_user_makes_its_directory_anew(fs):
    file = private_log(fs)
    (name,) = owed(fs.mount({STRATEGY: "rotated", "consumers": {"a": {}}}))
    file.unlink()
    file.parent.rmdir()
    wait_for(lambda: backlog(fs)["held_files"])
    file.parent.mkdir()
    os.chown(file.parent, BOB + 9, BOB + 9)
    wait_for(lambda: access(outbox(fs) / name) == (BOB, BOB, 0o600))


def test_files_are_held_though_a_user_has_taken_the_hidden_folders_name(fs):
    fs.mount_tmpfs(fs.source, "8m")
    (fs.source / ".settlefs-journals").mkdir()
    os.chown(fs.source / ".settlefs-journals", BOB, BOB)
    file = private_log(fs)
    assert owed(fs.mount({"consumers": {"a": {}}}))
    file.unlink()
    wait_for(lambda: backlog(fs)["held_files"])
    assert list(owed(fs.remount()).values()) == [b"secret\n"]
