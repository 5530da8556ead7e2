"""Processor time from the sink to a delivered, digested archive, beside the compressor alone."""

import os
import random
import re
import resource
import time
from pathlib import Path
from statistics import median

from report import Times, compare, measure
from rig import BLOCK, Mount, Rig, find, require, run, scratch, timed, wait_for

SIZE = 10**8
TARGETS = {"gzip": ("gzip -6", 1 / 0.6), "zstd": ("zstd -3", 1 / 2.5)}
CLOCK = re.compile(rb"\d\d:\d\d:\d\d")
NUMBER = re.compile(rb"(?<![\d:])(?!(?:19|20)\d\d\b)\d{4,}(?![\d:])")


def write_varied(lines: bytes, path: Path) -> None:
    """Repeats would pack to nothing, so each round has a later clock and other long numbers."""
    chance = random.Random(1)
    others: dict[bytes, bytes] = {}

    def other(number: re.Match[bytes]) -> bytes:
        if number[0] not in others:
            others[number[0]] = bytes(chance.choices(b"0123456789", k=len(number[0])))
        return others[number[0]]

    with open(path, "wb") as file:
        while file.tell() < SIZE:
            others.clear()
            pieces = CLOCK.split(NUMBER.sub(other, lines))
            second = file.tell() / SIZE * 86000
            for piece in pieces[:-1]:
                second += chance.expovariate(SIZE / 86000 * len(pieces) / len(lines))
                file.write(piece + time.strftime("%H:%M:%S", time.gmtime(second)).encode())
            file.write(pieces[-1])


def seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def seconds_of(pid: int) -> float:
    """With those of its children that have ended."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def deliver(mount: Mount, store: Path, name: str) -> Path:
    mount.flush()
    wait_for(lambda: list(store.rglob(name)), 0.02)
    mount.flush()
    (path,) = store.rglob(name)
    return path


def land(rig: Rig, kind: str, log: Path, archive: Path) -> float:
    """Counts the keeper, the server and the writer, on a mount that has already delivered a file."""
    with scratch() as source, scratch() as store:
        config = {
            "sink.compression": kind,
            "consumers": {"archive": {"consumer.destination": f"rclone::local:{store}"}},
        }
        with rig.settlefs(source, config) as mount:
            status = mount.status()
            pids = status["pid"], status["server_pid"]
            (mount.path / "sink/first.log").write_text("a line\n")
            deliver(mount, store, "first_*")
            before = sum(map(seconds_of, pids)) + seconds_of_children()
            run("dd", f"if={log}", f"of={mount.path}/sink/a.log", f"bs={BLOCK}", "status=none")
            writer = seconds_of_children()
            delivered = deliver(mount, store, "a_*")
            seconds = sum(map(seconds_of, pids)) + writer - before
            (made,) = source.glob("out/**/a_*")
            digest = os.getxattr(mount.path / made.relative_to(source), "user.completion.sha256")
        require(digest.decode() == run("sha256sum", log).split()[0], "the digest")
        run("cp", delivered, archive)
        return seconds


def compare_with_program(rig: Rig, kind: str, log: Path) -> None:
    program, target = TARGETS[kind]
    sizes: Times = {program: [], "settlefs": []}
    archive = log.with_name("archive")
    find(kind)

    def work(subject: str) -> float:
        if subject == "settlefs":
            seconds = land(rig, kind, log, archive)
        else:
            before = seconds_of_children()
            timed(f"{program} < {log} > {archive}", log.parent)
            seconds = seconds_of_children() - before
        timed(f"{kind} -dc < {archive} | cmp - {log}", log.parent)
        sizes[subject].append(archive.stat().st_size)
        return seconds

    title = f"from the sink to a delivered {kind} file, MB per processor second"
    times = measure(title, log.stat().st_size / 1e6, sizes, rig.rounds, work)
    compare(times, "settlefs", program, target)
    ours, theirs = median(sizes["settlefs"]), median(sizes[program])
    verdict = "" if kind != "gzip" else f"; at most 1, {'met' if ours <= theirs else 'MISSED'}"
    print(f"  size: {ours / 1e6:.2f} MB, {ours / theirs:.3f} of {program}{verdict}")


def compression(rig: Rig) -> None:
    with scratch() as home:
        write_varied(rig.lines, home / "a.log")
        for kind in TARGETS:
            compare_with_program(rig, kind, home / "a.log")
