"""Real programs that log: a shell, and nginx under load."""

import re
import socket
import time
from collections import defaultdict
from pathlib import Path

from report import compare, measure
from rig import Rig, find, require, run, scratch, server, timed, wait_for

CONNECTIONS = 16
SHORT_ROUNDS = 3  # in place of each, since these targets are closer than a machine is steady
# The usual format, behind two numbers that show a line lost or doubled.
LOG_FORMAT = (
    "$connection $connection_requests $remote_addr - $remote_user [$time_local] "
    '"$request" $status $body_bytes_sent "$http_referer" "$http_user_agent"'
)
LOG_LINE = re.compile(rb'(\d+) (\d+) 127.0.0.1 - - \[[^]]+] "GET / HTTP/1.1" 200 3 "-" "-"\n')


def echo_loop(rig: Rig) -> None:
    count = 3000

    def work(subject: str) -> float:
        with rig.log_directory(subject) as logs:
            seconds = timed(f"for i in {{1..{count}}}; do echo $i >> f; done", logs.path)[0]
            expected = b"".join(b"%d\n" % number for number in range(1, count + 1))
            require(logs.read() == expected, f"the lines of {subject}")
            return seconds

    title = "a shell loop of echo x >> f, lines/s"
    times = measure(title, count, ["bare", *rig.sinks()], SHORT_ROUNDS * rig.rounds, work)
    compare(times, "settlefs sink", "bare")
    compare(times, "nopassthrough sink", "bare")


def configure_nginx(home: Path, log: Path) -> int:
    """Returns the port."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port: int = unused.getsockname()[1]
    kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    (home / "conf").write_text(
        f"""daemon off; worker_processes 2; pid {home}/pid; events {{}}
        http {{ {"".join(f"{kind}_temp_path {home}/{kind};" for kind in kinds)}
            log_format numbered '{LOG_FORMAT}'; access_log {log} numbered;
            server {{ listen 127.0.0.1:{port} reuseport; return 200 "ok\\n"; }} }}"""
    )
    return port


def listens(port: int) -> bool:
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) == 0


def check_access_log(log: bytes, answered: int) -> None:
    requests = defaultdict(list)
    lines = log.splitlines(True)
    for line in lines:
        if not (match := LOG_LINE.fullmatch(line)):
            raise SystemExit(f"wrong result: nginx did not log {line!r}")
        requests[match[1]].append(int(match[2]))
    # wrk does not count the requests that are under way when it stops.
    require(answered <= len(lines) <= answered + CONNECTIONS, "a line for each request")
    in_order = (found == list(range(1, len(found) + 1)) for found in requests.values())
    require(all(in_order), "each connection's lines, once and in order")


def serve_requests(rig: Rig, subject: str) -> tuple[float, float]:
    """Seconds for a request: until it is answered, and until its line is in the output."""
    with scratch() as home, rig.log_directory(subject) as logs:
        port = configure_nginx(home, logs.path / "access.log")
        with server(find("nginx"), "-c", home / "conf", "-e", "stderr"):
            wait_for(lambda: listens(port))
            started = time.perf_counter()
            report = run(
                find("wrk"), "-t1", f"-c{CONNECTIONS}", "-d1s", f"http://127.0.0.1:{port}/"
            )
            served = time.perf_counter() - started
            logs.settle()
            settled = time.perf_counter() - started
        answered = int(re.findall(r"(\d+) requests in", report)[0])
        logs.settle()
        check_access_log(logs.read(), answered)
        return served / answered, settled / answered


def nginx(rig: Rig) -> None:
    def seconds_for_a_request(subject: str) -> float:
        return serve_requests(rig, subject)[1]

    title = "nginx under wrk on loopback, with an access log, requests/s"
    times = measure(
        title, 1, ["bare", *rig.sinks()], SHORT_ROUNDS * rig.rounds, seconds_for_a_request
    )
    compare(times, "settlefs sink", "bare", 0.95)
    compare(times, "nopassthrough sink", "bare")
