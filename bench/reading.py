"""settlefs cat: a range and a whole log beside rg and zcat, many logs merged, and following."""

import random
import re
import subprocess
import time
from datetime import datetime, timedelta, timezone
from pathlib import Path

from packing import NUMBER
from report import compare, limit, measure
from rig import BLOCK, Rig, find, require, run, scratch, timed

DAY = datetime(2026, 3, 11, tzinfo=timezone.utc)
QUARTER = "--since 2026-03-11T14:05Z --until 2026-03-11T14:20Z"
QUARTER_PATTERN = "'^2026-03-11T14:(0[5-9]|1[0-9])'"


def write_day(rig: Rig, path: Path, size: int, seed: int = 1) -> None:
    """Real lines, each behind a time that rises through one day. Repeats would pack to nothing, so
    each round of them has other digits in its long numbers."""
    chance = random.Random(seed)
    pieces = re.split(b"(" + NUMBER.pattern + b")", rig.lines)
    count = size // (len(rig.lines) // rig.lines.count(b"\n") + 21) + 1
    stamps = [f"{DAY + timedelta(seconds=n):%Y-%m-%dT%H:%M:%SZ} ".encode() for n in range(86400)]
    with open(path, "wb") as file:
        done = 0
        while done < count:
            table = bytes.maketrans(b"0123456789", bytes(chance.sample(b"0123456789", 10)))
            pieces[1::2] = [number.translate(table) for number in pieces[1::2]]
            lines = b"".join(pieces).splitlines(True)[: count - done]
            file.writelines(
                stamps[(done + at) * 86400 // count] + line for at, line in enumerate(lines)
            )
            done += len(lines)


def race(rig: Rig, title: str, size: int, commands: dict[str, str], target: float) -> None:
    """The first is the peer. Each must print the same."""
    sums = {timed(f"{command} | cksum", Path("/"))[1] for command in commands.values()}
    require(len(sums) == 1 and int(sums.pop().split()[1]) > size / 200, title)

    def work(subject: str) -> float:
        return timed(f"{commands[subject]} | cat > /dev/null", Path("/"))[0]

    times = measure(f"{title}, MB of the log per second", size / 1e6, commands, rig.rounds, work)
    compare(times, "settlefs", next(iter(commands)), target)


def ranges(rig: Rig) -> None:
    cat, rg = f"{rig.programs['settlefs']} cat", f"{find('rg')} -zIN {QUARTER_PATTERN}"
    with scratch() as home, scratch() as source:
        log = home / "app.log"
        write_day(rig, log, 410 * 10**6)
        size = log.stat().st_size
        with rig.settlefs(source, {"sink.compression": "gzip"}) as mount:
            run("dd", f"if={log}", f"of={mount.path}/sink/app.log", f"bs={BLOCK}", "status=none")
            mount.flush()
            own = {
                "rg -z": f"{rg} --sort path {source}/out",
                "settlefs": f"{cat} {QUARTER} {mount.path}/sink/app.log",
            }
            race(rig, "a quarter of an hour, from what settlefs compressed", size, own, 20)
        timed("mv app.log app.log.1; gzip app.log.1; touch app.log", home)
        one = {"rg -z": f"{rg} {log}.1.gz", "settlefs": f"{cat} {QUARTER} {log}"}
        race(rig, "the same from one .gz of logrotate's", size, one, 1)
        whole = {"zcat -f": f"zcat -f {log}.1.gz {log}", "settlefs": f"{cat} {log}"}
        race(rig, "all of that log", size, whole, 1)


def peak_of_merge(rig: Rig, size: int) -> float:
    """Each of the 100 logs has a compressed file and a plain one, of `size` together."""
    with scratch() as home, scratch() as logs:
        write_day(rig, home / "day", size)
        timed("split -dn l/2 day; gzip -1 x00; touch x01", home)
        for number in range(100):
            (logs / f"host{number}").mkdir()
            timed(f"cp -p x00.gz {logs}/host{number}/app.log.1.gz", home)
            timed(f"cp -p x01 {logs}/host{number}/app.log", home)
        child = subprocess.Popen([rig.programs["settlefs"], "cat", logs], stdout=subprocess.PIPE)
        assert child.stdout
        printed, last, peak = 0, b"", 0
        while lines := child.stdout.readlines(1 << 22):
            times = [last, *(line[:20] for line in lines)]
            require(times == sorted(times), "the order of merged logs")
            printed, last = printed + sum(map(len, lines)), times[-1]
            # What a child has used counts the pages that it had from Python, so this asks the kernel.
            status = Path(f"/proc/{child.pid}/status").read_text()
            peak = max([peak, *map(int, re.findall(r"VmHWM:\s*(\d+)", status))])
        require(child.wait() == 0 and printed == 100 * (home / "day").stat().st_size, "a merge")
        return peak * 1024 / 1e6


def merging(rig: Rig) -> None:
    print("\n100 logs merged, peak memory")
    small, large = (peak_of_merge(rig, size) for size in (420_000, 4_200_000))
    limit("of 42 MB, in MB", small, 100)
    limit("of 420 MB, in MB", large, 100)
    limit("the second against the first", large / small, 1.2)


def switches(pid: int) -> int:
    return sum(map(int, re.findall(r"switches:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())))


def follow(rig: Rig, title: str, log: Path, rotates: bool) -> None:
    """A thousand lines, each written a few milliseconds after the last has shown."""
    print(f"\ncat -f {title}")
    chance = random.Random(1)
    file = open(log, "ab", buffering=0)
    words = [str(rig.programs["settlefs"]), "cat", "-f", str(log)]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as child:
        assert child.stdout
        try:
            delays = []
            for number, line in enumerate(rig.lines.splitlines(True)[:1001]):
                if rotates and number % 50 == 49:
                    log.rename(f"{log}-2026-03-{number // 50 + 1:02}")
                    file.close()
                    file = open(log, "ab", buffering=0)
                started = time.perf_counter()
                file.write(line)
                require(child.stdout.readline() == line, "a followed line")
                delays.append(time.perf_counter() - started)
                time.sleep(chance.uniform(0, 0.01))
            limit("p99 delay, ms", sorted(delays[1:])[989] * 1000, 100)
            time.sleep(2)
            before = switches(child.pid)
            time.sleep(5)
            limit("wake-ups in 5 idle seconds", switches(child.pid) - before, 0)
        finally:
            child.terminate()
            file.close()


def live(rig: Rig) -> None:
    with scratch() as source:
        follow(rig, "on a log that is rotated every 50 lines", source / "app.log", True)
    with scratch() as source, rig.settlefs(source, {"sink.max.records": 50}) as mount:
        follow(rig, "on the sink, whose files close every 50", mount.path / "sink/app.log", False)
