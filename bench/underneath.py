"""Loggers that write into the sink underneath, beside a mount with no passthrough."""

import time
from collections.abc import Callable

from loggers import SHORT_ROUNDS, serve_requests
from report import Times, compare, measure, show
from rig import Rig, files_in, require, scratch
from writes import checksum

SUBJECT = "nopassthrough underneath"


def both_ways(
    title: str, amount: int, rounds: int, target: float, work: Callable[[str], tuple[float, float]]
) -> None:
    """`work` gives the logger's seconds, and those until all is in the output. Underneath, that
    includes syncing both files, which the bare logger never does."""
    settled: Times = {"bare": [], SUBJECT: []}

    def loggers_seconds(subject: str) -> float:
        own, whole = work(subject)
        settled[subject].append(whole)
        return own

    compare(measure(title, amount, settled, rounds, loggers_seconds), SUBJECT, "bare", target)
    compare(show("the same until all is routed", amount, settled), SUBJECT, "bare", target)


def underneath(rig: Rig) -> None:
    repeats = 150
    with scratch() as home:
        sample = rig.sample(home / "sample", repeats * len(rig.lines))

        def write_lines(subject: str) -> tuple[float, float]:
            with rig.log_directory(subject) as logs:
                seconds = rig.write(sample, logs.path / "a", 0)[0]
                ended = time.perf_counter()
                logs.settle()
                rest = time.perf_counter() - ended
                require(checksum(files_in(logs.output)) == checksum([sample]), subject)
                return seconds, seconds + rest

        count = repeats * rig.lines.count(b"\n")
        both_ways("one line per write, lines/s", count, rig.rounds, 0.7, write_lines)
    title = "nginx under wrk on loopback, with an access log, requests/s"
    both_ways(title, 1, SHORT_ROUNDS * rig.rounds, 0.95, lambda name: serve_requests(rig, name))
