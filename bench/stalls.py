"""How long a one-line write takes while something slow and unrelated goes on."""

import base64
import os
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from report import limit
from rig import TIMEOUT, Mount, Rig, files_in, require, run, scratch

TARGET_MS = 5
LINE = b"an unrelated line\n"
CONFIG: dict[str, object] = {
    "sinks": {
        "probe": {"sink.directory.template": "probe/"},
        "keyed": {"sink.directory.template": "keyed/${record:value('/k')}/"},
        "packed": {"sink.directory.template": "packed/${file:stem()}/", "sink.compression": "gzip"},
        "failing": {"sink.directory.template": "failing/${file:stem()}/"},
    }
}

# A trouble prepares itself, and gives what is to run while the writes are timed.
Disturbance = Callable[[], None]


def status_of(*words: str | Path) -> int:
    return subprocess.run(words, capture_output=True, timeout=TIMEOUT, check=False).returncode


def closing_a_staged_file(mount: Mount, source: Path) -> Disturbance:
    count = 4_000_000
    staged = mount.path / "sink/keyed/f.tmp"
    file = open(staged, "wb")
    file.write(b"".join(b'{"k":%d}\n' % key for key in range(2000)) * (count // 2000))
    file.flush()
    staged.rename(staged.with_suffix(".log"))

    def disturb() -> None:
        file.close()
        mount.flush()  # not by polling status: parsing that would hold the probes' interpreter

    return disturb


def listings_that_wait(mount: Mount, source: Path) -> Disturbance:
    names = [f"p{number}" for number in range(90)]
    text = base64.encodebytes(os.urandom(3_000_000))
    for name in names:
        with open(mount.path / f"sink/packed/{name}.log", "ab") as file:
            file.write(text)

    def disturb() -> None:
        flush = subprocess.Popen([mount.program, "flush", mount.path])
        while flush.poll() is None and not any((source / "packed").glob("*/*.gz")):
            time.sleep(0.01)
        with ThreadPoolExecutor(len(names)) as pool:
            list(pool.map(os.listdir, [mount.path / ".completed/packed" / name for name in names]))
        require(flush.wait() == 0, "the flush")

    return disturb


def failing_outputs(mount: Mount, source: Path) -> Disturbance:
    for number in range(90):
        with open(mount.path / f"sink/failing/f{number}.log", "ab") as file:
            file.write(LINE)
    directories = list((source / "failing").iterdir())

    def disturb() -> None:
        as_root = os.geteuid() == 0
        run(*(["chattr", "+i"] if as_root else ["chmod", "a-w"]), *directories)
        try:
            require(status_of(mount.program, "flush", "--timeout=2s", mount.path) == 1, "failing")
            time.sleep(3)
        finally:
            run(*(["chattr", "-i"] if as_root else ["chmod", "u+w"]), *directories)

    return disturb


def second_mounts(mount: Mount, source: Path) -> Disturbance:
    option = f"-ostate={mount.status()['state']}"

    def disturb() -> None:
        with scratch() as point:
            for _ in range(20):
                refused = status_of("timeout", "10", mount.program, "-f", option, source, point)
                require(refused == 1, "a second mount is refused")
                time.sleep(0.1)

    return disturb


def digesting_an_archive(mount: Mount, source: Path) -> Disturbance:
    text = base64.encodebytes(os.urandom(100_000)) * 200
    frame = subprocess.run(["zstd"], input=text, stdout=subprocess.PIPE, check=True).stdout
    (source / "archive.tmp").write_bytes(frame * 200)
    os.sync()

    def disturb() -> None:
        (source / "archive.tmp").rename(source / "archive.zst")
        while "archive.zst" not in os.listdir(mount.path / ".outbox/one"):
            time.sleep(0.1)

    return disturb


DIGESTING = {
    "fs.completion.strategy.class": "closed",
    "consumers": {"one": {"match": "/*.zst"}},
}
TROUBLES = {
    "an archive of 5 GB is digested": digesting_an_archive,
    "a large staged file is closed": closing_a_staged_file,
    "90 listings wait for compression": listings_that_wait,
    "another sink's outputs fail": failing_outputs,
    "a second mount is refused": second_mounts,
}


def probe(path: Path, is_over: Callable[[], bool]) -> list[float]:
    """Opens, writes and closes every 2 ms. A stall counts for each write that it kept from starting."""
    interval = 0.002
    seconds: list[float] = []
    while not seconds or not is_over():
        started = time.perf_counter()
        with open(path, "ab", buffering=0) as file:
            file.write(LINE)
        taken = time.perf_counter() - started
        seconds += [taken - missed * interval for missed in range(int(taken / interval) + 1)]
        time.sleep(interval)
    return sorted(seconds)


def stalls(rig: Rig) -> None:
    print("\nan unrelated open, one-line write and close, while")
    for what, trouble in TROUBLES.items():
        config = {**CONFIG, **(DIGESTING if trouble is digesting_an_archive else {})}
        with scratch() as source, rig.settlefs(source, config) as mount:
            paths = {"mirror": mount.path / "probe.log", "sink": mount.path / "sink/probe/a.log"}
            for path in paths.values():
                probe(path, lambda: True)
            with ThreadPoolExecutor(1 + len(paths)) as pool:
                disturbance = pool.submit(trouble(mount, source))
                probes = {
                    at: pool.submit(probe, path, disturbance.done) for at, path in paths.items()
                }
            disturbance.result()
            mount.flush()
            for written in ([source / "probe.log"], files_in(source / "probe")):
                lines = b"".join(path.read_bytes() for path in written).splitlines(True)
                require(set(lines) == {LINE} and len(lines) > 1, "the unrelated lines")
            for at, found in probes.items():
                seconds = found.result()
                title = f"{what}: {at}, longest {seconds[-1] * 1000:,.0f} ms; p99, ms"
                limit(title, seconds[len(seconds) * 99 // 100] * 1000, TARGET_MS)
