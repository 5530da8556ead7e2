"""Loggers that tests can run on any directory: real programs, and imitations of others.

    logger = LOGGERS["svlogd"](fs, directory, built)
    logger.run(rotations=2)     # starts it, logs numbered lines around each rotation, and stops it
    logger.run(rotations=1)     # a restart

`built` is a folder that build_programs has filled; imitations need none.
"""

import collections
import datetime
import fcntl
import functools
import gzip
import logging.handlers
import os
import re
import select
import signal
import socket
import subprocess
import termios
import time
from pathlib import Path

from harness import PATIENCE, PROJECT, need_program, run, wait_for
from servers import Nginx, Rsyslog, services

SOURCES = PROJECT / "tests/tools/loggers"
LIMIT = 4096  # bytes, for those that rotate by size
BATCH = 20  # lines between rotations, which are more than LIMIT
PADDING = "x" * 200
LINE = re.compile(rb"/([\w-]+)/(\d+)/%s/" % PADDING.encode())


def unpacked(data):
    return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data


def lines_in(data):
    """Counts each (logger's name, number) in the bytes of a file."""
    found = LINE.findall(unpacked(data))
    return collections.Counter((name.decode(), int(number)) for name, number in found)


def installed(path):
    return services() / "loggers/usr" / path


def libraries():
    return next(installed("lib").glob("*-linux-gnu*"))


def jars():
    log4j2 = [services() / f"log4j2/usr/share/java/log4j-{part}.jar" for part in ("api", "core")]
    others = ["slf4j-api", "logback-core", "logback-classic"]
    return ":".join(map(str, log4j2 + [installed(f"share/java/{jar}.jar") for jar in others]))


def build_programs(folder):
    run(need_program("javac"), "-proc:none", "-cp", jars(), "-d", folder, SOURCES / "Log.java")
    run(
        *[need_program("g++"), SOURCES / "spdlog.cpp", "-o", folder / "spdlog"],
        *["-DSPDLOG_COMPILED_LIB", "-DSPDLOG_FMT_EXTERNAL", "-I", installed("include")],
        *["-L", libraries(), "-lspdlog", "-lfmt"],
    )


class Logger:
    """A subclass has start(), write(line) and stop(), and rotate() unless size does that."""

    live = "app.log"  # a glob; of several files, the live one has the highest numbers
    rotates = True
    timed = False  # it rotates, or names its files, by the second
    own_text = False  # it adds words to the lines that it is given

    def __init__(self, name, fs, directory, built=None, **settings):
        self.name, self.fs, self.directory, self.built = name, fs, directory, built
        self.__dict__.update(settings)
        self.count = 0  # lines so far
        self.base = fs.base / "loggers" / name  # for its settings, outside the source
        self.base.mkdir(parents=True)
        self.stderr = self.base / "stderr"
        self.stderr.touch()

    path = property(lambda self: self.directory / self.live)

    def run(self, rotations):
        self.directory.mkdir(exist_ok=True)
        self.start()
        self.write_batch()
        for _ in range(rotations):
            if self.timed:
                time.sleep(1.05 - time.time() % 1)
            self.rotate()
            self.write_batch()
        self.stop()
        assert self.stderr.read_text() == ""

    def write_batch(self):
        for _ in range(BATCH):
            self.write(f"/{self.name}/{self.count}/{PADDING}/\n".encode())
            self.count += 1

    def rotate(self):
        pass

    def live_file(self, directory):
        """Looks in `directory`, which may be the source's side of its own."""
        files = [path for path in directory.glob(self.live) if not path.is_symlink()]
        return max(files, key=lambda p: [*map(int, re.findall(r"\d+", str(p)))], default=None)

    def spawn(self, *words, **options):
        with open(self.stderr, "ab") as stderr:
            return self.fs.spawn(*words, stderr=stderr, **options)

    def call(self, *words):
        assert self.spawn(*words).wait(PATIENCE) == 0

    def expand(self, text):
        return str(text).replace("DIR", str(self.directory)).replace("BASE", str(self.base))

    def logrotate(self, directives):
        settings = self.base / "logrotate.conf"
        settings.write_text("\n".join([f"{self.path} {{", "rotate 50", *directives, "}\n"]))
        self.call(need_program("logrotate"), "-f", "-s", self.base / "rotations", settings)


class Rotated(Logger):
    """A program that appends to a file, which logrotate rotates by `directives`."""

    directives = ()

    def start(self):
        self.file = self.fs.open(self.path)

    def write(self, line):
        assert self.file.write(line) == len(line)

    def stop(self):
        self.file.close()

    def reopen(self):
        self.file.close()
        self.start()

    def rotate(self):
        self.logrotate(self.directives)
        if "copytruncate" not in self.directives:
            self.reopen()


class Savelog(Rotated):
    def rotate(self):
        self.call(need_program("savelog"), "-q", "-p", "-c", 50, self.path)
        self.reopen()


class Piped(Logger):
    """A program that logs its standard input: `words`, with DIR for the directory."""

    rotation_signal = None
    status = 0  # at the end of its input

    def command(self):
        return [installed("bin") / self.words[0], *self.words[1:]]

    def start(self):
        self.process = self.spawn(
            *map(self.expand, self.command()),
            env={
                "LD_LIBRARY_PATH": libraries(),
                "NODE_PATH": services() / "node-loggers/node_modules",
            },
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        self.fs.opened += [self.process.stdin, self.process.stdout]

    def write(self, line):
        self.process.stdin.write(line)
        self.await_line()

    def await_line(self):
        def taken():
            assert self.process.poll() is None, "it has ended"
            return not any(fcntl.ioctl(self.process.stdin, termios.FIONREAD, bytes(4)))

        wait_for(taken)

    def rotate(self):
        if self.rotation_signal:
            self.process.send_signal(self.rotation_signal)

    def stop(self):
        assert self.process.communicate(timeout=PATIENCE)[0] == b""
        assert self.process.returncode == self.status


class Library(Piped):
    """A program of tests/tools/loggers, which answers each line."""

    def command(self):
        return [need_program(self.words[0]), *self.words[1:]]

    def await_line(self):
        answers = select.poll()
        answers.register(self.process.stdout, select.POLLIN)
        assert answers.poll(2000 * PATIENCE), "it does not answer"
        assert (answer := self.process.stdout.readline()) == b"logged\n", answer


class Spdlog(Library):
    def command(self):
        return [self.built / "spdlog", self.path]


class Node(Library):
    def command(self):
        return [need_program("node"), SOURCES / "log.js", self.name, "DIR"]


class Java(Library):
    """`option` tells the JVM of the file BASE/settings.xml, which holds `settings`."""

    settings = ""

    def command(self):
        (self.base / "settings.xml").write_text(self.expand(self.settings))
        quick = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xmx64m"]
        # log4j2 needs these to unmap a file.
        opens = [f"--add-opens=java.base/{p}=ALL-UNNAMED" for p in ("java.nio", "jdk.internal.ref")]
        options = [*quick, *opens, "-cp", f"{self.built}:{jars()}", self.option]
        return [need_program("java"), *options, "Log", self.library]


def log4j2(element, attributes, policies=""):
    return dict(
        library="log4j2",
        option="-Dlog4j2.configurationFile=BASE/settings.xml",
        settings=f"""<Configuration><Appenders>
            <{element} name="f" fileName="DIR/app.log" ignoreExceptions="false" {attributes}>
            <PatternLayout pattern="%m%n"/>{policies}</{element}></Appenders>
            <Loggers><Root level="info"><AppenderRef ref="f"/></Root></Loggers></Configuration>""",
    )


LOG4J2_MONTHLY = log4j2(
    "RollingFile",
    'filePattern="DIR/$${date:yyyy-MM}/app-%d{MM-dd-yyyy}-%i.log.gz"',
    f'<SizeBasedTriggeringPolicy size="{LIMIT}"/><DefaultRolloverStrategy max="50"/>',
)
LOG4J2_MAPPED = log4j2("MemoryMappedFile", f'regionLength="{2 * LIMIT}"')
LOGBACK = dict(
    library="logback",
    option="-Dlogback.configurationFile=BASE/settings.xml",
    settings="""<configuration>
        <appender name="f" class="ch.qos.logback.core.rolling.RollingFileAppender">
        <file>DIR/app.log</file><encoder><pattern>%m%n</pattern></encoder>
        <rollingPolicy class="ch.qos.logback.core.rolling.TimeBasedRollingPolicy">
        <fileNamePattern>DIR/app.%d{yyyy-MM-dd_HH-mm-ss}.log.gz</fileNamePattern></rollingPolicy>
        </appender><root level="info"><appender-ref ref="f"/></root></configuration>""",
)
JUL = dict(
    library="jul",
    option="-Djava.util.logging.config.file=BASE/settings.xml",
    settings=f"""handlers=java.util.logging.FileHandler
        java.util.logging.FileHandler.pattern=DIR/app.%g.log
        java.util.logging.FileHandler.limit={LIMIT}
        java.util.logging.FileHandler.count=50
        java.util.logging.FileHandler.append=true
        java.util.logging.FileHandler.formatter=java.util.logging.SimpleFormatter
        java.util.logging.SimpleFormatter.format=%5$s%n""",
)
GC_LOG = dict(
    library="jvm", option=f"-Xlog:gc,exceptions:file=DIR/gc.log::filecount=50,filesize={2 * LIMIT}"
)


class Python(Logger):
    def start(self):
        def fail(record):
            raise  # the handler would only print it

        self.handler = self.kind(self.path, backupCount=50, **self.options)
        self.handler.handleError = fail

    def write(self, line):
        self.handler.emit(logging.makeLogRecord({"msg": line.decode().rstrip()}))

    def stop(self):
        self.handler.close()


class NginxLog(Logger):
    options = ""

    def start(self):
        self.server = Nginx(
            self, f"log_format uri '$uri'; access_log {self.path} uri {self.options};"
        )

    def write(self, line):
        self.server.get(line.decode().rstrip())

    def rotate(self):
        self.logrotate(["nocreate"])
        self.server.process.send_signal(signal.SIGUSR1)
        wait_for(self.path.exists)

    def stop(self):
        self.server.process.send_signal(signal.SIGQUIT)
        assert self.server.process.wait(PATIENCE) == 0


class RsyslogFile(Logger):
    def start(self):
        self.copy = self.base / "copy"  # shows how far it has come
        self.copy.touch()
        self.server = Rsyslog(self, self.path, self.copy)
        self.connection = socket.create_connection(("127.0.0.1", self.server.port))
        self.fs.opened.append(self.connection)

    def write(self, line):
        self.connection.sendall(line)
        wait_for(lambda: self.copy.read_bytes().endswith(line))

    def rotate(self):
        def has_let_go():
            descriptors = Path(f"/proc/{self.server.process.pid}/fd").iterdir()
            try:
                return not any(self.live in os.readlink(link) for link in descriptors)
            except FileNotFoundError:
                return False

        self.logrotate(["create", "compress", "delaycompress"])
        self.server.process.send_signal(signal.SIGHUP)
        wait_for(has_let_go)

    def stop(self):
        self.connection.close()
        self.server.process.terminate()
        assert self.server.process.wait(PATIENCE) == 0


class Imitation(Logger):
    """Makes the calls of a logger that cannot be installed. Each rotation is a `period` later."""

    rotations = 0
    period = datetime.timedelta(hours=1)

    def time(self, later=0):
        return datetime.datetime(2026, 3, 11, 22) + (self.rotations + later) * self.period

    def open(self, path, flags):
        self.fd = os.open(path, os.O_WRONLY | os.O_CREAT | flags, 0o644)

    def write(self, line):
        assert os.write(self.fd, line) == len(line)

    def stop(self):
        os.close(self.fd)

    def rotate(self):
        self.stop()
        self.rotations += 1
        self.start()

    def compress(self, path, target):
        with open(target, "wb") as file:
            file.write(gzip.compress(path.read_bytes()))
        path.unlink()


class Serilog(Imitation):
    """.NET appends by writing at the size that it found. A day's second file gets a counter."""

    live = "log*.txt"
    period = datetime.timedelta(hours=12)

    def file_name(self):
        return f"log{self.time(1):%Y%m%d}{'_001' * (self.rotations % 2)}.txt"

    def start(self):
        self.open(self.directory / self.file_name(), 0)
        fcntl.flock(self.fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
        self.offset = os.fstat(self.fd).st_size

    def write(self, line):
        assert os.pwrite(self.fd, line, self.offset) == len(line)
        self.offset += len(line)


class AppendAllText(Serilog):
    """Opens and closes the day's file for each line."""

    live = "app-*.log"
    period = datetime.timedelta(days=1)

    def file_name(self):
        return f"app-{self.time():%Y-%m-%d}.log"

    def start(self):
        pass

    stop = start

    def write(self, line):
        super().start()
        super().write(line)
        super().stop()


class Zeek(Imitation):
    """Also rotates when it stops, and then has no live file."""

    live = "current/dns.log"

    def start(self):
        self.path.parent.mkdir(exist_ok=True)
        self.open(self.path, os.O_TRUNC)

    def stop(self):
        super().stop()
        moved = self.path.rename(self.path.with_name(f"dns.{self.time():%Y-%m-%d-%H-%M-%S}.log"))
        day = self.directory / f"{self.time():%Y-%m-%d}"
        day.mkdir(exist_ok=True)
        self.compress(moved, day / f"dns.{self.time():%H:%M:%S}-{self.time(1):%H:%M:%S}.log.gz")
        self.rotations += 1

    def rotate(self):
        self.stop()
        self.start()


class Lumberjack(Imitation):
    """Appends only to a file that it finds at its start."""

    def start(self):
        self.open(self.path, os.O_APPEND if self.path.exists() else os.O_TRUNC)

    def rotate(self):
        moved = self.directory / f"app-{self.time():%Y-%m-%dT%H-%M-%S}.000.log"
        self.stop()
        self.path.rename(moved)
        self.start()
        self.compress(moved, f"{moved}.gz")
        self.rotations += 1


class TracingAppender(Imitation):
    live = "app.log.*"

    def start(self):
        self.open(self.directory / f"app.log.{self.time():%Y-%m-%d-%H}", os.O_APPEND)


def table(*rows):
    return {name: functools.partial(kind, name, **settings) for name, kind, settings in rows}


# fmt: off
REAL = table(
    ("logrotate-create", Rotated, dict(directives=["create", "compress", "delaycompress"])),
    ("logrotate-copytruncate", Rotated, dict(directives=["copytruncate", "extension .log"])),
    ("logrotate-olddir", Rotated, dict(timed=True, directives=[
        "create", "olddir old", "createolddir", "dateext", "dateformat -%Y%m%d-%s"])),
    ("savelog", Savelog, {}),
    ("rotatelogs", Piped, dict(timed=True, live="app.log.*", words=[
        "rotatelogs", "-L", "DIR/current.log", "DIR/app.log", 1])),
    ("cronolog", Piped, dict(timed=True, live="*/*/*/app-*.log", status=3, words=[
        "cronolog", "--symlink=DIR/current.log", "DIR/%Y/%m/%d/app-%Y%m%d-%H%M%S.log"])),
    ("svlogd", Piped, dict(live="current", words=["svlogd", "DIR"], rotation_signal=signal.SIGALRM)),
    ("multilog", Piped, dict(live="current", words=["multilog", f"s{LIMIT + 2000}", "n50", "DIR"])),
    ("s6-log", Piped, dict(live="current", words=["s6-log", "-b", f"s{LIMIT + 2000}", "n50", "DIR"])),
    ("nginx", NginxLog, dict(live="access.log")),
    ("nginx-gzip", NginxLog, dict(live="access.log.gz", options="gzip buffer=1k")),
    ("rsyslog", RsyslogFile, dict(live="messages")),
    ("python-size", Python, dict(
        kind=logging.handlers.RotatingFileHandler, options={"maxBytes": LIMIT})),
    ("python-time", Python, dict(
        kind=logging.handlers.TimedRotatingFileHandler, options={"when": "S"}, timed=True)),
    ("log4j2-monthly", Java, LOG4J2_MONTHLY),
    ("log4j2-mapped", Java, dict(LOG4J2_MAPPED, rotates=False)),
    ("logback", Java, dict(LOGBACK, timed=True)),
    ("java-util-logging", Java, dict(JUL, live="app.0.log")),
    ("jvm-gc-log", Java, dict(GC_LOG, live="gc.log", own_text=True)),
    ("winston-daily-rotate-file", Node, dict(live="app-*.log*")),
    ("pino-roll", Node, dict(live="app.*.log")),
    ("rotating-file-stream", Node, {}),
    ("spdlog", Spdlog, dict(live="app.txt")),
    ("ruby", Library, dict(words=["ruby", SOURCES / "log.rb", "DIR/app.log"], own_text=True)),
)
# fmt: on
IMITATIONS = table(
    ("serilog", Serilog, {}),
    ("dotnet-append", AppendAllText, {}),
    ("zeek", Zeek, {}),
    ("lumberjack", Lumberjack, {}),
    ("tracing-appender", TracingAppender, {}),
)
LOGGERS = REAL | IMITATIONS
