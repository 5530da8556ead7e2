"""Reading and listing, in the mirror and in the view."""

import os
from pathlib import Path

from report import BEST_PEER, compare, limit, measure
from rig import PEERS, Rig, require, run, scratch, timed

SCHEDULED = {"fs.completion.strategy.class": "scheduled"}
IN_VIEW = " view"


def subjects(rig: Rig) -> list[str]:
    return ["bare", *PEERS, *rig.programs, *(build + IN_VIEW for build in rig.programs)]


def time_script(
    rig: Rig, subject: str, source: Path, script: str, warm: bool = False
) -> tuple[float, str]:
    """On a fresh mount."""
    with rig.mirror(subject.removesuffix(IN_VIEW), source, SCHEDULED) as point:
        place = point / ".completed" if subject.endswith(IN_VIEW) else point
        if warm:
            timed(script, place)
        return timed(script, place)


def make_files(directory: Path, count: int) -> None:
    directory.mkdir(parents=True)
    for number in range(count):
        os.mknod(directory / f"app{number}-2020-01-01.log")


def read(rig: Rig) -> None:
    with scratch() as source:
        megabytes = rig.sample(source / "2020-01-01.log", 10**9).stat().st_size / 1e6
        sums = {time_script(rig, name, source, "cksum *.log")[1] for name in subjects(rig)}
        require(len(sums) == 1, "the bytes read")
        for which in ("first", "second"):
            times = measure(
                f"cat of 1 GB, {which} read on a mount, MB/s",
                megabytes,
                subjects(rig),
                rig.rounds,
                lambda name: time_script(
                    rig, name, source, "cat *.log > /dev/null", which == "second"
                )[0],
            )
            compare(times, "settlefs view", BEST_PEER, 1.5)
            compare(times, "passthrough view", "bare", 0.95)
            if which == "first":
                compare(times, "settlefs", BEST_PEER, 1.0)


def listing(rig: Rig) -> None:
    count = 100_000
    with scratch() as source:
        make_files(source / "d", count)
        for command in ("ls -l d", "find d"):

            def work(subject: str) -> float:
                seconds, output = time_script(rig, subject, source, f"{command} | wc -l")
                require(int(output) == count + 1, command)
                return seconds

            names = [name for name in subjects(rig) if "passthrough" not in name]
            times = measure(f"{command}, 100,000 files, files/s", count, names, rig.rounds, work)
            compare(times, "settlefs", BEST_PEER, 1.5)
            compare(times, "settlefs view", BEST_PEER, 1.5)
            if command.startswith("ls"):
                long_listing = times["bare"]
            print("  and beside ls -l on the bare source:")
            compare({**times, "bare": long_listing}, "settlefs view", "bare", 1 / 3)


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
        limit("ten times the files, times as long", seconds[1] / seconds[0], 10)
