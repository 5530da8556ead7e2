"""Real servers on loopback. Each ends with its test."""

import contextlib
import http.client
import itertools
import os
import socket
import subprocess
from pathlib import Path

import pytest
from harness import PROJECT, need_program, wait_for


# Below those that the kernel hands out, and apart for each process, so that no one takes one
# between here and its server's start.
PORTS = itertools.cycle(range(10000 + os.getpid() % 200 * 100, 10100 + os.getpid() % 200 * 100))


def free_ports(count):
    ports = []
    while len(ports) < count:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port := next(PORTS))):
            ports.append(port)
    return ports


def await_port(port, process):
    def listens():
        assert process.poll() is None, "the server has ended"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_for(listens, 120)


class Nginx:
    def __init__(self, fs, logging):
        (self.port,), settings = free_ports(1), fs.base / "nginx.conf"
        kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        settings.write_text(
            f"""daemon off; worker_processes 2; pid {fs.base}/nginx.pid; events {{}}
            http {{ {"".join(f"{kind}_temp_path {fs.base}/{kind};" for kind in kinds)} {logging}
                server {{ listen 127.0.0.1:{self.port} reuseport; return 204; }} }}"""
        )
        self.process = fs.spawn(need_program("nginx"), "-c", settings, "-e", "stderr")
        await_port(self.port, self.process)

    def get(self, path):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("GET", path)
            assert connection.getresponse().status == 204


def services():
    if "SETTLEFS_SERVICES" not in os.environ:
        pytest.skip("this is run by: scripts/with-services scripts/test -m services")
    return Path(os.environ["SETTLEFS_SERVICES"])


class Rsyslog:
    """Writes each line that comes to its port into each of some files, in their order."""

    def __init__(self, fs, *paths):
        program, (port,) = Path(need_program("rsyslogd")), free_ports(1)
        (modules,) = program.parents[1].glob("lib/*/rsyslog/imtcp.so")
        settings = fs.base / "rsyslog.conf"
        settings.write_text(
            f"""module(load="imtcp") input(type="imtcp" address="127.0.0.1" port="{port}")
            template(name="bare" type="string" string="%rawmsg%\\n")
            """
            + "".join(f'action(type="omfile" file="{path}" template="bare")\n' for path in paths)
        )
        words = ["-n", "-f", settings, "-i", fs.base / "rsyslog.pid", "-M", modules.parent]
        self.port, self.process = port, fs.spawn(program, *words)
        await_port(port, self.process)


class Log4j2:
    """Logs lines with one appender, given as XML and named f."""

    def __init__(self, fs, appender):
        jars = ":".join(
            str(services() / f"log4j2/usr/share/java/log4j-{p}.jar") for p in ("api", "core")
        )
        settings = fs.base / "log4j2.xml"
        settings.write_text(
            f"""<Configuration><Appenders>{appender}</Appenders>
            <Loggers><Root level="info"><AppenderRef ref="f"/></Root></Loggers></Configuration>"""
        )
        self.process = fs.spawn(
            *[need_program("java"), "-cp", jars, f"-Dlog4j2.configurationFile={settings}"],
            PROJECT / "tests/tools/LogLines.java",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )

    def log(self, line):
        self.process.stdin.write(line)
        assert self.process.stdout.readline() == b"logged\n"
