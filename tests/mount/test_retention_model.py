"""Random rotation, growth, acknowledgements, kills and reloads, against a model of what may go."""

import contextlib
import gzip
import itertools
import os
import random
import re
import time
from pathlib import Path

import pytest
from harness import LONG, STRATEGY, run, tree, wait_for

DIRECTORIES = ["web", "db"]
CONSUMERS = {"all": DIRECTORIES, "web": ["web"], "late": DIRECTORIES}


class Log:
    """One content, followed through renames by a descriptor that neither reads nor writes."""

    def __init__(self, path, directory):
        self.handle, self.directory = os.open(path, os.O_PATH), directory
        self.content, self.writer, self.rotated = b"", None, False

    path = property(lambda self: Path(os.readlink(f"/proc/self/fd/{self.handle}")))
    is_gone = property(lambda self: os.fstat(self.handle).st_nlink == 0)


class Model:
    def __init__(self, fs, seed):
        self.fs, self.random = fs, random.Random(seed)
        # A file that changes twice unseen may be counted as missed, and offered as a new one.
        self.is_patient = seed % 2 == 0
        self.times = itertools.count(1_000_000_000, 60)
        self.logs, self.steps, self.taken = [], [], 0
        self.consumers, self.held_back = {"all"}, None
        self.acknowledged = {name: set() for name in CONSUMERS}
        for directory in DIRECTORIES:
            self.begin_log(directory)
        fs.mount(self.config())

    def config(self):
        limit = self.random.choice([{"retention.keep": "1h"}, {"retention.max.size": "1B"}])
        rules = [{"match": f"{self.held_back}/", STRATEGY: "never"}] if self.held_back else []
        consumers = {name: {"match": CONSUMERS[name]} for name in sorted(self.consumers)}
        return {STRATEGY: "rotated", **limit, "rules": rules, "consumers": consumers}

    def is_completed(self, log):
        return log.rotated and not log.writer and log.directory != self.held_back

    def is_owed(self, log, name):
        return log.directory in CONSUMERS[name] and log.content not in self.acknowledged[name]

    def may_go(self, log):
        return self.is_completed(log) and not any(self.is_owed(log, n) for n in self.consumers)

    def begin_log(self, directory):
        self.logs.append(Log(self.fs.put(f"{directory}/app.log", b""), directory))
        self.write(self.logs[-1])

    def open(self, log):
        """By name, as a logger does. None if retention has been quicker."""
        with contextlib.suppress(FileNotFoundError):
            if log.path.name.startswith("app.log"):
                return open(os.open(log.path, os.O_WRONLY | os.O_APPEND), "ab", buffering=0)
        return None

    def write(self, log):
        if file := self.open(log):
            with file:
                now = next(self.times)
                log.content += b"%d\n" % now
                file.write(b"%d\n" % now)
                os.utime(file.fileno(), (now, now))

    def plain_log(self):
        return self.random.choice([log for log in self.logs if log.path.suffix != ".gz"])

    def grow(self):
        self.write(self.plain_log())

    def open_writer(self):
        log = self.plain_log()
        log.writer = log.writer or self.open(log)

    def close_writers(self):
        for log in self.logs:
            log.writer = log.writer and log.writer.close()

    def rotate(self):
        directory = self.random.choice(DIRECTORIES)
        folder = self.fs.source / directory
        found = [re.fullmatch(r"app.log\.?(\d*)(.*)", name) for name in os.listdir(folder)]
        for name in sorted(filter(None, found), key=lambda name: -int(name[1] or 0)):
            with contextlib.suppress(FileNotFoundError):
                os.rename(folder / name[0], folder / f"app.log.{int(name[1] or 0) + 1}{name[2]}")
        for log in self.logs:
            log.rotated |= log.directory == directory
        self.begin_log(directory)

    def compress(self):
        log = self.plain_log()
        path, modified = log.path, os.fstat(log.handle).st_mtime
        if log.writer or not re.fullmatch(r"app.log.\d+", path.name):
            return
        with open(f"{path}.gz", "xb", buffering=0) as copy:
            copy.write(gzip.compress(log.content))
            os.utime(copy.fileno(), (modified, modified))
            os.close(log.handle)
            log.handle = os.open(copy.name, os.O_PATH)
        path.unlink(missing_ok=True)

    def consume(self, names=None):
        for name in names or self.random.sample(sorted(self.consumers), len(self.consumers) > 0):
            outbox = self.fs.path / ".outbox" / name
            for path, data in tree(outbox).items():
                if names or self.random.random() < 0.8:
                    content = gzip.decompress(data) if path.endswith(".gz") else data
                    assert content not in self.acknowledged[name], (name, path)
                    (outbox / path).unlink()
                    self.acknowledged[name].add(content)

    def reload(self):
        name = self.random.choice(list(CONSUMERS))
        self.consumers ^= {name}
        self.held_back = self.random.choice([None, None, *DIRECTORIES])
        self.fs.reload(self.config())
        if name not in self.consumers:
            run("settlefs", "forget", self.fs.path, name)

    def kill(self):
        self.fs.kill_server()

    def await_retention(self):
        """What has just been renamed is left for 5 s."""
        settled = [log for log in self.logs if time.time() - os.fstat(log.handle).st_ctime > 5]
        wait_for(lambda: all(log.is_gone for log in settled if self.may_go(log)), 15)

    def await_all(self):
        wait_for(lambda: all(log.is_gone for log in self.logs if self.may_go(log)), 15)

    def step(self, action):
        """Retention runs beside the action, so it may follow the state before or that after."""
        self.steps.append(action.__name__)
        could_go = [log for log in self.logs if self.may_go(log)]
        action()
        for name, directory in itertools.product(self.consumers, DIRECTORIES):
            if self.is_patient:  # a listing waits until the server has seen every change
                os.listdir(self.fs.path / ".outbox" / name / directory)
        for log in [log for log in self.logs if log.is_gone]:
            assert log in could_go or self.may_go(log), log.path
            self.forget(log)
            self.taken += 1

    def forget(self, log):
        os.close(log.handle)
        log.writer = log.writer and log.writer.close()
        self.logs.remove(log)

    def consume_all(self):
        self.consume(sorted(self.consumers))


@pytest.mark.parametrize("seed", range(40 if LONG else 2))
def test_retention_takes_nothing_that_is_owed_open_or_pending(fs, seed):
    model = Model(fs, seed)
    weights = {
        model.rotate: 8,
        model.consume: 8,
        model.grow: 4,
        model.compress: 4,
        model.open_writer: 3,
        model.close_writers: 2,
        model.reload: 2,
        model.await_retention: 2,
        model.kill: 1,
    }
    try:
        for action in model.random.choices(list(weights), list(weights.values()), k=220):
            model.step(action)
        for action in [model.close_writers, model.consume_all, model.await_all]:
            model.step(action)
        assert not any(model.is_completed(log) for log in model.logs)
        assert model.taken > 10
        assert not (model.is_patient and "has missed" in fs.log)
    finally:
        print(*model.steps)
        for log in list(model.logs):
            model.forget(log)
