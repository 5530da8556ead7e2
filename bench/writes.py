"""Writing, into the mirror and into the sink, beside the programs that it replaces."""

import json
import socket
import time
from collections import Counter
from datetime import datetime, timezone
from pathlib import Path

from report import BEST_PEER, compare, measure, spread
from rig import BLOCK, PEERS, Rig, files_in, find, require, run, scratch, server, timed, wait_for

PIPES = {
    "cronolog": "cronolog %Y-%m-%d-%H/app.log",
    "rotatelogs": "rotatelogs app.%Y-%m-%d-%H 3600",
}


def checksum(paths: list[Path]) -> str:
    return run("sh", "-c", 'cat "$@" | cksum', "-", *paths)


def append(rig: Rig, subject: str, sample: Path, size: int) -> float:
    with scratch() as target:
        if subject in PIPES:
            # cronolog ends with status 3.
            script = f"{rig.load} {sample} - {size} 1 2> /dev/null | {PIPES[subject]} || [ $? = 3 ]"
            seconds = timed(script, target)[0]
        else:
            with rig.mirror(subject.removesuffix(" sink"), target, {}) as point:
                seconds = rig.write(sample, point / ("sink/a" if "sink" in subject else "a"), size)[
                    0
                ]
        require(checksum(files_in(target)) == checksum([sample]), f"the output of {subject}")
        return seconds


def lines(rig: Rig) -> None:
    with scratch() as home:
        sample = rig.sample(home / "sample", 20_000_000)
        subjects = [
            "bare",
            *PEERS,
            *PIPES,
            *rig.programs,
            *(f"{build} sink" for build in rig.programs),
        ]
        count = sample.read_bytes().count(b"\n")
        times = measure(
            "one line per write, lines/s",
            count,
            subjects,
            rig.rounds,
            lambda name: append(rig, name, sample, 0),
        )
        compare(times, "settlefs", BEST_PEER, 1.2)
        compare(times, "settlefs sink", BEST_PEER, 1.5)
        compare(times, "passthrough", "bare", 0.8)
        compare(times, "passthrough sink", "bare", 0.7)


def blocks(rig: Rig) -> None:
    with scratch() as home:
        sample = rig.sample(home / "sample", 500_000_000)
        megabytes, subjects = sample.stat().st_size / 1e6, ["bare", *PIPES, "settlefs sink"]
        times = measure(
            "64 KiB writes, MB/s",
            megabytes,
            subjects,
            rig.rounds,
            lambda name: append(rig, name, sample, BLOCK),
        )
        compare(times, "settlefs sink", "cronolog", 1.0)


def route_with_settlefs(rig: Rig, sample: Path, target: Path) -> float:
    config = {
        "sink.directory.template": "${YYYY()}-${MM()}-${DD()}T${hh()}/${record:value('/host')}",
        "sink.time.basis": "${record:value('/time')}",
        "sink.time.zone": "UTC",
        "sink.late.record.action": "accept",
    }
    with rig.settlefs(target, config) as mount:
        return rig.write(sample, mount.path / "sink/a", BLOCK)[0]


def route_with_rsyslog(sample: Path, target: Path) -> float:
    program = Path(find("rsyslogd"))
    modules = next(program.parents[1].glob("lib/*/rsyslog"))
    with scratch() as home:
        (home / "conf").write_text(
            f"""module(load="imptcp") module(load="mmjsonparse")
            input(type="imptcp" path="{home}/socket")
            template(name="place" type="string" string="{target}/%$!time:1:13%/%$!host%/a")
            template(name="bare" type="string" string="%rawmsg%\\n")
            global(maxMessageSize="64k" parser.escapeControlCharactersOnReceive="off")
            action(type="mmjsonparse" cookie="" useRawMsg="on")
            action(type="omfile" dynaFile="place" template="bare" dynaFileCacheSize="100"
                   ioBufferSize="64k")"""
        )
        quietly = ["sh", "-c", 'exec "$@" 2> /dev/null', "-"]
        with server(
            *quietly, program, "-n", "-f", home / "conf", "-i", home / "pid", "-M", modules
        ):
            with socket.socket(socket.AF_UNIX) as connection, open(sample, "rb") as file:
                wait_for(lambda: connection.connect_ex(str(home / "socket")) == 0)
                started = time.perf_counter()
                connection.sendfile(file)
            wait_for(
                lambda: sum(path.stat().st_size for path in files_in(target))
                >= sample.stat().st_size
            )
            return time.perf_counter() - started


def routed_json(rig: Rig) -> None:
    count, messages = 1_000_000, rig.lines.decode(errors="replace").splitlines()
    expected: Counter[str] = Counter()
    with scratch() as home:
        with open(home / "sample", "w") as file:
            for number in range(count):
                moment = datetime.fromtimestamp(1773316800 + number / 100, timezone.utc)
                text, host = moment.isoformat(timespec="milliseconds"), f"web{number * 7 % 8}"
                print(
                    json.dumps(
                        {"time": text, "host": host, "message": messages[number % len(messages)]}
                    ),
                    file=file,
                )
                expected[f"{text[:13]}/{host}"] += 1

        def work(subject: str) -> float:
            with scratch() as target:
                if subject == "rsyslog":
                    seconds = route_with_rsyslog(home / "sample", target)
                else:
                    seconds = route_with_settlefs(rig, home / "sample", target)
                found = {
                    str(path.parent.relative_to(target)): path.read_bytes().count(b"\n")
                    for path in files_in(target)
                }
                require(found == expected, f"the routing of {subject}")
                return seconds

        title = "JSON routed by record time and one field of 8 values, records/s"
        times = measure(title, count, ["rsyslog", "settlefs"], rig.rounds, work)
        compare(times, "settlefs", "rsyslog", 2)
        compare({**times, "1 M records/s": [1.0] * rig.rounds}, "settlefs", "1 M records/s", 1)


def latency(rig: Rig) -> None:
    print("\none line per write into the sink, microseconds for a write")
    closing = {"sink.max.file.size": "1MiB"}
    cases: dict[str, dict[str, str]] = {
        "one file": {},
        "a new file each MiB": closing,
        "and gzip": {**closing, "sink.compression": "gzip"},
    }
    with scratch() as home:
        sample = rig.sample(home / "sample", 20_000_000)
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
