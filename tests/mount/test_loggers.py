"""Loggers as they come, with no setting but a consumer: beside a mount, under one, and in the sink.

All run at once in one mount for each way, so that they share the waits for quiet files.
"""

import collections
import fcntl
import os
import pickle
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import pytest
from harness import PATIENCE, TEMPLATE, need_program, run, tree, wait_for
from loggers import IMITATIONS, LINE, REAL, build_programs, lines_in, unpacked
from servers import services

WAYS = ["beside", "under", "sink"]


def cases(table):
    pairs = [(name, way) for way in WAYS for name in table]
    return pytest.mark.parametrize("name, way", pairs)


@dataclass
class Outcome:
    failure: str = ""  # of the logger itself
    written: int = 0
    live: list = field(default_factory=list)  # the numbers of the lines in its live file
    archived: list = field(default_factory=list)
    followed: list = field(default_factory=list)  # by consumer.sink
    files: dict = field(default_factory=dict)  # in the archive
    errors: list = field(default_factory=list)  # files that the sink has set aside
    rotates: bool = True
    own_text: bool = False
    listing: str = ""


def numbers(counts, name):
    return sorted(number for logger, number in counts.elements() if logger == name)


class Trial:
    """Runs loggers, each in a directory of its name, and then runs them again."""

    def __init__(self, fs, way, table, built):
        self.fs, self.way, self.archive = fs, way, fs.base / "archive"
        need_program("rclone")
        self.archive.mkdir()
        self.lake = fs.base / "lake"
        settings = {
            "consumers": {"archive": {"consumer.destination": f"rclone::local:{self.archive}"}}
        }
        if way == "beside":
            settings["consumers"]["route"] = {"match": "*/**", "consumer.sink": "lake"}
            settings["sinks"] = {"lake": {TEMPLATE: f"{self.lake}/"}}
        fs.mount(settings)
        top = {"beside": fs.source, "under": fs.path, "sink": fs.sink}[way]
        self.loggers = [make(fs, top / name, built) for name, make in table.items()]
        self.failures = {}

    def outcomes(self):
        for rotations in (3, 2):
            with ThreadPoolExecutor(len(self.loggers)) as pool:
                list(pool.map(lambda logger: self.run_logger(logger, rotations), self.loggers))
            if self.way != "sink":
                self.await_quiet_time(f"quiet{rotations}.log")
        self.await_archive()
        files, counts = self.archived()
        outcomes = {logger.name: self.outcome(logger, files, counts) for logger in self.loggers}
        followed = sum(map(lines_in, tree(self.lake).values()), collections.Counter())
        for name, outcome in outcomes.items():
            outcome.followed = numbers(followed, name)
        self.fs.close_files()
        self.fs.unmount()  # or it would outlast its timeout while the other trials run
        return outcomes

    def run_logger(self, logger, rotations):
        if logger.name not in self.failures:
            try:
                logger.run(rotations)
            except Exception:
                self.failures[logger.name] = traceback.format_exc() + logger.stderr.read_text()

    def await_quiet_time(self, name):
        """Once a log that is rotated now has been shipped, a live one could have been too."""
        self.fs.put(name).rename(self.fs.source / f"{name}.1")
        self.fs.put(name)
        wait_for(lambda: any(self.archive.glob(f"{name}*")))

    def await_archive(self):
        """Gives up in silence, so that only the tests of the loggers that lack lines fail."""
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            self.fs.flush()
            counts = self.archived()[1]
            if not self.fs.status()["consumers"]["archive"]["owed_files"] and all(
                len({*numbers(counts, logger.name), *self.live(logger)}) >= logger.count
                for logger in self.loggers
                if logger.name not in self.failures
            ):
                return
            time.sleep(0.2)

    def archived(self):
        files = {name: data for name, data in tree(self.archive).items() if "_tmp_" not in name}
        return files, sum(map(lines_in, files.values()), collections.Counter())

    def live(self, logger):
        path = self.way != "sink" and logger.live_file(self.fs.source / logger.name)
        return numbers(lines_in(path.read_bytes()), logger.name) if path else []

    def outcome(self, logger, files, counts):
        def own(names):
            return [name for name in names if logger.name in name.split("/")]

        directory = self.fs.path / ("out" if self.way == "sink" else "") / logger.name
        return Outcome(
            failure=self.failures.get(logger.name, ""),
            written=logger.count,
            live=self.live(logger),
            archived=numbers(counts, logger.name),
            files={name: unpacked(files[name]) for name in own(files)},
            errors=[name for name in own(files) if "errors" in name.split("/")],
            rotates=logger.rotates,
            own_text=logger.own_text,
            listing=run("settlefs", "ls", directory, status=None).stdout,
        )


@pytest.fixture(scope="module")
def once(tmp_path_factory):
    """once(name, make) gives make(folder), which only the first of pytest's workers calls."""
    shared = tmp_path_factory.getbasetemp()
    shared = shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared

    def result(name, make):
        folder = shared / f"loggers-{name}"
        with open(f"{folder}.result", "a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if not folder.exists():
                folder.mkdir()
                pickle.dump(make(folder), file)
            file.seek(0)
            assert file.peek(1), "see the first test that failed or was skipped"
            return pickle.load(file)

    return result


@pytest.fixture(scope="module")
def outcomes(request, once, new_module_fs):
    """Runs only the loggers whose tests are selected."""
    calls = [
        item.callspec.params for item in request.session.items if item.module is request.module
    ]

    def trial(kind, way, table, built=None):
        names = {call["name"] for call in calls if call["way"] == way}
        table = {name: make for name, make in table.items() if name in names}
        return once(f"{kind}-{way}", lambda _: Trial(new_module_fs(), way, table, built).outcomes())

    return trial


@pytest.fixture(scope="module")
def built(once):
    services()
    for program in "g++ java javac logrotate nginx node rsyslogd ruby savelog".split():
        need_program(program)
    return once("programs", lambda folder: build_programs(folder) or folder)


def check(outcome, way):
    print(
        outcome.listing, *(f"{len(data)} {name}" for name, data in outcome.files.items()), sep="\n"
    )
    assert not outcome.failure, outcome.failure
    assert not set(outcome.live) & set(outcome.archived), "the live file was offered"
    assert sorted(outcome.archived + outcome.live) == list(range(outcome.written))
    assert not outcome.errors
    if way == "beside":
        assert outcome.followed == list(range(outcome.written))
    if way == "sink":
        assert len(outcome.files) < outcome.written / 5, "lines do not share files"
    elif outcome.rotates:
        assert len(outcome.files) >= 3
    if not outcome.own_text:
        assert not {name for name, data in outcome.files.items() if LINE.sub(b"", data).strip()}


@pytest.mark.services
@cases(REAL)
def test_a_real_logger_gets_each_line_archived_once(outcomes, built, name, way):
    check(outcomes("real", way, REAL, built)[name], way)


@cases(IMITATIONS)
def test_an_imitated_logger_gets_each_line_archived_once(outcomes, name, way):
    check(outcomes("imitated", way, IMITATIONS)[name], way)
