"""JSON routed by its time and a field, beside rsyslog."""

import json
import shutil
import socket
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timezone
from pathlib import Path

from report import compare, limit, measure
from rig import BLOCK, Rig, files_in, find, require, scratch, server, size_of, wait_for, wake_ups

BY_TIME_AND_HOST = {
    "sink.directory.template": "out/${YYYY()}-${MM()}-${DD()}T${hh()}/${record:value('/host')}",
    "sink.time.basis": "${record:value('/time')}",
    "sink.time.zone": "UTC",
    "sink.late.record.action": "accept",
}
FOLLOWED = {
    "consumers": {"route": {"match": "logs/*.log", "consumer.sink": "web"}},
    "sinks": {"web": BY_TIME_AND_HOST},
}


def records(rig: Rig, count: int) -> Iterator[tuple[str, bytes]]:
    """Each behind the directory that it belongs in."""
    messages = [json.dumps(line) for line in rig.lines.decode(errors="replace").splitlines()]
    for number in range(count):
        moment = datetime.fromtimestamp(1773316800 + number / 100, timezone.utc)
        text, host = moment.isoformat(timespec="milliseconds"), f"web{number * 7 % 8}"
        message = messages[number % len(messages)]
        line = f'{{"time": "{text}", "host": "{host}", "message": {message}}}\n'
        yield f"out/{text[:13]}/{host}", line.encode()


def route_with_settlefs(rig: Rig, build: str, sample: Path, target: Path) -> float:
    with rig.settlefs(target, BY_TIME_AND_HOST, build) as mount:
        seconds = rig.write(sample, mount.path / "sink/a", BLOCK)[0]
        require(size_of(target / "out") == sample.stat().st_size, "all is routed by the close")
        return seconds


@contextmanager
def rsyslog(home: Path, source: str, target: Path) -> Iterator[None]:
    """`source` is the part of its configuration that says where records come from."""
    program = Path(find("rsyslogd"))
    modules = next(program.parents[1].glob("lib/*/rsyslog"))
    (home / "conf").write_text(
        f"""global(maxMessageSize="64k" parser.escapeControlCharactersOnReceive="off"
               workDirectory="{home}")
        module(load="mmjsonparse") {source}
        template(name="place" type="string" string="{target}/out/%$!time:1:13%/%$!host%/a")
        template(name="bare" type="string" string="%rawmsg%\\n")
        action(type="mmjsonparse" cookie="" useRawMsg="on")
        action(type="omfile" dynaFile="place" template="bare" dynaFileCacheSize="100"
               ioBufferSize="64k")"""
    )
    quietly = ["sh", "-c", 'exec "$@" 2> /dev/null', "-"]
    with server(*quietly, program, "-n", "-f", home / "conf", "-i", home / "pid", "-M", modules):
        yield


def route_with_rsyslog(sample: Path, target: Path) -> float:
    with scratch() as home:
        source = f'module(load="imptcp") input(type="imptcp" path="{home}/socket")'
        with rsyslog(home, source, target):
            with socket.socket(socket.AF_UNIX) as connection, open(sample, "rb") as file:
                wait_for(lambda: connection.connect_ex(str(home / "socket")) == 0)
                started = time.perf_counter()
                connection.sendfile(file)
            wait_for(lambda: size_of(target) >= sample.stat().st_size)
            return time.perf_counter() - started


def write_sample(rig: Rig, count: int, sample: Path) -> dict[str, list[bytes]]:
    """Returns the lines that each directory should get."""
    expected: dict[str, list[bytes]] = defaultdict(list)
    with open(sample, "wb") as file:
        for directory, line in records(rig, count):
            file.write(line)
            expected[directory].append(line)
    return expected


def check_routing(subject: str, target: Path, expected: dict[str, list[bytes]]) -> None:
    found: dict[str, list[bytes]] = defaultdict(list)
    for path in files_in(target / "out"):
        lines = path.read_bytes().splitlines(True)
        # Its workers do not keep the order.
        found[str(path.parent.relative_to(target))] += (
            sorted(lines) if subject == "rsyslog" else lines
        )
    require(found == expected, f"the routing of {subject}")


def routed_json(rig: Rig) -> None:
    count = 600_000
    with scratch() as home:
        expected = write_sample(rig, count, home / "sample")

        def work(subject: str) -> float:
            with scratch() as target:
                if subject == "rsyslog":
                    seconds = route_with_rsyslog(home / "sample", target)
                else:
                    seconds = route_with_settlefs(rig, subject, home / "sample", target)
                check_routing(subject, target, expected)
                return seconds

        title = "JSON routed by record time and one field of 8 values, records/s"
        times = measure(title, count, ["rsyslog", *rig.programs], rig.rounds, work)
        compare(times, "settlefs", "rsyslog", 7)
        compare(times, "nopassthrough", "rsyslog")


def follow(sample: Path, target: Path) -> float:
    """Once a first record shows that `target`/logs is watched, the sample becomes a log there."""
    (target / "logs/first.log").write_text('{"time": "2001-01-01T00:00:00Z", "host": "first"}\n')
    wait_for(lambda: size_of(target / "out") > 0)
    size = size_of(target / "out") + sample.stat().st_size
    started = time.perf_counter()
    (target / "logs/app.log").hardlink_to(sample)
    wait_for(lambda: size_of(target / "out") >= size)
    return time.perf_counter() - started


def followed_json(rig: Rig) -> None:
    count = 600_000
    with scratch() as home:
        sample = home / "sample"
        expected = write_sample(rig, count, sample)

        def work(subject: str) -> float:
            with scratch() as target, scratch() as own:
                (target / "logs").mkdir()
                source = (
                    f'module(load="imfile") input(type="imfile" tag="a" file="{target}/logs/*")'
                )
                if subject == "rsyslog":
                    with rsyslog(own, source, target):
                        seconds = follow(sample, target)
                else:
                    with rig.settlefs(target, FOLLOWED):
                        seconds = follow(sample, target)
                shutil.rmtree(target / "out/2001-01-01T00")
                check_routing(subject, target, expected)
                return seconds

        title = "the same JSON followed from a log, beside imfile, records/s"
        times = measure(title, count, ["rsyslog", "settlefs"], rig.rounds, work)
        compare(times, "settlefs", "rsyslog", 5)
    idle_logs(rig, 1000)


def idle_logs(rig: Rig, count: int) -> None:
    print(f"\n{count:,} followed logs, idle for 10 s")
    with scratch() as target:
        (target / "logs").mkdir()
        for number, (_, line) in enumerate(records(rig, count)):
            (target / f"logs/app{number}x.log").write_bytes(line)
        with rig.settlefs(target, FOLLOWED) as mount:
            mount.flush()
            status = mount.status()
            require(status["records"] == count, "a record of each log")
            require(status["consumers"]["route"]["followed_files"] == count, "all are followed")
            time.sleep(6)
            before = wake_ups(status)
            time.sleep(10)
            limit("wake-ups", wake_ups(status) - before, 0)
