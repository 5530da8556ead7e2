"""Reads and writes that the kernel does without the server."""

import os
import signal

import pytest
from harness import NOPASSTHROUGH, STRATEGY, append, need_root, run, unavailable

KERNEL = tuple(int(number) for number in os.uname().release.split(".")[:2])


@pytest.fixture(autouse=True)
def passthrough_can_be_had():
    need_root()
    if KERNEL < (6, 9) or NOPASSTHROUGH:
        unavailable("this test needs kernel passthrough")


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
