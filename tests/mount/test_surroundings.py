"""What containers, older kernels and child processes ask of the daemon."""

import mmap

import pytest
from harness import FLAT, STRATEGY, need_root, run, wait_for
from stores import Remote, WebDav


@pytest.mark.parametrize("strategy, name", [("rotated", "a.log"), ("eof", "system.journal")])
def test_a_file_can_be_mapped_shared_for_reading(fs, strategy, name):
    fs.put(name, b"x" * 8192)
    fs.mount({STRATEGY: strategy}, options=["nopassthrough"])
    with open(fs.path / name, "rb") as file:
        with mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED, mmap.PROT_READ) as mapped:
            assert mapped[:] == b"x" * 8192


def test_delivery_goes_on_without_the_right_to_trace_after_a_user_has_written(fs, new_fs):
    need_root()
    remote = Remote(fs, WebDav(new_fs()))
    config = {**FLAT, "sink.destination": remote.destination}
    fs.mount(config, env=remote.store.env, wrapper=["setpriv", "--bounding-set=-sys_ptrace"])
    fs.shell("mkdir -m 777 sink/u")
    fs.shell("echo user >> sink/u/a.log", user="nobody")
    run("settlefs", "flush", "--timeout", "20s", fs.path)
    assert list(remote.files().values()) == [b"user\n"]


def test_a_command_starts_with_no_signal_ignored_and_the_usual_limit_on_files(fs):
    noted = fs.base / "noted"
    script = '{ grep SigIgn /proc/self/status; ulimit -Sn; } > "$0.new"; mv "$0.new" "$0"'
    fs.put("a.log")
    fs.mount({STRATEGY: "closed", "on.completed": ["sh", "-c", script, str(noted)]})
    wait_for(noted.exists)
    _, ignored, limit = noted.read_text().split()
    assert int(ignored, 16) & 0x3FFFFFFF == 0 and int(limit) <= 1024
