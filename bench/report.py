"""Runs subjects in turn, and prints their rates and ratios."""

import os
from collections.abc import Callable, Iterable
from statistics import median

from rig import PEERS

Times = dict[str, list[float]]
BEST_PEER = "the best FUSE peer"
TENFOLD = 12  # how many times as long ten times the work may take


def spread(values: list[float]) -> str:
    digits = 0 if median(values) >= 100 else 2
    return f"{median(values):,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


def measure(
    title: str, amount: float, subjects: Iterable[str], rounds: int, work: Callable[[str], float]
) -> Times:
    """`work` gives the seconds that a subject took for `amount`. Subjects take turns, so that a
    slow moment of the machine falls on all of them."""
    times: Times = {subject: [] for subject in subjects}
    for _ in range(rounds):
        for subject, found in times.items():
            os.sync()
            found.append(work(subject))
    return show(title, amount, times)


def show(title: str, amount: float, times: Times) -> Times:
    """Returns them with the best peer's, if there are peers."""
    print(f"\n{title}")
    for subject, found in times.items():
        print(f"  {subject:32} {spread([amount / seconds for seconds in found])}", flush=True)
    peers = [times[peer] for peer in PEERS if peer in times]
    return {**times, BEST_PEER: min(peers, key=median)} if peers else times


def compare(times: Times, subject: str, other: str, target: float | None = None) -> None:
    """How many times as fast `subject` is, round by round."""
    if subject in times and other in times:
        ratios = [theirs / ours for ours, theirs in zip(times[subject], times[other])]
        verdict = "met" if median(ratios) >= (target or 0) else "MISSED"
        ending = f"; target {target:.2f}, {verdict}" if target else ""
        print(f"  {subject} / {other}: {spread(ratios)}{ending}")


def limit(what: str, value: float, most: float) -> None:
    print(
        f"  {what}: {value:,.1f}; at most {most:g}, {'met' if value <= most else 'MISSED'}",
        flush=True,
    )
