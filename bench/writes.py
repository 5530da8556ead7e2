"""Writing, into the mirror and into the sink, beside the programs that it replaces."""

import os
from collections import Counter
from pathlib import Path

from report import BEST_PEER, compare, measure, spread
from rig import BLOCK, PEERS, Rig, files_in, require, run, scratch, size_of, timed, warm_memory

PIPES = {
    "cronolog": "cronolog %Y-%m-%d-%H/app.log",
    "rotatelogs": "rotatelogs app.%Y-%m-%d-%H 3600",
}


def checksum(paths: list[Path]) -> str:
    return run("sh", "-c", 'cat "$@" | cksum', "-", *paths)


def append(rig: Rig, subject: str, sample: Path, size: int) -> float:
    """A close in the sink returns once all is routed."""
    with rig.log_directory(subject) as logs:
        if size == BLOCK:
            warm_memory()
        if subject in PIPES:
            # cronolog ends with status 3.
            script = f"{rig.load} {sample} - {size} 1 2> /dev/null | {PIPES[subject]} || [ $? = 3 ]"
            seconds = timed(script, logs.path)[0]
        else:
            seconds = rig.write(sample, logs.path / "a", size)[0]
        require(size_of(logs.output) == sample.stat().st_size, f"{subject} is done at the close")
        require(checksum(files_in(logs.output)) == checksum([sample]), f"the output of {subject}")
        return seconds


def repeats_for(subject: str, most: int) -> int:
    """One that makes a request of each write gets less to write, or it would take all the time."""
    passes_through = subject.startswith("settlefs") and os.geteuid() == 0
    return most if passes_through or subject in ("bare", *PIPES) else most // 10


def lines(rig: Rig) -> None:
    with scratch() as home:

        def work(subject: str) -> float:
            repeats = repeats_for(subject, 150)
            sample = rig.sample(home / "sample", repeats * len(rig.lines))
            return append(rig, subject, sample, 0) / repeats

        subjects = ["bare", *PEERS, *PIPES, *rig.programs, *rig.sinks()]
        count = rig.lines.count(b"\n")
        times = measure("one line per write, lines/s", count, subjects, rig.rounds, work)
        compare(times, "settlefs", "bare", 0.75)
        compare(times, "settlefs sink", "bare", 0.6)
        compare(times, "nopassthrough", BEST_PEER, 1.2)
        compare(times, "nopassthrough sink", BEST_PEER, 1.5)
        compare(times, "nopassthrough", "bare")
        compare(times, "nopassthrough sink", "bare")


def eight_writers(rig: Rig) -> None:
    with scratch() as home:
        sample = rig.sample(home / "sample", 0)
        for what, name in (("one name", "a"), ("8 names", "a$writer")):

            def work(subject: str) -> float:
                repeats = repeats_for(subject, 30)
                script = f"""for writer in {{1..8}}; do
                        {rig.load} {sample} {name} 0 {repeats} 2> /dev/null & writers+=($!)
                    done
                    for writer in "${{writers[@]}}"; do wait $writer; done"""
                with rig.log_directory(subject) as logs:
                    seconds = timed(script, logs.path)[0]
                    expected = Counter(rig.lines.splitlines() * 8 * repeats)
                    require(
                        Counter(logs.read().splitlines()) == expected, f"the lines of {subject}"
                    )
                    return seconds / repeats

            title = f"one line per write from 8 writers to {what}, lines/s"
            count = 8 * rig.lines.count(b"\n")
            times = measure(title, count, ["bare", *rig.sinks()], rig.rounds, work)
            compare(times, "settlefs sink", "bare", 0.5)
            compare(times, "nopassthrough sink", "bare")


def blocks(rig: Rig) -> None:
    with scratch() as home:
        sample = rig.sample(home / "sample", 400_000_000)
        times = measure(
            "64 KiB writes, MB/s",
            sample.stat().st_size / 1e6,
            ["bare", *PIPES, *rig.sinks()],
            rig.rounds,
            lambda name: append(rig, name, sample, BLOCK),
        )
        compare(times, "settlefs sink", "cronolog", 1.0)
        compare(times, "nopassthrough sink", "bare")


def latency(rig: Rig) -> None:
    print("\none line per write into the sink, microseconds for a write")
    closing = {"sink.max.file.size": "1MiB"}
    cases: dict[str, dict[str, str]] = {
        "one file": {},
        "a new file each MiB": closing,
        "and gzip": {**closing, "sink.compression": "gzip"},
    }
    with scratch() as home:
        sample = rig.sample(home / "sample", 10_000_000)
        for name, config in cases.items():
            results = []
            for _ in range(rig.rounds):
                with scratch() as target:
                    with rig.settlefs(target, config) as mount:
                        results.append(rig.write(sample, mount.path / "sink/a", 0, 1, "timed"))
                    found = run("sh", "-c", 'zcat -f "$@" | cksum', "-", *files_in(target))
                    require(found == checksum([sample]), name)
            print(
                f"  {name:20} p99 {spread([r[1] for r in results])}, longest {spread([r[2] for r in results])}"
            )
