"""Three users act at random, on root's mount and on a bare directory. With settlefs, none of them
may read, change, remove or make appear anything that they could not without it.

Each name, content and field value is a unique word, so it is known wherever it turns up."""

import collections
import contextlib
import fcntl
import itertools
import json
import os
import random
import re
import stat
import struct
import time
from pathlib import Path

import pytest
from harness import BY_FIELD, LONG, NOON, STRATEGY, TEMPLATE, need_root, run, wait_for

pytestmark = pytest.mark.passthrough

TEAM = 54321
GROUPS = {2001: [TEAM], 2002: [TEAM], 2003: []}
USERS = list(GROUPS)
DIRECTORY_MODES = [0o700, 0o700, 0o750, 0o710, 0o711, 0o705, 0o755, 0o770, 0o777, 0o1770, 0o1777]
FILE_MODES = [0o600, 0o640, 0o604, 0o644, 0o644, 0o660, 0o666]
WORD = re.compile(r"w\d+w")
SEEDS = range(100 if LONG else 3)


@contextlib.contextmanager
def acting_as(user):
    groups, group = os.getgroups(), os.getegid()
    try:
        os.setgroups(GROUPS[user])
        os.setegid(user)
        os.seteuid(user)
        yield
    finally:
        os.seteuid(0)
        os.setegid(group)
        os.setgroups(groups)


def succeeds(user, action, *arguments):
    with acting_as(user), contextlib.suppress(OSError):
        action(*arguments)
        return True
    return False


def below(*roots):
    for top, directories, files in itertools.chain(*map(os.walk, roots)):
        yield Path(top)
        yield from (Path(top, name) for name in directories if Path(top, name).is_symlink())
        yield from (Path(top, name) for name in files)


def words_in(path):
    """What the caller gets from a path: names, a link's text, or content and attributes."""
    texts, labels = [], []
    with contextlib.suppress(OSError):
        if path.is_symlink():
            labels += [os.readlink(path)]
        elif path.is_dir():
            texts += os.listdir(path)
        else:
            texts += [path.read_text()]
            labels += [os.getxattr(path, key) for key in os.listxattr(path) if "user.sink" in key]
    guessed = set(WORD.findall(str(path)))  # a label that repeats the path tells nothing new
    return set(WORD.findall(str(texts))) | (set(WORD.findall(str(labels))) - guessed)


def can(path, mode):
    return os.access(path, mode, effective_ids=True)


def can_remove(path):
    with contextlib.suppress(OSError):
        parent = path.parent.stat()
        owners = (parent.st_uid, path.lstat().st_uid)
        is_guarded = parent.st_mode & stat.S_ISVTX and os.geteuid() not in owners
        return can(path.parent, os.W_OK | os.X_OK) and not is_guarded
    return False


def powers(top, roots, views=()):
    """Each (user, verb, word) that holds, with a path at which it does. Users may guess any path."""
    paths, found = list(below(*roots)), {}
    shown, contents = [*below(*views), *paths], {}
    for path in paths:
        with contextlib.suppress(FileNotFoundError):  # retention runs meanwhile
            if stat.S_ISREG(path.lstat().st_mode):
                contents[path] = WORD.findall(path.read_text())
    for user in USERS:
        with acting_as(user):
            found |= {(user, "reads", word): path for path in shown for word in words_in(path)}
            loose = {path for path in paths if path != top and can_remove(path)}
            for path, words in contents.items():
                if can(path, os.W_OK):
                    found |= {(user, "changes", word): path for word in words}
                if loose.intersection([path, *path.parents]):
                    found |= {(user, "removes", word): path for word in words}
    return found


def acl(mode, user, rights):
    """What setfacl -m u:USER:RIGHTS stores."""
    owner, group, others = mode >> 6, mode >> 3 & 7, mode & 7
    entries = [(1, owner, -1), (2, rights, user), (4, group, -1), (16, group | rights, -1)]
    return b"\2\0\0\0" + b"".join(struct.pack("<HHi", *e) for e in [*entries, (32, others, -1)])


def write(path, text, mode, flags=os.O_EXCL, modified=None, named=None):
    umask = os.umask(0)
    try:
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | flags, mode)
    finally:
        os.umask(umask)
    with open(fd, "wb", buffering=0) as file:
        file.write(text.encode())
        if named:
            os.setxattr(fd, "system.posix_acl_access", acl(mode, *named))
        if modified:
            os.utime(fd, (modified, modified))


def make_directory(path, mode, group, owner=-1):
    path.mkdir(0o700)
    os.chown(path, owner, group)
    path.chmod(mode)


class World:
    def __init__(self, fs, seed):
        need_root()
        self.fs, self.random, self.bare = fs, random.Random(seed), fs.base / "bare"
        self.choice, self.numbers = self.random.choice, itertools.count()
        self.allowed, self.faults, self.done = set(), {}, collections.Counter()
        self.roots, self.views, self.directories = [fs.path], [fs.view], []
        self.kept = {}  # the files that no one with a say has finished or removed, and their words
        self.bare.mkdir()

    def word(self):
        return f"w{next(self.numbers)}w"

    def fault(self, kind, *details):
        self.faults.setdefault(kind, " ".join(map(str, details)).replace(f"{self.fs.base}/", ""))

    def both(self, user, name, action, *arguments):
        """Whether it worked, first without settlefs and then with it."""
        may = succeeds(user, action, self.bare / name, *arguments)
        did = succeeds(user, action, self.fs.path / name, *arguments)
        print(user, action.__name__, name, *map(repr, arguments), may, did)
        if did and not may:
            self.fault(f"{action.__name__} is not refused", user, name)
        return may and did

    def note_rights(self):
        self.allowed.update(powers(self.bare, [self.bare]))

    def give(self, name, owner, mode=None):
        """Root gives a user a directory."""
        mode, group = mode or self.choice(DIRECTORY_MODES), self.choice([owner, TEAM])
        print("root gives", name, owner, group, oct(mode))
        for top in (self.bare, self.fs.path):
            if (top / name).exists():
                os.chown(top / name, owner, group)
                (top / name).chmod(mode)
            else:
                make_directory(top / name, mode, group, owner)
        return Path(name)

    def somewhere(self):
        """Mostly a directory's owner, who gets things done, and else anyone."""
        directory = self.choice(self.directories)
        owner = (self.bare / directory).stat().st_uid
        return self.choice([owner or USERS[0], self.choice(USERS)]), directory

    def add_directory(self, name=None):
        user, parent = self.somewhere()
        name, group = parent / (name or self.word()), self.choice([user, *GROUPS[user]])
        if self.both(user, name, make_directory, self.choice(DIRECTORY_MODES), group):
            self.directories.append(name)
            return user, name

    def check(self):
        self.note_rights()
        for (user, verb, word), path in powers(self.fs.base, self.roots, self.views).items():
            if (user, verb, word) not in self.allowed:
                parts = path.relative_to(self.fs.base).parts
                area = WORD.sub("*", "/".join(parts[: 2 if parts[0] == "mount" else 1]))
                what = (
                    "a name" if path.is_dir() or path.is_symlink() else f"a {path.suffix[:5]} file"
                )
                self.fault(f"a user {verb} {what} in {area}", user, word, path)
        for name, word in self.kept.items():
            if word not in words_in(self.fs.source / name):
                self.fault(f"a live {name.suffix} file is gone", name)

    def play(self, weights, steps):
        actions = self.random.choices(list(weights), list(weights.values()), k=steps)
        for number, action in enumerate(actions + list(weights), 1):
            self.done[action.__name__] += bool(action())
            if number % 30 == 0:
                self.check()
        self.finish()
        self.check()
        print(self.done)
        if self.faults:
            pytest.fail("\n".join(f"{kind}: {text}" for kind, text in self.faults.items()), False)


class Shipping(World):
    """Logs that are finished, offered, held, delivered, given to commands, and moved or deleted."""

    def __init__(self, fs, seed):
        super().__init__(fs, seed)
        self.finished, self.expected, self.owed = set(), set(), {}
        self.old = time.time() - 86400
        self.archive, self.delivered = fs.base / "archive", fs.base / "delivered"
        self.vault, self.private, flat = fs.base / "vault", fs.base / "private", fs.base / "flat"
        # A directory for everyone's files shows their names unless root closes it.
        modes = {self.archive: 0o1777, self.delivered: 0o1777, flat: 0o711, self.private: 0o700}
        for path, mode in {**modes, self.vault: 0o755}.items():
            make_directory(path, mode, 0)
        if seed % 2:  # a move is then a copy
            fs.mount_tmpfs(self.archive, "8M")
            self.archive.chmod(0o1777)
        write(self.private / "key", self.word(), 0o644)
        for name in ("gate", "started", "given"):
            (self.private / name).touch()
        self.outbox = fs.path / ".outbox/puller"
        self.roots += [self.archive, self.delivered, flat]
        self.views += [self.outbox]
        script = f'cd {self.private}; echo >> started; flock -s gate cat "$0" >> given; true'
        targets = {"far": f"{self.archive}/${{file:dir()}}", "near": "old/${file:dir()}"}
        rules = [
            {"match": f"*.{kind}.1", "retention.move.to": target}
            for kind, target in {**targets, "flat": str(flat)}.items()
        ]
        rules += [
            {"match": "*.hook.1", "on.completed": ["/bin/sh", "-c", script]},
            {"match": "*.csv", STRATEGY: "marker"},
            {"match": "*.seq", STRATEGY: "superseded", "completion.series.pattern": r"^(w\d+w)"},
        ]
        consumers = {
            "puller": {"match": "*.pull.1"},
            "loader": {"match": "*.load.1", "consumer.command": ["/bin/sh", "-c", script]},
            "copier": {
                "match": "*.copy.1",
                "consumer.destination": f"rclone::local:{self.delivered}",
            },
        }
        fs.mount({"retention.keep": "1h", "rules": rules, "consumers": consumers})
        self.directories += [self.give(self.word(), user) for user in USERS * 2]
        self.directories += [self.give(self.word(), 0, 0o1777)]
        self.give_acl(self.directories[0])

    def give_acl(self, name):
        entry = f"u:{self.choice(USERS[1:])}:{self.choice(['-', 'x', 'rx', 'rwx'])}"
        print("root sets", entry, name)
        run("setfacl", "-m", entry, self.bare / name, self.fs.path / name)

    def log(self, ending, place=None, is_finished=True):
        user, directory = place or self.somewhere()
        name, word = directory / (self.word() + ending), self.word()
        mode, named = self.choice(FILE_MODES), (self.choice(USERS), self.choice([0, 4, 6]))
        named = self.choice([None, None, None, named])
        if not self.both(user, name, write, word, mode, os.O_EXCL, self.old, named):
            return None
        if is_finished:
            self.finished.add(word)
        else:
            self.kept[name] = word
        return user, name

    def could_remove(self, user, name):
        with acting_as(user):
            return can_remove(self.bare / name)

    def rotate(self):
        made = self.log(self.choice([".far.1", ".near.1", ".flat.1", ".copy.1", ".load.1"]))
        if made:
            self.expected.add(made[1])
        return made

    def offer(self):
        if made := self.log(".pull.1"):
            directory, stem = self.outbox / made[1].parent, made[1].name[:-2]
            (self.owed[made[1]],) = wait_for(lambda: list(directory.glob(f"{stem}*")))
        return made

    def acknowledge(self):
        names = [name for name in self.owed if (self.bare / name).exists()]
        if not names:
            return False
        user, name = self.choice(USERS), self.choice(names)
        may, did = self.could_remove(user, name), succeeds(user, os.unlink, self.owed[name])
        if may != did:
            self.fault(f"acknowledging {'works' if did else 'fails'}", user, name)
        if did:
            del self.owed[name]
        return did

    def hold(self):
        """An owed file is removed, and at times its directory too."""
        place = self.random.random() < 0.5 and self.add_directory()
        if not (made := self.log(".pull.1", place)):
            return False
        user, name = made
        wait_for(lambda: list((self.outbox / name.parent).glob(f"{name.name[:-2]}*")))
        self.note_rights()
        self.both(user, name, os.unlink)
        if place and self.both(user, place[1], os.rmdir):
            self.directories.remove(place[1])
        return True

    def speak_for_a_log(self):
        """Someone makes the marker or the sibling that would finish a live log."""
        endings = [(".csv", ".csv.done"), ("-2026-03-12.log", ".log"), ("-1.seq", "-2.seq")]
        live, sign = self.choice(endings)
        shared = [d for d in self.directories if (self.bare / d).stat().st_mode & 0o020]
        if not (made := self.log(live, (self.choice(USERS), self.choice(shared)), False)):
            return False
        user, name = self.choice(USERS), made[1]
        sibling = name.with_name(name.name.replace(live, sign))
        if self.both(user, sibling, write, "x", 0o644) and self.could_remove(user, name):
            self.finished.add(self.kept.pop(name))
            self.expected.add(name)
        return True

    def swap_for_a_link(self):
        """While a command that was started for the file has yet to open it."""
        started = self.private / "started"
        self.await_retention()
        with open(self.private / "gate") as gate:
            fcntl.flock(gate, fcntl.LOCK_EX)
            before = started.stat().st_size
            if not (made := self.log(self.choice([".hook.1", ".hook.1", ".load.1"]))):
                return False
            wait_for(lambda: started.stat().st_size > before)
            self.note_rights()
            user, name = made
            target = self.choice([self.private / "key", *(self.fs.path / n for n in self.kept)])
            self.both(user, name, os.unlink)
            return self.both(user, name, Path.symlink_to, target)

    def plant_a_link(self):
        """At a destination, under the name that a new directory will have there."""
        user = self.choice(USERS)
        directory = self.give(self.word(), user)
        top, ending = self.choice([(self.archive, ".far.1"), (self.delivered, ".copy.1")])
        assert succeeds(user, os.symlink, self.vault, top / directory)
        self.note_rights()
        _, name = self.log(ending, (user, directory))
        source = self.fs.source / name
        wait_for(lambda: not source.exists() or str(directory) in json.dumps(self.fs.status()))
        if os.listdir(self.vault):
            self.fault(f"root follows a link in {top.name}", *os.listdir(self.vault))
        for path in [top / directory, *self.vault.iterdir()]:
            path.unlink()
        return True

    def await_retention(self):
        wait_for(lambda: not any((self.fs.source / name).exists() for name in self.expected))

    def finish(self):
        self.await_retention()
        given = words_in(self.private / "given")
        if given - self.finished:
            self.fault("a command is led to another file", *given - self.finished)
        for name in self.kept:
            if (self.fs.view / name).exists():
                self.fault("a live file is completed", name)
        assert self.expected


class Sinks(World):
    """Records, rows and whole files in plain and named sinks, with links, errors and replays."""

    NAMED = ["a", "b", "lake", "own"]

    def __init__(self, fs, seed):
        super().__init__(fs, seed)
        self.origins, self.places, self.forged = {}, collections.defaultdict(set), set()
        sinks = {name: {} for name in self.NAMED}
        sinks["lake"] = {TEMPLATE: "lake/${file:dir()}/${record:value('/k')}"}
        sinks["own"] = {"sink.error.directory.template": "home/errors/"}
        link = {"sink.current.link": "current/${file:dir()}/${file:name()}"}
        fs.mount({**BY_FIELD, **link, "sinks": sinks}, NOON)
        self.directories += [self.give("sink", 0, self.choice([0o755, 0o1777]))]
        for name in [*self.NAMED, self.word(), self.word()]:
            self.directories += [self.give(f"sink/{name}", self.choice(USERS))]
        self.directories += [self.give("sink/shared", 0, 0o1777)]
        self.owner = (self.bare / "sink/own").stat().st_uid
        self.give("home", self.owner, 0o700)
        assert self.both(self.owner, "home/errors", os.mkdir)

    def send(self, user, name, text, flags, mode=None):
        if not self.both(user, name, write, text, mode or self.choice(FILE_MODES), flags):
            return False
        self.origins |= {word: (user, name.parent) for word in WORD.findall(text)}
        return True

    def record(self, when=NOON):
        return json.dumps({"t": when, "k": self.word()}) + "\n"

    def log(self, place=None):
        user, directory = place or self.somewhere()
        name = directory / self.choice(["audit.log", f"{self.word()}.log"])
        text = self.record() + self.choice(["", self.record("2020-01-01T00:00:00Z"), "junk\n"])
        return self.send(user, name, text, os.O_APPEND)

    def save(self):
        user, directory = self.somewhere()
        text = self.choice([self.record(), self.record("never"), f"\0{self.word()}"])
        return self.send(user, directory / f"{self.word()}.json", text, os.O_EXCL)

    def take_over_a_table(self):
        """One user saves a table, and another appends rows to that name, perhaps once it is gone."""
        user, directory = self.choice([self.somewhere(), (self.choice(USERS), Path("sink/shared"))])
        name, row = directory / f"{self.word()}.csv", lambda: f"{NOON},{self.word()},1\n"
        header, appender = f"t,k,{self.word()}\n", self.choice(USERS)
        if not self.send(user, name, header + row(), os.O_EXCL):
            return False
        self.note_rights()
        if self.random.random() < 0.7:
            self.both(user, name, os.unlink)
        is_sent = self.send(appender, name, row() + row(), os.O_APPEND)
        if is_sent and appender == user:  # by appending to their own name, they ask for its header
            assert succeeds(user, write, self.bare / name, header, 0, os.O_APPEND)
        return is_sent

    def imitate_a_neighbour(self):
        place = self.add_directory(self.choice(self.directories[1:]).name)
        return place and self.log(place)

    def set_aside(self):
        self.fs.flush()
        paths = below(*(self.fs.path / name for name in ("errors", "late", "home/errors")))
        return sorted(path for path in paths if path.is_file())

    def replay(self):
        files = self.set_aside()
        files = self.random.sample(files, min(len(files), 3))
        return files and run("settlefs", "replay", *files, status=None).returncode == 0

    def forge_an_origin(self):
        """A user rewrites an error file, and says that it came from where they may not write."""
        user, directory = self.somewhere()
        with acting_as(user):
            closed = [d for d in self.directories if not can(self.bare / d, os.W_OK | os.X_OK)]
        stem, word = self.word(), self.word()
        if not closed or not self.send(user, directory / f"{stem}.log", "junk\n", os.O_EXCL):
            return False
        (file,) = [path for path in self.set_aside() if path.name.startswith(stem)]
        origin = self.choice(closed).relative_to("sink") / "forged.log"
        text = json.dumps({"t": NOON, "k": word}) + "\n"
        if not succeeds(user, file.write_text, text):
            return False
        assert succeeds(user, os.setxattr, file, "user.sink.origin", bytes(origin))
        self.forged.add(word)
        self.allowed.update(itertools.product(USERS, ["reads", "changes", "removes"], [word]))
        run("settlefs", "replay", file, status=None)
        file.unlink(missing_ok=True)
        return True

    def plant_a_link(self):
        """In a user's own error directory, to another's live log or to its directory."""
        other = self.choice([user for user in USERS if user != self.owner])
        name, text = self.give(self.word(), other, 0o700) / "live.log", self.record()
        assert self.both(other, name, write, text, 0o644)
        (self.kept[name],) = WORD.findall(text)
        link = self.fs.path / "home/errors/planted"
        target, file = self.choice([(name, link), (name.parent, link / name.name)])
        assert succeeds(self.owner, os.symlink, f"../../{target}", link)
        run("settlefs", "replay", "--name", "own/a.log", file, status=None)
        link.unlink(missing_ok=True)
        return True

    def check(self):
        """An output directory or a link is shared only by those who could write to each other."""
        self.fs.flush()
        super().check()
        for path in below(*(self.fs.source / name for name in ("out", "lake", "current"))):
            words = words_in(path.resolve()) if path.is_file() else set()
            self.places[path if path.is_symlink() else path.parent] |= words & set(self.origins)
            if words & self.forged:
                self.fault("a forged origin is believed", path)
        for place, words in self.places.items():
            for (user, here), (_, there) in itertools.permutations(
                {self.origins[word] for word in words}, 2
            ):
                if here != there and not succeeds(user, self.try_creating, there):
                    what = "link" if place.is_symlink() else "directory"
                    self.fault(f"a user reaches another's {what}", user, here, there, place)

    def try_creating(self, directory):
        write(self.bare / directory / "probe", "", 0o600)
        os.unlink(self.bare / directory / "probe")

    def finish(self):
        self.fs.remount().flush()
        assert any(self.places.values())


@pytest.mark.parametrize("seed", SEEDS)
def test_no_user_gains_by_what_is_shipped_or_taken(fs, seed):
    world = Shipping(fs, seed)
    weights = {
        world.add_directory: 3,
        world.rotate: 10,
        world.offer: 3,
        world.acknowledge: 4,
        world.hold: 2,
        world.speak_for_a_log: 5,
        world.swap_for_a_link: 1,
        world.plant_a_link: 1,
    }
    world.play(weights, 45)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_user_gains_by_the_sink(fs, seed):
    world = Sinks(fs, seed)
    weights = {
        world.add_directory: 2,
        world.log: 10,
        world.save: 4,
        world.take_over_a_table: 4,
        world.imitate_a_neighbour: 3,
        world.replay: 1,
        world.forge_an_origin: 2,
        world.plant_a_link: 1,
    }
    world.play(weights, 45)
