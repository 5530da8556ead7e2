"""Unmodified programs that write into the sink, each checked byte for byte."""

import logging.handlers
import os
import random
import signal
import socket

import pytest
from harness import FLAT, NOON, need_program, wait_for
from servers import Nginx, Rsyslog

pytestmark = pytest.mark.passthrough

TEXT = b"".join(b"line %d \xff\r\n" % n for n in range(40000)) + b"no line end"
BINARY = b"\0" + random.Random(1).randbytes(3 << 20)


@pytest.mark.parametrize(
    "data, name", [(TEXT, "out/a_*.dat"), (BINARY, "out/a.dat")], ids=["text", "binary"]
)
@pytest.mark.parametrize(
    "command",
    [
        "cat ../a.dat > sink/a.dat",
        "cat ../a.dat >> sink/a.dat",
        "tee -a sink/a.dat < ../a.dat > /dev/null",
        "cp -p ../a.dat sink/",
        "mv ../a.dat sink/",
        "mv ../a.dat .; mv a.dat sink/",
        "rsync -a ../a.dat sink/",
        "rclone copy ../a.dat sink/",
    ],
)
def test_copying_programs(fs, command, data, name):
    need_program(command.split()[0])
    fs.put("../a.dat", data).chmod(0o640)
    assert fs.mount(FLAT).shell(command).stderr == ""
    fs.flush()
    assert [(found, content == data) for found, content in fs.output()] == [(name, True)]
    if command.startswith(("cp", "mv", "rsync")):
        assert (fs.source / next(iter(fs.files()))).stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("kind", ["rotating", "watched"])
def test_pythons_log_handlers(fs, kind):
    path = fs.mount(FLAT).sink / "app.log"
    if kind == "rotating":
        handler = logging.handlers.RotatingFileHandler(path, maxBytes=500, backupCount=2)
    else:
        handler = logging.handlers.WatchedFileHandler(path)
    for number in range(300):
        handler.emit(logging.makeLogRecord({"msg": f"message {number}"}))
        if kind == "watched" and number % 100 == 50:
            path.rename(fs.sink / "app.log.1")
    handler.close()
    assert "app.log.1" in os.listdir(fs.sink)
    fs.flush()
    assert fs.output() == [("out/app_*.log", b"".join(b"message %d\n" % n for n in range(300)))]


def test_rsyslog(fs):
    rsyslog = Rsyslog(fs, fs.mount(FLAT).sink / "syslog")
    lines = [b"<14>Mar 12 12:00:00 host app: message %d\n" % n for n in range(4000)]
    with socket.create_connection(("127.0.0.1", rsyslog.port)) as connection:
        for count in (2000, 4000):
            connection.sendall(b"".join(lines[count - 2000 : count]))
            fs.wait_for_records(count)
            rsyslog.process.send_signal(signal.SIGHUP)
    fs.flush()
    assert fs.output() == [("out/syslog_*", b"".join(lines))]


def test_nginx_with_two_workers_and_a_reopen(fs):
    fs.mount(FLAT, NOON)
    nginx = Nginx(fs, f"log_format short '$pid $uri'; access_log {fs.sink}/access.log short;")
    for number in range(400):
        nginx.get(f"/{number}")
        if number == 200:
            (fs.sink / "access.log").rename(fs.sink / "access.log.1")
            nginx.process.send_signal(signal.SIGUSR1)
            wait_for((fs.sink / "access.log").exists)
    fs.wait_for_records(400)
    fs.flush()
    lines = [line.split() for data in fs.files().values() for line in data.splitlines()]
    assert len({worker for worker, _ in lines}) == 2
    assert sorted(path for _, path in lines) == sorted(b"/%d" % n for n in range(400))
    assert all(name.startswith("out/access_") for name in fs.files())
