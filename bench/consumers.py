"""A million files owed to three consumers, an outbox beside .completed/, and digests."""

import os
import statistics
import time
from pathlib import Path

from mirror import SCHEDULED, make_files
from report import TENFOLD, compare, limit, measure
from rig import Mount, Rig, require, run, scratch, timed, wait_for, wake_ups

NAMES = ["one", "two", "three"]
CONFIG: dict[str, object] = {**SCHEDULED, "consumers": {name: {} for name in NAMES}}


def count_files(directory: Path) -> tuple[float, int]:
    seconds, output = timed("ls -f | grep -c 'log$'", directory)
    return seconds, int(output)


def offer_all(rig: Rig, source: Path, count: int, then_idle: bool = False) -> float:
    """The seconds from mounting until one consumer has listed all that it is owed."""
    started = time.perf_counter()
    with rig.settlefs(source, CONFIG) as mount:
        found = timed("find . -type f | wc -l", mount.path / ".outbox/one")[1]
        seconds = time.perf_counter() - started
        require(int(found) == count, "the files in the outbox")
        limit(f"{count:,} files in {seconds:.2f} s; the daemon's peak, MB", mount.megabytes(), 300)
        if then_idle:
            idle(mount)
    return seconds


def idle(mount: Mount) -> None:
    status = mount.status()
    time.sleep(2)
    before = wake_ups(status)
    time.sleep(10)
    limit("  then idle for 10 s, wake-ups", wake_ups(status) - before, 0)


def few_owed(rig: Rig, count: int, owed: int) -> None:
    with scratch() as source:
        make_files(source / "logs", count)
        with rig.settlefs(source, {**SCHEDULED, "consumers": {"one": {}}}) as mount:
            places = {"outbox": ".outbox/one/logs", ".completed/": ".completed/logs"}
            outbox = mount.path / places["outbox"]
            for name in os.listdir(outbox)[owed:]:
                os.unlink(outbox / name)

            def work(subject: str) -> float:
                seconds, found = count_files(mount.path / places[subject])
                require(found == (owed if subject == "outbox" else count), "the files listed")
                return seconds

            title = f"ls of {count:,} files of which {owed} are owed, listings/s"
            compare(measure(title, 1, places, rig.rounds, work), "outbox", ".completed/", 1.0)


def make_small_files(rig: Rig, directory: Path, count: int) -> None:
    """Of one real line each."""
    lines = rig.lines.splitlines(True)
    directory.mkdir(parents=True)
    for number in range(count):
        (directory / f"app{number}-2020-01-01.log").write_bytes(lines[number % len(lines)])


def at_scale(rig: Rig, count: int) -> None:
    print("\nthree consumers: mounting, and listing one outbox")
    with scratch() as source:
        for number in range(1000):
            make_small_files(rig, source / str(number // 100) / str(number), count // 1000)
        os.sync()
        # Half of the tenths come before the whole and half after, since machines drift.
        tenths = [offer_all(rig, source / str(n), count // 10) for n in range(5)]
        whole = offer_all(rig, source, count, True)
        tenths += [offer_all(rig, source / str(n), count // 10) for n in range(5, 10)]
        limit("ten times the files, times as long", whole / statistics.mean(tenths), TENFOLD)
    few_owed(rig, count // 10, 100)


def consumers(rig: Rig) -> None:
    at_scale(rig, 1_000_000)


def digest(rig: Rig) -> None:
    with scratch() as source:
        file = rig.sample(source / "app-2020-01-01.log", 2 * 10**9)
        digests = set()

        def work(subject: str) -> float:
            started = time.perf_counter()
            if subject == "openssl dgst":
                digests.add(run("openssl", "dgst", "-sha256", "-r", file).split()[0])
                return time.perf_counter() - started
            with rig.settlefs(source, CONFIG) as mount:
                # Each listing has the watcher make a pass, which takes from the digest's processor.
                wait_for(lambda: os.listdir(mount.path / ".outbox/one"), pause=0.05)
                seconds = time.perf_counter() - started
                digests.add(os.getxattr(mount.path / file.name, "user.completion.sha256").decode())
            return seconds

        title = "the digest of 2 GB, from mounting until it is offered, MB/s"
        subjects = ["openssl dgst", "settlefs"]
        times = measure(title, file.stat().st_size / 1e6, subjects, rig.rounds, work)
        require(len(digests) == 1, "the digest")
        compare(times, "settlefs", "openssl dgst", 0.8)
