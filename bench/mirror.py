"""Reading and listing, in the mirror and in the view."""

import os
from collections import defaultdict
from pathlib import Path

from report import BEST_PEER, TENFOLD, Times, compare, limit, measure, show
from rig import PEERS, Rig, require, run, scratch, timed

SCHEDULED = {"fs.completion.strategy.class": "scheduled"}
IN_VIEW = " view"


def views(rig: Rig) -> list[str]:
    return [build + IN_VIEW for build in rig.programs]


def time_scripts(rig: Rig, subject: str, source: Path, *scripts: str) -> list[tuple[float, str]]:
    """One after the other, on a fresh mount."""
    with rig.mirror(subject.removesuffix(IN_VIEW), source, SCHEDULED) as point:
        place = point / ".completed" if subject.endswith(IN_VIEW) else point
        return [timed(script, place) for script in scripts]


def make_files(directory: Path, count: int) -> None:
    directory.mkdir(parents=True)
    for number in range(count):
        os.mknod(directory / f"app{number}-2020-01-01.log")


def read(rig: Rig) -> None:
    subjects = ["bare", *PEERS, *rig.programs, *views(rig)]
    with scratch() as source:
        megabytes = rig.sample(source / "2020-01-01.log", 10**9).stat().st_size / 1e6
        sums = {time_scripts(rig, name, source, "cksum *.log")[0][1] for name in subjects}
        require(len(sums) == 1, "the bytes read")
        again: Times = defaultdict(list)

        def work(subject: str) -> float:
            first, second = time_scripts(rig, subject, source, *["cat *.log > /dev/null"] * 2)
            again[subject].append(second[0])
            return first[0]

        title = "cat of 1 GB, {} read on a mount, MB/s"
        times = measure(title.format("first"), megabytes, subjects, rig.rounds, work)
        compare(times, "nopassthrough", BEST_PEER, 1.0)
        compare_reads(times)
        compare_reads(show(title.format("second"), megabytes, again))


def compare_reads(times: Times) -> None:
    compare(times, "settlefs view", "bare", 0.95)
    compare(times, "nopassthrough view", BEST_PEER, 1.5)
    compare(times, "nopassthrough", "bare")
    compare(times, "nopassthrough view", "bare")


def measure_listing(
    rig: Rig, command: str, count: int, subjects: list[str], runs: int = 1
) -> Times:
    """Of the last of `runs` on a fresh mount."""
    with scratch() as source:
        make_files(source / "d", count)

        def work(subject: str) -> float:
            seconds, output = time_scripts(rig, subject, source, *[f"{command} | wc -l"] * runs)[-1]
            require(int(output) == count + 1, command)
            return seconds

        title = f"{command}, {count:,} files, run {runs} on a mount, files/s"
        return measure(title, count, ["bare", *PEERS, "settlefs", *subjects], rig.rounds, work)


def listing(rig: Rig) -> None:
    times = measure_listing(rig, "ls -l d", 10_000, ["settlefs view"])
    compare(times, "settlefs", BEST_PEER, 1.5)
    compare(times, "settlefs view", BEST_PEER, 1.5)
    compare(times, "settlefs view", "bare")


def finding(rig: Rig) -> None:
    """The first run has the watcher's scan of the directory beside it."""
    for runs in (1, 4):
        times = measure_listing(rig, "find d", 100_000, views(rig), runs)
        compare(times, "settlefs view", BEST_PEER, 0.8)
        compare(times, "nopassthrough view", "bare")


def million(rig: Rig) -> None:
    print("\nfind -size, which looks at every file, with ulimit -n 1024")
    with scratch() as source:
        for number in range(1000):
            make_files(source / str(number // 100) / str(number), 1000)
        os.sync()
        seconds = []
        for place, count in (("0", 100_000), (".", 1_000_000)):
            with rig.settlefs(source, SCHEDULED) as mount:
                took, output = timed(
                    f"find {place} -type f -size 0 | wc -l", mount.path / ".completed"
                )
                require(int(output) == count, "the files found")
                seconds.append(took)
                print(f"  {count:,} files in the view: {took:.2f} s")
                if count == 1_000_000:
                    run("sh", "-c", "find [0-9] -size 1", cwd=mount.path)
                    limit(
                        "the daemon's peak after walking the mirror too, MB", mount.megabytes(), 300
                    )
        limit("ten times the files, times as long", seconds[1] / seconds[0], TENFOLD)
