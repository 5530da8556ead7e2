"""The pause that a writer sees when the server is killed or replaced."""

import os
import signal
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from report import limit
from rig import Mount, Rig, files_in, require, run, scratch, wait_for

CONFIG = {"sinks": {"keyed": {"sink.directory.template": "keyed/${record:value('/k')}/"}}}


def kill(mount: Mount) -> None:
    before = mount.status()["server_pid"]
    os.kill(before, signal.SIGKILL)
    time.sleep(1.5)  # so that asking does not compete with the takeover
    wait_for(lambda: mount.status()["server_pid"] != before)


def restart(mount: Mount) -> None:
    run(mount.program, "restart", mount.path)


def longest_pause(mount: Mount, end: Callable[[Mount], None]) -> tuple[float, int]:
    """In milliseconds, and how many lines were written."""
    longest, count = 0.0, 0
    with open(
        mount.path / "sink/probe.log", "ab", buffering=0
    ) as file, ThreadPoolExecutor() as pool:
        ending = pool.submit(end, mount)
        while not ending.done():
            started = time.perf_counter()
            count += file.write(b"\n")
            longest = max(longest, time.perf_counter() - started)
            time.sleep(0.001)
        ending.result()
    return longest * 1000, count


def burden(mount: Mount, source: Path) -> None:
    (source / "known").mkdir()
    for number in range(100_000):
        (source / f"known/{number}").write_bytes(b"x")
    run("find", mount.path / "known", "-type", "f", "-exec", "grep", "-L", "x", "{}", "+")
    with open(mount.path / "sink/keyed/f", "ab") as file:
        file.write(b"".join(b'{"k":%d}\n' % key for key in range(10_000)))
    os.sync()


def takeover(rig: Rig) -> None:
    cases = [
        ("settlefs", "a quiet mount", 100),
        # A writer with a journal does not wait for the server at all.
        ("nopassthrough", "a quiet mount", 100),
        ("nopassthrough", "100,000 known files, 10,000 open outputs", 1000),
    ]
    for build, what, most in cases:
        print(f"\nthe longest pause of a writer in {rig.rounds} rounds: {build}, {what}")
        with scratch() as source, rig.settlefs(source, CONFIG, build) as mount:
            if most > 100:
                burden(mount, source)
            written = 0
            for end in (kill, restart):
                rounds = [longest_pause(mount, end) for _ in range(rig.rounds)]
                written += sum(count for _, count in rounds)
                limit(f"{end.__name__}, ms", max(pause for pause, _ in rounds), most)
            logged = b"".join(path.read_bytes() for path in files_in(source / "out"))
            require(logged == b"\n" * written, "every line once")
            limit("the keeper, MB", mount.megabytes("VmRSS", "pid"), 2)
