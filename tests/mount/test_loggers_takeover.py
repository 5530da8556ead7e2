"""Real loggers lose no line when the server is killed or replaced under them."""

import logging.handlers
import os
import signal
import socket

import pytest
from harness import FLAT, NOON, need_passthrough, need_program, run, wait_for
from servers import Log4j2, Nginx, Rsyslog

pytestmark = pytest.mark.passthrough

COUNT = 600
places = pytest.mark.parametrize("place", ["sink", "mirror"])


def log_path(fs, place):
    return fs.mount(FLAT, NOON).path / ("sink/app.log" if place == "sink" else "app.log")


def log_across_takeovers(fs, log):
    """Logs numbers without a pause, and returns the lines that must then be there."""
    for number in range(COUNT):
        if number == COUNT // 3:
            os.kill(fs.server_pid, 9)
        if number == 2 * COUNT // 3:
            restart = fs.spawn("settlefs", "restart", fs.path)
        log(number)
    assert restart.wait() == 0
    log(COUNT)
    assert fs.status()["restarts"] == 2
    return [b"/%d" % number for number in range(COUNT + 1)]


def lines_logged(fs):
    wait_for(lambda: b"".join(fs.files().values()).count(b"\n") > COUNT)
    fs.flush()
    (data,) = fs.files().values()
    return data.splitlines()


@places
def test_nginx(fs, place):
    nginx = Nginx(fs, f"log_format short '$uri'; access_log {log_path(fs, place)} short;")
    expected = log_across_takeovers(fs, lambda number: nginx.get(f"/{number}"))
    assert sorted(lines_logged(fs)) == sorted(expected)  # it has two workers


@places
@pytest.mark.parametrize("kind", ["FileHandler", "WatchedFileHandler", "RotatingFileHandler"])
def test_pythons_handlers(fs, place, kind, monkeypatch):
    options = {"maxBytes": 1 << 20} if kind == "RotatingFileHandler" else {}
    handler = getattr(logging.handlers, kind, logging.FileHandler)(log_path(fs, place), **options)
    monkeypatch.setattr(handler, "handleError", lambda record: pytest.fail(record.msg))
    expected = log_across_takeovers(
        fs, lambda n: handler.emit(logging.makeLogRecord({"msg": f"/{n}"}))
    )
    handler.close()
    assert lines_logged(fs) == expected


@places
def test_rsyslog(fs, place):
    rsyslog = Rsyslog(fs, log_path(fs, place))
    with socket.create_connection(("127.0.0.1", rsyslog.port)) as connection:
        expected = log_across_takeovers(fs, lambda number: connection.sendall(b"/%d\n" % number))
        assert lines_logged(fs) == expected


@pytest.mark.services
@places
def test_log4j2(fs, place):
    log4j2 = Log4j2(
        fs,
        f"""<File name="f" fileName="{log_path(fs, place)}" ignoreExceptions="false">
        <PatternLayout pattern="%m%n"/></File>""",
    )
    expected = log_across_takeovers(fs, lambda number: log4j2.log(b"/%d\n" % number))
    log4j2.process.communicate()
    assert lines_logged(fs) == expected


def test_nginx_on_a_journal_outlives_rotations_a_crash_and_an_unmount(fs):
    def rotate():
        run(need_program("logrotate"), "-f", "-s", fs.base / "rotations", settings)
        nginx.process.send_signal(signal.SIGUSR1)

    need_passthrough()
    log = log_path(fs, "sink")
    nginx = Nginx(fs, f"log_format short '$uri'; access_log {log} short;")
    settings = fs.base / "logrotate.conf"
    settings.write_text(f"{log} {{\n rotate 3\n create\n}}\n")
    upsets = [rotate, fs.crash, fs.remount, fs.unmount, fs.remount, fs.kill_server]
    for number in range(COUNT + 1):
        if number % 50 == 49 and upsets:
            upsets.pop(0)()
        nginx.get(f"/{number}")
    wait_for(lambda: b"".join(fs.files().values()).count(b"\n") > COUNT)
    lines = b"".join(fs.files("out").values()).splitlines()
    assert sorted(lines) == sorted(b"/%d" % number for number in range(COUNT + 1))
