"""JSON routed by its time and a field, beside rsyslog."""

import json
import socket
import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timezone
from pathlib import Path

from report import compare, compare_with_release, measure
from rig import BLOCK, Rig, files_in, find, require, scratch, server, size_of, wait_for

BY_TIME_AND_HOST = {
    "sink.directory.template": "out/${YYYY()}-${MM()}-${DD()}T${hh()}/${record:value('/host')}",
    "sink.time.basis": "${record:value('/time')}",
    "sink.time.zone": "UTC",
    "sink.late.record.action": "accept",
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


def route_with_rsyslog(sample: Path, target: Path) -> float:
    program = Path(find("rsyslogd"))
    modules = next(program.parents[1].glob("lib/*/rsyslog"))
    with scratch() as home:
        (home / "conf").write_text(
            f"""module(load="imptcp") module(load="mmjsonparse")
            input(type="imptcp" path="{home}/socket")
            template(name="place" type="string" string="{target}/out/%$!time:1:13%/%$!host%/a")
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
            wait_for(lambda: size_of(target) >= sample.stat().st_size)
            return time.perf_counter() - started


def routed_json(rig: Rig) -> None:
    count = 600_000
    expected: dict[str, list[bytes]] = defaultdict(list)
    with scratch() as home:
        with open(home / "sample", "wb") as file:
            for directory, line in records(rig, count):
                file.write(line)
                expected[directory].append(line)

        def work(subject: str) -> float:
            with scratch() as target:
                if subject == "rsyslog":
                    seconds = route_with_rsyslog(home / "sample", target)
                else:
                    seconds = route_with_settlefs(rig, subject, home / "sample", target)
                found: dict[str, list[bytes]] = defaultdict(list)
                for path in files_in(target):
                    lines = path.read_bytes().splitlines(True)
                    # Its workers do not keep the order.
                    found[str(path.parent.relative_to(target))] += (
                        sorted(lines) if subject == "rsyslog" else lines
                    )
                require(found == expected, f"the routing of {subject}")
                return seconds

        title = "JSON routed by record time and one field of 8 values, records/s"
        times = measure(title, count, ["rsyslog", *rig.programs], rig.rounds, work)
        compare(times, "settlefs", "rsyslog", 7)
        compare_with_release(times)
