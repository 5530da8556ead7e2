"""Many partitions, many writers, long streams, an idle mount, and delivery."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from report import compare, limit, measure
from rig import BLOCK, Rig, files_in, find, require, run, scratch, timed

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
    limit("ten times the partitions, times as long", seconds[1] / seconds[0], 10)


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


def stream(rig: Rig) -> None:
    print("\na stream into files of 100 MiB, which on.completed removes")
    seconds, peaks = [], []
    for gigabytes in (1, 10):
        config = {"sink.max.file.size": "100MiB", "on.completed": ["rm"]}
        with scratch() as home, scratch() as target, rig.settlefs(target, config) as mount:
            sample = rig.sample(home / "sample", 10**8)
            os.sync()
            started = time.perf_counter()
            rig.write(sample, mount.path / "sink/a", BLOCK, 10 * gigabytes)
            mount.flush()
            seconds.append(time.perf_counter() - started)
            require(mount.status()["bytes"] == sample.stat().st_size * 10 * gigabytes, "the bytes")
            peaks.append(mount.megabytes())
            print(f"  {gigabytes} GB: {seconds[-1]:.2f} s, the daemon's peak {peaks[-1]:.1f} MB")
    limit("ten times the bytes, times as long", seconds[1] / seconds[0], 10)
    limit("and times the memory", peaks[1] / peaks[0], 1.2)


def idle(rig: Rig) -> None:
    print("\nidle for 20 s, with an output file open")
    with scratch() as target, rig.settlefs(target, {}) as mount:
        timed("echo a >> sink/a; echo b > b; cat b; ls -R . .completed", mount.path)
        pids = "{pid},{server_pid}".format(**mount.status())
        script = f"cat /proc/{{{pids}}}/task/*/status | grep ctxt_switches"

        def switches() -> int:
            return sum(int(line.split()[1]) for line in run("bash", "-c", script).splitlines())

        time.sleep(2)
        before = switches()
        time.sleep(20)
        limit("wake-ups", switches() - before, 0)
        limit("resident, MB", mount.megabytes("VmRSS"), 10)


def deliver(rig: Rig, subject: str, home: Path, pattern: str) -> float:
    """For settlefs, the time includes syncing and closing the files."""
    with scratch() as disk, scratch() as source:
        target = f"{rig.remote or f':local:{disk}'}/{disk.name}"
        if subject == "rclone copy":
            seconds = timed(f'{find("rclone")} copy --include "{pattern}" . "{target}"', home)[0]
        else:
            with rig.settlefs(source, {"sink.destination": f"rclone:{target}"}) as mount:
                timed(
                    f"for f in {pattern}; do cat $f >> {mount.path}/sink/${{f#*/}}; done; sync",
                    home,
                )
                seconds = timed(f"{mount.program} flush {mount.path}", home)[0]
        sizes = run("rclone", "lsf", "-R", "--files-only", "--format=s", target).split()
        expected = [str(path.stat().st_size) for path in home.glob(pattern)]
        require(sorted(sizes) == sorted(expected), "the files delivered")
        run("rclone", "purge", target)
        return seconds


def delivery(rig: Rig) -> None:
    if not rig.remote:
        os.environ["RCLONE_CONFIG"] = "/dev/null"
    with scratch() as home:
        (home / "small").mkdir()
        for number in range(1000):
            (home / f"small/{number}.log").write_bytes(b"".join(rig.lines.splitlines(True)[:30]))
        (home / "large").mkdir()
        rig.sample(home / "large/a.log", 10**9)
        cases = {"small/*": "1,000 small files", "large/*": "one of 1 GB", "*/*": "both"}
        for pattern, what in cases.items():
            times = measure(
                f"delivery of {what} to {rig.remote or 'a local directory'}, runs/minute",
                60,
                ["rclone copy", "settlefs"],
                rig.rounds,
                lambda subject: deliver(rig, subject, home, pattern),
            )
            compare(times, "settlefs", "rclone copy", 1 / 1.5)
