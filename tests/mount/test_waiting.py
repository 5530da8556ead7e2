"""A request that waits holds up nothing unrelated."""

import fcntl
import re
import signal
import sys

import pytest

from harness import PROJECT, run, wait_for


@pytest.fixture
def gate(fs, faults):
    """Mounts with one kind of call held up, as tests/tools/gate.c describes. Gives the gate."""
    library, opened = fs.base / "gate.so", fs.base / "gate"
    run("cc", "-shared", "-fPIC", "-D_GNU_SOURCE", PROJECT / "tests/tools/gate.c", "-o", library)

    def mount(call):
        env = {**faults(), "LD_PRELOAD": library, "GATE_CALL": call, "GATE_FILE": opened}
        fs.put("a.slow")
        # Passthrough closes a spare descriptor at each open, which the gate would take for a close.
        options = ["nopassthrough"] if call == "close" else []
        fs.mount(options=["max_threads=4", "debug", *options], env=env)
        return opened

    yield mount
    opened.touch()


def test_slow_calls_leave_threads_for_writes(fs, gate):
    opened = gate("fsync")
    syncs = [fs.spawn("sync", fs.path / fs.put(f"{i}.slow").name) for i in range(8)]
    wait_for(lambda: fs.log.count(": other (20) of node") == 8 and "held up" in fs.log)
    fs.shell("echo x > b; echo y >> sink/c")
    assert [sync.poll() for sync in syncs] == [None] * 8
    opened.touch()
    assert [sync.wait() for sync in syncs] == [0] * 8


def test_a_slow_close_delays_only_what_could_see_it(fs, gate):
    opened = gate("close")
    with open(fs.path / "a.slow") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
    wait_for(lambda: "held up" in fs.log)
    lockers = [fs.spawn("flock", "-n", "-s", fs.path / "a.slow", "true") for _ in range(8)]
    wait_for(lambda: fs.log.count(": open (14) of node") >= 9)
    assert fs.shell("echo x > b; cat b").stdout == "x\n"
    assert [locker.poll() for locker in lockers] == [None] * 8
    opened.touch()
    assert [locker.wait() for locker in lockers] == [0] * 8


def test_lock_waiters_need_no_thread(fs):
    held = fs.open(fs.put("a"))
    fcntl.flock(held, fcntl.LOCK_EX)
    fs.mount(options=["debug", "max_threads=4"])
    waiters = [fs.spawn("flock", fs.path / "a", "true") for _ in range(8)]
    wait_for(lambda: len(re.findall(r"\d: other \(33\) of node", fs.log)) >= 8)
    assert fs.shell("echo x > b; cat b").stdout == "x\n"
    held.close()
    assert [waiter.wait() for waiter in waiters] == [0] * 8


def test_unmounting_ends_the_wait_for_a_lease(fs):
    previous = signal.signal(signal.SIGIO, signal.SIG_IGN)
    with open(fs.put("a")) as leased:
        fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fs.mount()
        writer = fs.spawn(
            sys.executable, "-c", "import sys; open(sys.argv[1], 'r+')", fs.path / "a"
        )
        wait_for(lambda: fcntl.fcntl(leased, fcntl.F_GETLEASE) == fcntl.F_UNLCK)
        fs.daemon.terminate()
        assert (fs.daemon.wait(20), writer.wait()) == (0, 1)
    signal.signal(signal.SIGIO, previous)
