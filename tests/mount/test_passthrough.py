"""Reads and writes that the kernel does without the server."""

import fcntl
import os
import signal

import pytest
from harness import STRATEGY, append, need_passthrough, run, wait_for


@pytest.fixture(autouse=True)
def passthrough_can_be_had():
    need_passthrough()


def requests(fs, kind):
    return fs.status()["requests"][kind]


@pytest.mark.parametrize("options, expected", [([], 0), (["nopassthrough"], 1)])
def test_it_is_on_unless_switched_off_and_stays_so_after_a_takeover(fs, options, expected):
    fs.put("a-2020-01-01.log", b"old\n")
    fs.mount({STRATEGY: "scheduled"}, options=options)
    assert fs.status()["passthrough"] == (not options)
    held = fs.open(fs.path / "created")
    held.write(b"one\n")
    assert (fs.view / "a-2020-01-01.log").read_bytes() == b"old\n"
    assert (requests(fs, "write"), requests(fs, "read")) == (expected, expected)
    fs.kill_server()
    held.write(b"two\n")
    append(fs.path / "created", b"three\n")
    append(fs.path / "new", b"four\n")
    assert requests(fs, "write") == 4 * expected
    assert (fs.source / "created").read_bytes() == b"one\ntwo\nthree\n"


def test_a_writer_goes_on_while_the_server_is_stopped(fs):
    held = fs.mount().open(fs.path / "f")
    held.write(b"one\n")
    server = fs.freeze_server()
    try:
        held.write(b"two\n")
        assert (fs.source / "f").read_bytes() == b"one\ntwo\n"
    finally:
        os.kill(server, signal.SIGCONT)


def test_a_stacked_source_is_served_without_it(fs):
    layers = {name: fs.base / name for name in ("lowerdir", "upperdir", "workdir")}
    for layer in layers.values():
        layer.mkdir()
    options = ",".join(f"{name}={path}" for name, path in layers.items())
    run("mount", "-t", "overlay", "-o", options, "overlay", fs.source)
    fs.extra_mounts.append(fs.source)
    append(fs.mount().path / "f", b"line\n")
    assert not fs.status()["passthrough"] and requests(fs, "write") == 1
    assert fs.files() == {"f": b"line\n"}


def test_a_source_on_fuse_is_served_without_it(new_fs):
    inner, outer = new_fs(), new_fs()
    inner.put("d/private").chmod(0o600)
    inner.mount(options=["nopassthrough"])
    run("mount", "--bind", inner.path / "d", outer.source)
    outer.extra_mounts.append(outer.source)
    append(outer.mount().path / "private", b"more\n")
    assert outer.read("private") == b"a line\nmore\n"
    assert not outer.status()["passthrough"]


def test_roots_write_leaves_set_id_bits_on(fs):
    fs.put("program").chmod(0o6755)
    append(fs.mount().path / "program", b"more\n")
    assert (fs.source / "program").stat().st_mode & 0o7777 == 0o6755


def test_a_reader_does_not_keep_an_earlier_writers_file_open(fs):
    writer = fs.mount({STRATEGY: "closed"}).open(fs.path / "f")
    writer.write(b"line\n")
    fcntl.flock(writer, fcntl.LOCK_EX)
    fs.open(fs.path / "f", "rb")
    writer.close()
    wait_for(lambda: fs.state("f") == "COMPLETED")
    fcntl.flock(fs.open(fs.source / "f", "rb"), fcntl.LOCK_EX | fcntl.LOCK_NB)
    (fs.view / "f").unlink()


def test_a_writer_goes_on_after_an_unmount(fs):
    held = fs.mount().open(fs.path / "f")
    fs.unmount()
    held.write(b"line\n")
    assert fs.files() == {"f": b"line\n"}
