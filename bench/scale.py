"""Many partitions, many writers, long streams, and an idle mount."""

import os
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path

from report import TENFOLD, limit
from rig import BLOCK, Rig, files_in, require, scratch, timed, wait_for, wake_ups
from routing import BY_TIME_AND_HOST, records

BY_KEY = {"sink.directory.template": "${record:value('/k')}"}


def keyed_sample(rig: Rig, path: Path, keys: int) -> Path:
    line = rig.lines.splitlines()[0].hex()[:100]
    path.write_text("".join(f'{{"k":{key},"text":"{line}"}}\n' for key in range(keys)))
    return path


def partitions(rig: Rig) -> None:
    print("\n20 records for each partition, in turn, and a flush, with ulimit -n 1024")
    seconds = []
    for count in (1000, 10_000):
        with scratch() as home, scratch() as target, rig.settlefs(target, BY_KEY) as mount:
            sample = keyed_sample(rig, home / "sample", count)
            os.sync()
            started = time.perf_counter()
            rig.write(sample, mount.path / "sink/a", BLOCK, 20)
            mount.flush()
            seconds.append(time.perf_counter() - started)
            sizes = [path.read_bytes().count(b"\n") for path in files_in(target)]
            require(sizes == [20] * count, "one file for each partition")
            limit(
                f"{count:,} partitions in {seconds[-1]:.2f} s; the daemon's peak, MB",
                mount.megabytes(),
                200,
            )
    limit("ten times the partitions, times as long", seconds[1] / seconds[0], TENFOLD)


def writers(rig: Rig) -> None:
    count = 256
    with scratch() as home, scratch() as target, rig.settlefs(target, {}) as mount:
        sample = rig.sample(home / "sample", 0)
        started = time.perf_counter()
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(lambda _: rig.write(sample, mount.path / "sink/a", 777), range(count)))
        seconds = time.perf_counter() - started
        mount.flush()
        found = b"".join(path.read_bytes() for path in files_in(target)).splitlines()
        require(
            sorted(found) == sorted(rig.lines.splitlines() * count), "every line of every writer"
        )
        print(
            f"\n256 writers of 777 bytes a write, to one file: {len(found) / seconds:,.0f} lines/s"
        )
        limit("the daemon's peak, MB", mount.megabytes(), 200)


def pour(rig: Rig, sample: Path, gigabytes: int, config: dict[str, str]) -> tuple[float, float]:
    """Gives the seconds, and the daemon's peak in MB."""
    repeats = round(gigabytes * 10**9 / sample.stat().st_size)
    total = repeats * sample.stat().st_size
    with scratch() as home, scratch() as target, ThreadPoolExecutor() as pool:
        sizes = home / "sizes"
        sizes.touch()
        remove = ["sh", "-c", f'stat -c %s "$1" >> {sizes} && rm "$1"', "-"]
        with rig.settlefs(
            target, {**config, "sink.max.file.size": "100MiB", "on.completed": remove}
        ) as mount:
            os.sync()
            started = time.perf_counter()
            writing = pool.submit(rig.write, sample, mount.path / "sink/a", BLOCK, repeats)
            seen = []
            while not wait([writing], 0.1).done:
                seen += mount.status()["open_writers"]
            writing.result()
            mount.flush()
            seconds = time.perf_counter() - started
            require(mount.status()["bytes"] == total, "the bytes")
            wait_for(lambda: sum(map(int, sizes.read_text().split())) == total)
            peak = mount.megabytes()
    print(f"  {gigabytes} GB: {seconds:.2f} s, the daemon's peak {peak:.1f} MB")
    if gigabytes > 1:
        require(bool(seen), "status lists the writer")
        paths = " and ".join(sorted({writer["path"] for writer in seen}))
        unrouted = max(writer["unrouted_bytes"] for writer in seen) / 1e6
        print(f"  in {len(seen)} samples, path {paths}, at most {unrouted:,.1f} MB not yet routed")
        held = max(writer["journal_bytes"] for writer in seen) / 1e6
        limit("the peak of disk space in journals, MB", held, 256)
    return seconds, peak


def stream(rig: Rig) -> None:
    with scratch() as home:
        print("\na stream into files of 100 MiB, which on.completed removes")
        sample = rig.sample(home / "sample", 10**8)
        (short, low), (long, high) = pour(rig, sample, 1, {}), pour(rig, sample, 10, {})
        limit("ten times the bytes, times as long", long / short, TENFOLD)
        limit("and times the memory", high / low, 1.2)
        print("\nthe same of JSON, which is written faster than it is routed")
        sample.write_bytes(b"".join(line for _, line in records(rig, 100_000)))
        low, high = (pour(rig, sample, size, BY_TIME_AND_HOST)[1] for size in (1, 10))
        limit("ten times the bytes, times the memory", high / low, 1.2)


def idle(rig: Rig) -> None:
    count = 4
    print(f"\nidle for 20 s, with {count} appenders and their output open")
    with scratch() as target, rig.settlefs(target, {}) as mount, ExitStack() as appenders:
        for number in range(count):
            file = appenders.enter_context(open(mount.path / f"sink/{number}", "ab", buffering=0))
            file.writelines(rig.lines.splitlines(True))
        timed("echo b > b; cat b; ls -R . .completed", mount.path)
        status = mount.status()
        print(f"  their paths: {', '.join(writer['path'] for writer in status['open_writers'])}")

        time.sleep(2)
        before = wake_ups(status)
        time.sleep(20)
        limit("wake-ups", wake_ups(status) - before, 0)
        limit("resident, MB", mount.megabytes("VmRSS"), 10)
        found = b"".join(path.read_bytes() for path in files_in(target / "out")).splitlines()
        require(sorted(found) == sorted(rig.lines.splitlines() * count), "the appenders' lines")
